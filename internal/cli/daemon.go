package cli

import (
	"context"
	"log/slog"
	"os"

	"github.com/pgdue/pgdue/handlers"
	"github.com/pgdue/pgdue/internal/config"
	"github.com/pgdue/pgdue/internal/telemetry"
	"github.com/pgdue/pgdue/scheduler"
)

// daemon is a scheduler, set up from the environment.
type daemon struct {
	config     *config.Config
	log        *slog.Logger
	scheduler  *scheduler.Scheduler
	metrics    *telemetry.Metrics
	flushSpans func()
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
	if os.Getenv("GOGC") == "" {
		paceCollector(0)
	}
	log := cfg.Logger(os.Stderr)
	metrics := &telemetry.Metrics{}
	settings := scheduler.Config{
		DatabaseURL:     cfg.DatabaseURL,
		Workers:         cfg.Workers,
		MaxConns:        cfg.MaxConns,
		Handlers:        cfg.Handlers,
		SkipMigrate:     !cfg.Migrate,
		ShutdownTimeout: cfg.ShutdownTimeout,
		Logger:          log,
		Actions:         actions,
		Observer:        metrics,
	}
	flushSpans, err := telemetry.Trace(ctx, &settings, release(), log)
	if err != nil {
		return nil, err
	}
	s, err := scheduler.New(settings)
	if err != nil {
		return nil, err
	}
	return &daemon{config: cfg, log: log, scheduler: s, metrics: metrics, flushSpans: flushSpans}, nil
}
