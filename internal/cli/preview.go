package cli

import (
	"context"
	"encoding/json"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

type previewCommand struct {
	output
	Handler string `arg:"" help:"A name in due.handlers."`
	Limit   count  `default:"100" placeholder:"N" help:"Look at only the first N due tasks (${default})."`
}

func (previewCommand) Help() string {
	return "Runs the status check of each due task, in the order that they would run, and calls no action. " +
		"Use it before you resume a paused handler. With --json it also gives the data that each would deliver."
}

// forecast is a row of due.preview.
type forecast struct {
	ID      int64              `json:"id"`
	Key     *string            `json:"key"`
	RunAt   pgtype.Timestamptz `json:"run_at"`
	Outcome string             `json:"outcome"`
	Detail  *string            `json:"detail"`
	Data    json.RawMessage    `json:"data"`
}

func (c previewCommand) Run(ctx context.Context, env environment) error {
	forecasts, err := ask(ctx, env, "checking tasks", func(tx pgx.Tx) ([]forecast, error) {
		name, err := findHandler(ctx, tx, c.Handler)
		if err != nil {
			return nil, err
		}
		rows, _ := tx.Query(ctx, `SELECT id, key, run_at, outcome, detail, data FROM due.preview($1, $2)`,
			name, int64(c.Limit)+1) // CollectRows returns the error
		return pgx.CollectRows(rows, pgx.RowToStructByPos[forecast])
	})
	if err != nil {
		return err
	}
	if len(forecasts) > int(c.Limit) {
		forecasts = forecasts[:c.Limit]
		defer note("These are the first %d; --limit shows more.", c.Limit)
	}
	return c.show(forecasts, func() string {
		if len(forecasts) == 0 {
			return "No task of this handler is due.\n"
		}
		var rows [][]string
		for _, f := range forecasts {
			rows = append(rows, []string{strconv.FormatInt(f.ID, 10), orEmpty(f.Key), localTime(f.RunAt), f.Outcome, orEmpty(f.Detail)})
		}
		return table([]string{">TASK", "KEY", "DUE", "WOULD BE", "DETAIL"}, rows)
	})
}
