package cli

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/status"
)

type statusCommand struct {
	output
	CountTo *count `placeholder:"N" help:"Count this far, however long it takes."`
}

func (statusCommand) Help() string {
	return "Waiting includes due. Lag is how long the oldest due task has been due. " +
		"Counting stops early enough to answer at once; a + marks a count that stopped."
}

func (c statusCommand) Run(ctx context.Context, env environment) error {
	handlers, err := ask(ctx, env, "counting", func(tx pgx.Tx) ([]status.Handler, error) {
		if c.CountTo != nil {
			return status.ReadUpTo(ctx, tx, int64(*c.CountTo))
		}
		return status.Read(ctx, tx)
	})
	if err != nil {
		return err
	}
	err = c.show(handlers, func() string { return statusTable(handlers) })
	if slices.ContainsFunc(handlers, func(h status.Handler) bool { return h.Capped }) {
		note("Counting stopped at %d; --count-to goes further.", handlers[0].Cap)
	}
	return err
}

func statusTable(handlers []status.Handler) string {
	if len(handlers) == 0 {
		return "No handlers yet. Define one with INSERT INTO due.handlers.\n"
	}
	var rows [][]string
	for _, h := range handlers {
		upToCap := func(n int64) string {
			if n >= h.Cap {
				return strconv.FormatInt(n, 10) + "+"
			}
			return strconv.FormatInt(n, 10)
		}
		rows = append(rows, []string{h.Name, upToCap(h.Waiting), upToCap(h.Due), strconv.FormatInt(h.Running, 10),
			upToCap(h.Dead), roughly(h.LagSeconds), handlerState(h)})
	}
	return table([]string{"HANDLER", ">WAITING", ">DUE", ">RUNNING", ">DEAD", ">LAG", "STATE"}, rows)
}

// handlerState gives every reason why a handler's tasks would wait.
func handlerState(h status.Handler) string {
	var reasons []string
	switch {
	case h.Braked:
		reasons = append(reasons, "paused by its brake")
	case h.Paused:
		reasons = append(reasons, "paused")
	}
	switch {
	case h.Problem != nil:
		reasons = append(reasons, "problem: "+*h.Problem)
	case h.LastSeen == nil:
		reasons = append(reasons, "no daemon")
	case !h.Served:
		reasons = append(reasons, "no daemon since "+h.LastSeen.Local().Format(time.DateTime+" MST"))
	}
	if len(reasons) == 0 {
		return "ok"
	}
	return strings.Join(reasons, "; ")
}
