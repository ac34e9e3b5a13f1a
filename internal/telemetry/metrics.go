// Package telemetry gives the daemon its Prometheus metrics and OpenTelemetry traces.
package telemetry

import (
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pgdue/pgdue/scheduler"
)

var (
	finishedDesc  = byHandler("pgdue_tasks_finished_total", "Tasks that this daemon finished.", "outcome")
	failedDesc    = byHandler("pgdue_attempts_failed_total", "Attempts that ended in a retry, a dead task or the fallback.")
	fallbacksDesc = byHandler("pgdue_fallbacks_total", "Tasks that this daemon handed to the handler's fallback.")
	latenessDesc  = byHandler("pgdue_lateness_seconds", "How long after it was due an attempt started.")
	runDesc       = byHandler("pgdue_run_seconds", "How long an attempt took. Inside the database, its share of the batch.")

	latenessBounds = []float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 900, 3600}
	runBounds      = []float64{0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120}
)

func byHandler(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"handler"}, labels...), nil)
}

// Metrics counts what one daemon does. It is a [scheduler.Observer], and its zero value is ready.
type Metrics struct {
	// handlers maps a name to its *activity, from the handler's first task on.
	handlers sync.Map
}

type activity struct {
	mu            sync.Mutex
	answers       map[string]int
	lateness, run histogram
}

// lock returns a handler's activity, for the caller to unlock.
func (m *Metrics) lock(handler string) *activity {
	entry, found := m.handlers.Load(handler)
	if !found {
		entry, _ = m.handlers.LoadOrStore(handler, &activity{
			answers: map[string]int{}, lateness: newHistogram(latenessBounds), run: newHistogram(runBounds),
		})
	}
	a := entry.(*activity)
	a.mu.Lock()
	return a
}

// Ran implements [scheduler.Observer].
func (m *Metrics) Ran(handler string, tasks int, lateness, took time.Duration) {
	a := m.lock(handler)
	defer a.mu.Unlock()
	a.lateness.add(lateness, tasks)
	a.run.add(took, tasks)
}

// Settled implements [scheduler.Observer].
func (m *Metrics) Settled(handler, answer string, tasks int) {
	a := m.lock(handler)
	defer a.mu.Unlock()
	a.answers[answer] += tasks
}

// Handler serves these metrics, those of the process, and the state of the scheduler's database.
func (m *Metrics) Handler(s *scheduler.Scheduler, version string, log *slog.Logger) http.Handler {
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "pgdue_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version},
	})
	build.Set(1)
	registry := prometheus.NewRegistry()
	registry.MustRegister(build, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		unchecked(m.collect), unchecked((&backlog{scheduler: s, log: log}).collect))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug)})
}

// unchecked is a collector that describes nothing in advance, so registering it runs no query.
type unchecked func(chan<- prometheus.Metric)

func (unchecked) Describe(chan<- *prometheus.Desc)       {}
func (c unchecked) Collect(out chan<- prometheus.Metric) { c(out) }

func (m *Metrics) collect(out chan<- prometheus.Metric) {
	for handler, a := range m.handlers.Range {
		for _, metric := range a.(*activity).metrics(handler.(string)) {
			out <- metric
		}
	}
}

func (a *activity) metrics(handler string) []prometheus.Metric {
	a.mu.Lock()
	defer a.mu.Unlock()
	counter := func(desc *prometheus.Desc, count int, labels ...string) prometheus.Metric {
		return prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(count), labels...)
	}
	metrics := []prometheus.Metric{
		counter(failedDesc, a.answers["failed"]+a.answers["dead"]+a.answers["fallback"], handler),
		counter(fallbacksDesc, a.answers["fallback"], handler),
		a.lateness.metric(latenessDesc, handler),
		a.run.metric(runDesc, handler),
	}
	// Zeros too: rate() cannot see the first step of a series that starts above zero.
	for _, outcome := range []string{"done", "skipped", "expired", "dead"} {
		metrics = append(metrics, counter(finishedDesc, a.answers[outcome], handler, outcome))
	}
	return metrics
}
