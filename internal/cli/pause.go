package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

type pauseCommand struct{ selection }

func (pauseCommand) Help() string {
	return "No task starts after this returns. Deliveries under way finish, and new tasks can still be added."
}

func (c pauseCommand) Run(ctx context.Context, env environment) error {
	return c.setPaused(ctx, env, true)
}

type resumeCommand struct{ selection }

func (resumeCommand) Help() string {
	return "Every task that fell due meanwhile runs; pgdue preview shows what they would do. " +
		"A handler that its own brake paused is resumed only by name, never by --all."
}

func (c resumeCommand) Run(ctx context.Context, env environment) error {
	return c.setPaused(ctx, env, false)
}

type selection struct {
	output
	Handlers []string `arg:"" optional:"" name:"handler" help:"Names in due.handlers."`
	All      bool     `help:"Every handler."`
}

func (s selection) Validate() error {
	if s.All == (len(s.Handlers) > 0) {
		return errors.New("give either the names of handlers or --all")
	}
	return nil
}

type pauseState struct {
	Handler string `json:"handler"`
	Paused  bool   `json:"paused"`
	Changed bool   `json:"changed"`
}

const updatePaused = `
	WITH chosen AS (
		SELECT name, paused, paused <> $1 AND NOT ($2 AND braked_at IS NOT NULL) AS changes
		FROM due.handlers WHERE $2 OR name = ANY ($3::text[])
	), changed AS (
		UPDATE due.handlers h SET paused = $1 FROM chosen WHERE h.name = chosen.name AND changes)
	SELECT name, paused <> changes, changes FROM chosen ORDER BY name`

func (s selection) setPaused(ctx context.Context, env environment, paused bool) error {
	states, err := ask(ctx, env, "waiting for running batches and locks", func(tx pgx.Tx) (_ []pauseState, err error) {
		names := make([]string, len(s.Handlers))
		for i, typed := range s.Handlers {
			if names[i], err = findHandler(ctx, tx, typed); err != nil {
				return nil, err
			}
		}
		rows, _ := tx.Query(ctx, updatePaused, paused, s.All, names) // CollectRows returns the error
		return pgx.CollectRows(rows, pgx.RowToStructByPos[pauseState])
	})
	if err != nil {
		return err
	}
	return s.show(states, func() string {
		var text strings.Builder
		for _, state := range states {
			fmt.Fprintln(&text, state.Handler, state.inWords(paused))
		}
		return text.String()
	})
}

func (s pauseState) inWords(wanted bool) string {
	switch {
	case s.Paused != wanted:
		return "stays paused by its brake; resume it by name"
	case s.Paused && s.Changed:
		return "is paused"
	case s.Paused:
		return "was paused already"
	case s.Changed:
		return "is resumed"
	default:
		return "was not paused"
	}
}
