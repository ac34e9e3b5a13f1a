package cli

import (
	"encoding/json"
	"fmt"
	"os"
)

// output is the flag of every command that reports something.
type output struct {
	JSON bool `name:"json" help:"Print JSON, for programs."`
}

// show prints value as JSON if that was asked for, and otherwise what inWords returns.
func (o output) show(value any, inWords func() string) error {
	if !o.JSON {
		_, err := fmt.Print(inWords())
		return err
	}
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// note goes to standard error, so that it stays out of pipes and JSON.
func note(format string, args ...any) {
	fmt.Fprintln(os.Stderr, printable(fmt.Sprintf(format, args...)))
}
