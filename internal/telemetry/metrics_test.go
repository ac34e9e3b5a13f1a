package telemetry_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"github.com/pgdue/pgdue/internal/localpg"
	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openShop defines a cancel, and has orders 1 to 1000, of which every fourth is paid.
func openShop(db *pgtest.DB) {
	db.Exec(`
		CREATE TABLE orders (id bigint PRIMARY KEY, status text);
		INSERT INTO orders SELECT i, CASE WHEN i % 4 = 0 THEN 'paid' ELSE 'unpaid' END FROM generate_series(1, 1000) AS i;
		INSERT INTO due.handlers (name, kind, target, when_status, set_status)
		VALUES ('cancel', 'cancel', 'orders', '{unpaid}', 'cancelled')`)
}

// startScraped starts a daemon, and returns a function that waits for a scrape with all the given lines.
func startScraped(t *testing.T, db *pgtest.DB, env ...string) func(lines ...string) string {
	t.Helper()
	port, err := localpg.FreePort()
	must(t, err)
	db.Daemon(append(env, fmt.Sprintf("PGDUE_LISTEN=127.0.0.1:%d", port))...).WaitForLog("listening")
	return func(lines ...string) (page string) {
		t.Helper()
		for _, line := range lines {
			pgtest.Eventually(t, line, func() bool {
				response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/metrics", port))
				must(t, err)
				defer response.Body.Close()
				body, err := io.ReadAll(response.Body)
				must(t, err)
				page = string(body)
				return strings.Contains(page, "\n"+line+"\n")
			})
		}
		return page
	}
}

func TestMetricsAgreeWithWhatHappened(t *testing.T) {
	t.Parallel()
	endpoint := httptest.NewServer(http.NotFoundHandler())
	defer endpoint.Close()
	db := pgtest.New(t)
	openShop(db)
	db.Exec(`INSERT INTO due.handlers (name, kind, url, secret, max_attempts, backoff, fallback) VALUES
		('say "hi"', 'run', $1, 'none', 3, '1 ms', NULL), ('first', 'run', $1, 'none', 1, '1 ms', 'secretless'),
		('secretless', 'run', $1, 'ABSENT', 1, '1 ms', NULL)`, endpoint.URL)
	db.Exec(`
		INSERT INTO due.tasks (handler, key, run_at) SELECT 'cancel', id, now() - interval '20 minutes' FROM orders;
		INSERT INTO due.tasks (handler, key, run_at) VALUES ('cancel', 1, 'infinity'), ('say "hi"', 1, now()), ('first', 1, now())`)

	page := startScraped(t, db)(
		`pgdue_tasks_finished_total{handler="cancel",outcome="done"} 750`,
		`pgdue_tasks_finished_total{handler="cancel",outcome="skipped"} 250`,
		`pgdue_lateness_seconds_bucket{handler="cancel",le="900"} 0`,
		`pgdue_lateness_seconds_bucket{handler="cancel",le="3600"} 1000`,
		`pgdue_run_seconds_count{handler="cancel"} 1000`,
		`pgdue_tasks{handler="cancel",state="waiting"} 1`,
		`pgdue_tasks{handler="cancel",state="due"} 0`,
		`pgdue_lag_seconds{handler="cancel"} 0`,
		`pgdue_handler_problem{handler="cancel"} 0`,

		`pgdue_tasks_finished_total{handler="say \"hi\"",outcome="dead"} 1`,
		`pgdue_attempts_failed_total{handler="say \"hi\""} 3`,
		`pgdue_run_seconds_count{handler="say \"hi\""} 3`,
		`pgdue_tasks{handler="say \"hi\"",state="dead"} 1`,

		`pgdue_fallbacks_total{handler="first"} 1`,
		`pgdue_tasks{handler="secretless",state="due"} 1`,
		`pgdue_handler_problem{handler="secretless"} 1`)
	if strings.Contains(page, `_total{handler="secretless"`) {
		t.Error("a handler that has run nothing has counters")
	}

	lint := exec.Command("promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(page)
	if output, err := lint.CombinedOutput(); err != nil {
		t.Errorf("promtool check metrics: %v\n%s", err, output)
	}
}

func TestScrapeOutlivesTheDatabase(t *testing.T) {
	t.Parallel()
	db, server := pgtest.OwnServer(t, nil)
	openShop(db)
	db.Exec(`INSERT INTO due.tasks (handler, key) VALUES ('cancel', 1)`)
	const done = `pgdue_tasks_finished_total{handler="cancel",outcome="done"} 1`
	scrape := startScraped(t, db)
	scrape("pgdue_database_up 1", done)

	migration := db.Begin()
	migration.Exec(`LOCK due.history`)
	scrape("pgdue_database_up 0")
	migration.Rollback()
	scrape("pgdue_database_up 1")

	must(t, server.Shutdown(t.Context()))
	if page := scrape("pgdue_database_up 0", done); strings.Contains(page, "pgdue_lag_seconds") || !strings.Contains(page, "go_goroutines") {
		t.Errorf("want the process's metrics and no stale lag:\n%s", page)
	}
	must(t, server.Resume(t.Context()))
	scrape("pgdue_database_up 1")
}

func TestBrokenSchedulesAreCountedUntilMended(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	openShop(db)
	db.Exec(`INSERT INTO due.schedules (name, cron, handler, key)
		VALUES ('february', '0 0 30 2 *', 'cancel', 1), ('april', '0 0 31 4 *', 'cancel', 1), ('sound', '@yearly', 'cancel', 1)`)
	scrape := startScraped(t, db)
	scrape(`pgdue_schedule_problems{handler="cancel"} 2`)

	db.Exec(`UPDATE due.schedules SET cron = '@yearly'`)
	pgtest.Eventually(t, "the gauge to go", func() bool {
		return !strings.Contains(scrape("pgdue_database_up 1"), "pgdue_schedule_problems")
	})
}

func TestAScrapeCollectsNoGarbage(t *testing.T) {
	t.Parallel()
	scrape := startScraped(t, pgtest.New(t), "GOGC=off")
	scrape("pgdue_database_up 1", "pgdue_database_up 1", "pgdue_database_up 1", "go_gc_duration_seconds_count 0")
}
