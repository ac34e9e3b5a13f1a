package telemetry

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/pgdue/pgdue/internal/status"
	"github.com/pgdue/pgdue/scheduler"
)

// readTimeout is well within Prometheus's default of 10 s, so that a slow database loses only its own metrics.
const readTimeout = 3 * time.Second

var (
	databaseDesc = prometheus.NewDesc("pgdue_database_up", "1 if this scrape could read the database.", nil, nil)
	tasksDesc    = byHandler("pgdue_tasks", "Tasks in each state, across all daemons. Waiting includes due.", "state")
	lagDesc      = byHandler("pgdue_lag_seconds", "How long the oldest due task has been due.")
	problemDesc  = byHandler("pgdue_handler_problem", "1 if the handler, or one of its timers, has a problem.")

	// These are rare, and left out while they do not hold.
	cappedDesc    = byHandler("pgdue_tasks_capped", "The number at which a count of pgdue_tasks stopped.")
	pausedDesc    = byHandler("pgdue_handler_paused", "1 while the handler is paused.")
	brakedDesc    = byHandler("pgdue_handler_braked", "1 while the handler is paused by its own brake.")
	unservedDesc  = byHandler("pgdue_handler_unserved", "1 while no live daemon can run the handler.")
	schedulesDesc = byHandler("pgdue_schedule_problems", "The handler's schedules that have a problem, and so make no tasks.")
)

// backlog reads the handlers' state at each scrape.
type backlog struct {
	scheduler *scheduler.Scheduler
	log       *slog.Logger
	// Scrapes that overlap share a query, so they never take more than one connection from the work.
	reading singleflight.Group
}

// snapshot is what one scrape reads.
type snapshot struct {
	handlers []status.Handler
	broken   []brokenSchedules
}

type brokenSchedules struct {
	Handler string
	Count   int64
}

func readSnapshot(ctx context.Context, db status.Querier) (s snapshot, err error) {
	if s.handlers, err = status.Read(ctx, db); err != nil {
		return s, err
	}
	// CollectRows returns the error.
	rows, _ := db.Query(ctx, `SELECT handler, count(*) FROM due.schedules WHERE problem IS NOT NULL GROUP BY handler`)
	s.broken, err = pgx.CollectRows(rows, pgx.RowToStructByPos[brokenSchedules])
	return s, err
}

func (b *backlog) read() (_ snapshot, ok bool) {
	if b.scheduler.Ready() != nil {
		return snapshot{}, false
	}
	shared, err, _ := b.reading.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
		defer cancel()
		return readSnapshot(ctx, b.scheduler.Pool())
	})
	if err != nil {
		b.log.Warn("a scrape could not read the database", "error", err)
		return snapshot{}, false
	}
	return shared.(snapshot), true
}

func (b *backlog) collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	state, ok := b.read()
	gauge(databaseDesc, oneIf(ok))
	for _, broken := range state.broken {
		gauge(schedulesDesc, float64(broken.Count), broken.Handler)
	}
	for _, h := range state.handlers {
		gauge(tasksDesc, float64(h.Waiting), h.Name, "waiting")
		gauge(tasksDesc, float64(h.Due), h.Name, "due")
		gauge(tasksDesc, float64(h.Running), h.Name, "running")
		gauge(tasksDesc, float64(h.Dead), h.Name, "dead")
		gauge(lagDesc, h.LagSeconds, h.Name)
		gauge(problemDesc, oneIf(h.Problem != nil), h.Name)
		if h.Capped {
			gauge(cappedDesc, float64(h.Cap), h.Name)
		}
		if h.Paused {
			gauge(pausedDesc, 1, h.Name)
		}
		if h.Braked {
			gauge(brakedDesc, 1, h.Name)
		}
		if !h.Served {
			gauge(unservedDesc, 1, h.Name)
		}
	}
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
