package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/doctor"
)

type doctorCommand struct {
	output
	Patience time.Duration `default:"5m" placeholder:"5m" help:"How old a snapshot, or how late a task, may be."`
	Try      count         `default:"50" placeholder:"N" help:"Try only N handlers afresh, and take the daemons' word for the rest (${default})."`
}

func (doctorCommand) Help() string {
	return "Checks the schema, rights, handlers, timers, schedules, daemons, indexes, vacuum and the oldest snapshot, and changes nothing. " +
		"Run it with the daemon's DATABASE_URL, since it checks the rights of the role that it connects as. " +
		"It exits with 1 if it finds a fault; a warning leaves the exit code 0."
}

func (c doctorCommand) Validate() error {
	if c.Patience < 0 {
		return fmt.Errorf("--patience is %s; give a length of time such as 5m", c.Patience)
	}
	return nil
}

func (c doctorCommand) Run(ctx context.Context, env environment) error {
	findings, err := ask(ctx, env, "checking", func(tx pgx.Tx) ([]doctor.Finding, error) {
		return doctor.Examine(ctx, tx, doctor.Limits{Patience: c.Patience, Try: int(c.Try)})
	})
	if err != nil {
		return err
	}
	if err := c.show(findings, func() string { return findingsInWords(findings) }); err != nil {
		return err
	}
	var faults int64
	for _, f := range findings {
		if f.Level == doctor.Fault {
			faults++
		}
	}
	if faults > 0 {
		return fmt.Errorf("found %s", plural(faults, "fault"))
	}
	return nil
}

func findingsInWords(findings []doctor.Finding) string {
	var text strings.Builder
	for _, f := range findings {
		fmt.Fprintf(&text, "%-7s  %-9s  %s\n", f.Level, f.Check, printable(f.Message))
		for line := range strings.Lines(f.SQL) {
			fmt.Fprintf(&text, "%22s%s\n", "", printable(strings.TrimSuffix(line, "\n")))
		}
	}
	return text.String()
}
