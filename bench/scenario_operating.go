package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/pgdue/pgdue/bench/job"
)

var operating = section{"operating", "Dashboard, commands and metrics, with 10 million tasks waiting and 10 million finished", []scenario{
	looking("pages", "", 10),
	looking("pages-many-handlers", ", with 1,000 handlers", 1000),
	{
		name:   "open-dashboard",
		series: []series{{pgdue.name, pgdue, watched}, {"closed", pgdue, unwatched}},
		rows: []row{
			{title: "Cancel 2 million orders with the overview open", metric: rate, before: restingRate, goal: times(0.95)},
			{title: "The same, beside another drain with it closed", metric: rate, against: []string{"closed"}, goal: times(0.95)},
		},
	},
}}

// A look is something that an operator asks for: a path, or a command's words.
type look struct {
	title, ask string
	// shows is some text of a right answer.
	shows string
}

var looks = []look{
	{"Overview", "/", "Live daemons"},
	{"Overview of 24 hours", "/?range=24h", "Live daemons"},
	{"A handler's page", "/handler?name=work0", "Would be"},
	{"A key's timeline", "/search?key=42", "Set for"},
	{"A task's page", "/task?id=1", "Set for"},
	{"Waiting tasks", "/tasks", "Withdraw"},
	{"Dead letters", "/dead", "Replay all"},
	{"Timers", "/timers", "No timers"},
	{"Metrics scrape", "/metrics", `pgdue_lag_seconds{handler="work0"}`},
	{"pgdue status", "status", "work0"},
	{"pgdue explain", "explain 42", "work"},
	{"pgdue preview", "preview work0", "skipped"},
	{"pgdue pause", "pause work0", "work0"},
	{"pgdue doctor", "doctor --patience=100000h", "handlers"},
}

func (l look) metric() metric { return metric{l.title, " ms"} }

// looking records the slowest of a few answers to each look, after one that warms the caches.
func looking(name, suffix string, handlers int) scenario {
	s := scenario{name: name, series: []series{{pgdue.name, pgdue, func(t *trial) {
		t.openInPlace(crowded(t, handlers))
		site, env := t.dashboard()
		t.start(job.Job{}, env...)
		site.waitUntilReady(t)
		for _, l := range looks {
			var slowest time.Duration
			for round := range 4 {
				if took := timed(func() { t.ask(site, l) }); round > 0 {
					slowest = max(slowest, took)
				}
			}
			t.record(l.metric(), milliseconds(slowest))
		}
	}}}}
	for _, l := range looks {
		s = s.and(row{title: l.title + suffix, metric: l.metric(), goal: atMost(300)})
	}
	return s
}

// crowded has 2% of its tasks overdue and 2% of its history dead. Its handlers are paused, so that
// it stays the same from run to run. Its history reaches hours ahead, so that the charts of a
// fixture that was built earlier are still full.
func crowded(t *trial, handlers int) string {
	size := t.scaled(10_000_000)
	return shop + cancelOrder.handler.with(handler{"paused": "true"}).define(numbered("work", handlers)) +
		`UPDATE due.settings SET retention = '100 years';` +
		bulkInsert("due.tasks", fmt.Sprintf(`(handler, key, run_at)
			SELECT 'work' || mod(n, %[2]d), n, now() + (n::float8 / %[1]d - 0.02) * interval '50 hours'
			FROM (SELECT generate_series(0, %[1]d - 1) n) numbers`, size, handlers)) +
		bulkInsert("due.history", fmt.Sprintf(`(id, handler, key, outcome, detail, created_at, run_at, finished_at)
			SELECT %[1]d + n, 'work' || mod(n, %[2]d), n, CASE WHEN dead THEN 'dead' WHEN mod(n, 7) < 2 THEN 'skipped' ELSE 'done' END,
			       CASE WHEN dead THEN format('order %%s cannot be released', n) END,
			       at - interval '30 minutes', at - interval '1 second', at
			FROM (SELECT generate_series(1, %[1]d) n) numbers,
			     LATERAL (SELECT mod(n, 49) = 0 AS dead, now() + (n::float8 / %[1]d - 0.8) * interval '30 hours' AS at) row`, size, handlers))
}

func (t *trial) ask(s site, l look) {
	var answer []byte
	var err error
	if strings.HasPrefix(l.ask, "/") {
		answer, _, err = s.get(t.ctx, l.ask, nil)
	} else {
		answer = t.runToEnd(strings.Fields("pgdue " + l.ask)...)
	}
	if err != nil || !strings.Contains(string(answer), l.shows) {
		t.check(fmt.Errorf("%s: %v, and should show %q:\n%.2000s", l.title, err, l.shows, answer)) //nolint:errorlint // It may be nil.
	}
}
