package main

import (
	"context"
	"os"

	"github.com/pgdue/pgdue/bench/job"
	"github.com/pgdue/pgdue/handlers"
	"github.com/pgdue/pgdue/scheduler"
)

func runPgdue(ctx context.Context, j job.Job) error {
	actions, err := handlers.New(os.Environ())
	if err != nil {
		return err
	}
	actions.Register("noop", func(context.Context, *scheduler.Delivery) (any, error) {
		return nil, nil
	})
	engine, err := scheduler.New(scheduler.Config{DatabaseURL: j.DatabaseURL, Actions: actions})
	if err != nil {
		return err
	}
	return engine.Run(ctx)
}
