package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
)

type replayCommand struct {
	output
	Handler string  `arg:"" optional:"" help:"The handler whose dead tasks to replay."`
	ID      []int64 `name:"id" placeholder:"TASK" help:"Replay only these tasks, whatever their outcome."`
}

func (replayCommand) Help() string {
	return "Replayed tasks are due at once, with fresh attempts and the delivery id that they had. " +
		"A task that was done is done again."
}

func (c replayCommand) Validate() error {
	if c.Handler == "" && len(c.ID) == 0 {
		return errors.New("give a handler, as in pgdue replay notify, or a task, as in pgdue replay --id 42")
	}
	return nil
}

func (c replayCommand) Run(ctx context.Context, env environment) error {
	replayed, err := ask(ctx, env, "replaying", func(tx pgx.Tx) (replayed int64, err error) {
		var handler *string
		if c.Handler != "" {
			name, err := findHandler(ctx, tx, c.Handler)
			if _, notNumber := strconv.ParseInt(c.Handler, 10, 64); err != nil && notNumber == nil {
				note("To replay the task with this id, give --id %s.", c.Handler)
			}
			if err != nil {
				return 0, err
			}
			handler = &name
		}
		if len(c.ID) > 0 {
			return replayEach(ctx, tx, handler, c.ID)
		}
		err = tx.QueryRow(ctx, `SELECT due.replay($1::text)`, handler).Scan(&replayed)
		return replayed, err
	})
	if err != nil {
		return err
	}
	return c.show(map[string]int64{"replayed": replayed}, func() string { return "Replayed " + plural(replayed, "task") + ".\n" })
}

// replayEach goes in order of id, so that two callers cannot deadlock.
func replayEach(ctx context.Context, tx pgx.Tx, handler *string, ids []int64) (int64, error) {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	for _, id := range ids {
		var flaw *string
		err := tx.QueryRow(ctx, `
			SELECT CASE WHEN due.replay($1::text, $2::bigint) = 1 THEN NULL
			            WHEN EXISTS (SELECT FROM due.tasks WHERE id = $2) THEN 'is waiting or running already'
			            ELSE concat('is not in the history', ' of ' || $1, '; pgdue explain KEY lists the ids of a key') END`,
			handler, id).Scan(&flaw)
		if err != nil {
			return 0, err
		}
		if flaw != nil {
			return 0, fmt.Errorf("nothing was replayed: task %d %s", id, *flaw)
		}
	}
	return int64(len(ids)), nil
}
