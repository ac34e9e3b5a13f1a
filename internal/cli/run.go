package cli

import (
	"context"
	"log/slog"
	"net/http"
	"os"

	"github.com/pgdue/pgdue/handlers"
	"github.com/pgdue/pgdue/internal/admin"
	"github.com/pgdue/pgdue/internal/config"
	"github.com/pgdue/pgdue/internal/telemetry"
	"github.com/pgdue/pgdue/scheduler"
)

type runCommand struct{}

func (runCommand) Run(ctx context.Context, env environment) error {
	d, err := newDaemon(ctx, env)
	if err != nil {
		return err
	}
	defer d.flushSpans()
	d.log.Info("starting", "version", release())
	if d.config.Listen != config.Off {
		mux := http.NewServeMux()
		routeHealth(mux, d.scheduler.Ready)
		mux.Handle("GET /metrics", d.metrics.Handler(d.scheduler, release(), d.log))
		if d.config.AdminToken != "" {
			mux.Handle("/", admin.New(d.scheduler.Pool(), d.config.AdminToken, d.log))
		}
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
