package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/rivo/uniseg"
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

// table lines rows up in columns. A heading that starts with > aligns its column to the right.
func table(headings []string, rows [][]string) string {
	rows = slices.Insert(rows, 0, slices.Clone(headings))
	widths := make([]int, len(headings))
	for i, heading := range headings {
		rows[0][i] = strings.TrimPrefix(heading, ">")
		for _, row := range rows {
			row[i] = printable(row[i])
			widths[i] = max(widths[i], uniseg.StringWidth(row[i]))
		}
	}
	var text strings.Builder
	for _, row := range rows {
		for i, cell := range row {
			padding := strings.Repeat(" ", widths[i]-uniseg.StringWidth(cell))
			if row[i] = cell + padding; strings.HasPrefix(headings[i], ">") {
				row[i] = padding + cell
			}
		}
		text.WriteString(strings.TrimRight(strings.Join(row, "  "), " ") + "\n")
	}
	return text.String()
}

// printable spells out what a terminal would obey, since keys and errors come from outside.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// localTime is in the zone of the machine that runs the command, which TZ sets.
func localTime(at pgtype.Timestamptz) string {
	if at.InfinityModifier != pgtype.Finite {
		return at.InfinityModifier.String()
	}
	return at.Time.Local().Format("2006-01-02 15:04:05 MST")
}

// roughly gives a length of time as people say it: 1.5s, 2m5s, 3.2d.
func roughly(seconds float64) string {
	const day = 24 * 60 * 60
	length := time.Duration(seconds * float64(time.Second))
	switch {
	case seconds >= 2*day:
		return fmt.Sprintf("%.1fd", seconds/day)
	case seconds >= 10:
		return length.Round(time.Second).String()
	default:
		return length.Round(10 * time.Millisecond).String()
	}
}

func plural(count int64, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

// count is a flag's value that must be at least 1.
type count int32

func (c count) Validate() error {
	if c < 1 || c > 1e9 {
		return fmt.Errorf("%d is out of range; give 1 to 1000000000", c)
	}
	return nil
}
