package cli

import (
	"context"
	"log/slog"
	"net/http"
	"os"

	"github.com/pgdue/pgdue/handlers"
	"github.com/pgdue/pgdue/internal/config"
	"github.com/pgdue/pgdue/scheduler"
)

type runCommand struct{}

func (runCommand) Run(ctx context.Context, env environment) error {
	d, err := newDaemon(ctx, env)
	if err != nil {
		return err
	}
	d.log.Info("starting", "version", release())
	if d.config.Listen != config.Off {
		mux := http.NewServeMux()
		routeHealth(mux, d.scheduler.Ready)
		// The port outlasts the scheduler, so that a liveness probe does not cut an orderly stop short.
		stop, err := listen(d.config.Listen, mux, d.log)
		if err != nil {
			return err
		}
		defer stop()
	}
	return d.scheduler.Run(ctx)
}

// daemon is a scheduler, set up from the environment.
type daemon struct {
	config    *config.Config
	log       *slog.Logger
	scheduler *scheduler.Scheduler
}

func newDaemon(ctx context.Context, env environment) (*daemon, error) {
	cfg, err := config.Load(ctx, env)
	if err != nil {
		return nil, err
	}
	actions, err := handlers.New(env)
	if err != nil {
		return nil, err
	}
	log := cfg.Logger(os.Stderr)
	s, err := scheduler.New(scheduler.Config{
		DatabaseURL:     cfg.DatabaseURL,
		Workers:         cfg.Workers,
		MaxConns:        cfg.MaxConns,
		Handlers:        cfg.Handlers,
		SkipMigrate:     !cfg.Migrate,
		ShutdownTimeout: cfg.ShutdownTimeout,
		Logger:          log,
		Actions:         actions,
	})
	if err != nil {
		return nil, err
	}
	return &daemon{config: cfg, log: log, scheduler: s}, nil
}
