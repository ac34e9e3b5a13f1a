package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/pgdue/pgdue/bench/job"
)

var operating = section{"operating", "Dashboard, commands and metrics, with 10 million tasks waiting and 10 million finished", []scenario{
	looking("pages", "", 10),
	looking("pages-many-handlers", ", with 1,000 handlers", 1000),
	burden("open-dashboard", "Cancel 2 million orders with the overview open", watched, watchedBacklog.measure, times(0.95)),
}}

const adminToken = "bench"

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
		t.waitFor(func() bool { _, err := site.get(t.ctx, "/readyz", false); return err == nil })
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
		answer, err = s.get(t.ctx, l.ask, false)
	} else {
		answer = t.runToEnd(strings.Fields("pgdue " + l.ask)...)
	}
	if err != nil || !strings.Contains(string(answer), l.shows) {
		t.check(fmt.Errorf("%s: %v, and should show %q:\n%.2000s", l.title, err, l.shows, answer)) //nolint:errorlint // It may be nil.
	}
}

var watchedBacklog = backlog{work: cancelOrder, tasks: 2_000_000}

// watched drains a backlog while a page asks for refreshes as the dashboard's script does.
func watched(t *trial) {
	d := watchedBacklog.load(t)
	var s site
	s, d.env = t.dashboard()
	ctx, closePage := context.WithCancel(t.ctx)
	var page sync.WaitGroup
	t.later(page.Wait)
	var shown int
	page.Go(func() {
		for ctx.Err() == nil {
			pause := 20 * time.Millisecond // The daemon is not up yet.
			if _, err := s.get(ctx, "/", shown > 0); err == nil {
				shown, pause = shown+1, 2*time.Second
			}
			select {
			case <-time.After(pause):
			case <-ctx.Done():
			}
		}
	})
	d.run()
	closePage()
	page.Wait()
	t.expect("whether the overview was shown", min(shown, 1), 1)
	t.record(metric{"pages shown", ""}, float64(shown))
	d.verify()
}

// A site is the address of a daemon's port.
type site string

// dashboard returns a free address, and the variables that make a daemon serve its dashboard there.
func (t *trial) dashboard() (site, []string) {
	listener, err := new(net.ListenConfig).Listen(t.ctx, "tcp", "127.0.0.1:0")
	t.check(err)
	t.check(listener.Close())
	address := listener.Addr().String()
	return site("http://" + address), []string{"PGDUE_LISTEN=" + address, "PGDUE_ADMIN_TOKEN=" + adminToken}
}

func (s site) get(ctx context.Context, path string, refresh bool) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, string(s)+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+adminToken)
	if refresh {
		request.Header.Set("Pgdue-Refresh", "1")
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("answered %s", response.Status)
	}
	return body, err
}
