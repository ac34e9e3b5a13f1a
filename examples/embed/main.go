// Embed runs the pgdue engine with a Go function as an action.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/pgdue/pgdue/handlers"
	"github.com/pgdue/pgdue/scheduler"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	actions, err := handlers.New(os.Environ())
	if err != nil {
		return err
	}
	actions.Register("greet", greet)
	engine, err := scheduler.New(scheduler.Config{DatabaseURL: os.Getenv("DATABASE_URL"), Actions: actions})
	if err != nil {
		return err
	}
	return engine.Run(ctx)
}

func greet(_ context.Context, d *scheduler.Delivery) (any, error) {
	if d.Key == nil {
		return nil, scheduler.Skip("nobody to greet")
	}
	return "hello, " + *d.Key, nil
}
