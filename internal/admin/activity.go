package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

// window is a stretch of the past that the charts can show.
type window struct {
	Name   string
	step   time.Duration
	bars   int
	layout string
}

var windows = []window{
	{"10m", 10 * time.Second, 60, time.TimeOnly},
	{"1h", time.Minute, 60, "15:04"},
	{"24h", 30 * time.Minute, 48, "15:04"},
	{"7d", 3 * time.Hour, 56, "Mon 15h"},
}

// mostQueues is how many busy queues, each one priority of one handler, are counted hour by hour.
const mostQueues = 100

type charts struct {
	Handler                      string
	Window                       string
	Windows                      []window
	Outcomes, Lateness, Upcoming chart
}

type pastBar struct {
	StartsAt                                time.Time
	Done, Skipped, Expired, Withdrawn, Dead float64
	Sampled, Capped                         bool
	// Lateness is the median and the 95th percentile, or empty.
	Lateness []float64
}

type futureBar struct {
	StartsAt time.Time
	Tasks    float64
	Capped   bool
}

// activity charts the past and the next hours of one handler, or of all.
func (d *dashboard) activity(r *http.Request, handler string) (charts, error) {
	name := cmp.Or(strings.ToLower(strings.TrimSpace(r.Form.Get("range"))), "1h")
	i := slices.IndexFunc(windows, func(w window) bool { return w.Name == name })
	if i < 0 {
		return charts{}, badInput("range is %q; give 10m, 1h, 24h or 7d", name)
	}
	w := windows[i]
	past, err := records[pastBar](r.Context(), d.db.reads, "activity",
		args{"handler": handler, "step": w.step, "bars": w.bars, "budget": d.db.budget, "sample": max(1, d.db.budget/2000)})
	if err != nil {
		return charts{}, err
	}
	future, err := records[futureBar](r.Context(), d.db.reads, "upcoming",
		args{"handler": handler, "budget": d.db.budget / 2, "queues": mostQueues})
	if err != nil {
		return charts{}, err
	}

	var outcomes, lateness, upcoming []point
	for _, bar := range past {
		label := bar.StartsAt.UTC().Format(w.layout)
		outcomes = append(outcomes, point{label, []float64{bar.Done, bar.Skipped, bar.Withdrawn, bar.Expired, bar.Dead}, bar.Sampled, bar.Capped})
		lateness = append(lateness, point{label, bar.Lateness, bar.Sampled, false})
	}
	for _, bar := range future {
		upcoming = append(upcoming, point{bar.StartsAt.UTC().Format("15:04"), []float64{bar.Tasks}, false, bar.Capped})
	}
	return charts{
		Handler:  handler,
		Window:   name,
		Windows:  windows,
		Outcomes: barChart(outcomes, "done", "skipped", "withdrawn", "expired", "dead"),
		Lateness: lineChart(lateness, "median", "p95"),
		Upcoming: barChart(upcoming, "tasks"),
	}, nil
}
