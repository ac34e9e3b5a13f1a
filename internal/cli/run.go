package cli

import (
	"context"
	"net/http"

	"github.com/pgdue/pgdue/internal/admin"
	"github.com/pgdue/pgdue/internal/config"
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
