package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgdue/pgdue/internal/status"
)

type explainCommand struct {
	output
	Key   string `arg:"" help:"What the tasks are about, such as an order id."`
	Limit count  `default:"100" placeholder:"N" help:"Show only the last N finished tasks, and the next N (${default})."`
}

func (explainCommand) Help() string {
	return "Answers \"why was order 42 cancelled?\": pgdue explain 42. " +
		"With --json it also gives each task's payload, result and failed attempts."
}

// event is a row of due.explain.
type event struct {
	At      pgtype.Timestamptz `json:"at"`
	Handler string             `json:"handler"`
	ID      int64              `json:"id"`
	State   string             `json:"state"`
	Attempt int                `json:"attempt"`
	Detail  *string            `json:"detail"`
	RunAt   pgtype.Timestamptz `json:"run_at"`
	Payload json.RawMessage    `json:"payload"`
	Result  json.RawMessage    `json:"result"`
	Errors  json.RawMessage    `json:"errors"`
	Cause   json.RawMessage    `json:"cause"`
	// Background is what the table adds to Detail.
	Background string `json:"-"`
}

const selectEvents = `
	SELECT at, handler, id, state, attempt, detail, run_at, payload, result, errors, cause,
	       concat_ws('; ', 'set off by ' || (cause ->> 'topic') || coalesce(', task ' || (cause ->> 'task_id'), ''),
	                 CASE WHEN strpos(coalesce(detail, ''), errors -> -1 ->> 'message') = 0
	                      THEN 'failed earlier: ' || (errors -> -1 ->> 'message') END)
	FROM due.explain($1::text, $2::bigint) ORDER BY at, id`

func (c explainCommand) Run(ctx context.Context, env environment) error {
	events, err := ask(ctx, env, "searching", func(tx pgx.Tx) (events []event, err error) {
		for _, key := range status.KeySpellings(c.Key) {
			rows, _ := tx.Query(ctx, selectEvents, key, int64(c.Limit)) // CollectRows returns the error
			if events, err = pgx.CollectRows(rows, pgx.RowToStructByPos[event]); err != nil || len(events) > 0 {
				if err == nil && key != c.Key {
					note("No task has the key %q; these have %q.", c.Key, key)
				}
				break
			}
		}
		return events, err
	})
	if err != nil {
		return err
	}
	var unfinished int
	for _, e := range events {
		if slices.Contains([]string{"waiting", "due", "running"}, e.State) {
			unfinished++
		}
	}
	if max(unfinished, len(events)-unfinished) == int(c.Limit) {
		note("The list stops at %d finished tasks, and as many unfinished; --limit shows more.", c.Limit)
	}
	return c.show(events, func() string { return c.timeline(events) })
}

func (c explainCommand) timeline(events []event) string {
	if len(events) == 0 {
		return fmt.Sprintf("No task has the key %q. History is kept for the retention in due.settings.\n", c.Key)
	}
	var rows [][]string
	for _, e := range events {
		detail := orEmpty(e.Detail)
		if detail != "" && e.Background != "" {
			detail += "; "
		}
		rows = append(rows, []string{localTime(e.At), e.Handler, strconv.FormatInt(e.ID, 10), e.State,
			strconv.Itoa(e.Attempt), detail + e.Background})
	}
	return table([]string{"WHEN", "HANDLER", ">TASK", "STATE", ">ATTEMPTS", "DETAIL"}, rows)
}
