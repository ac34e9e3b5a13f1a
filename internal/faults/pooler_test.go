package faults

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestEverythingWorksThroughATransactionPooler(t *testing.T) {
	t.Parallel()
	pooled := pgtest.Empty(t).PgBouncer()
	migrators := []*pgtest.Process{pooled.Daemon(), pooled.Daemon()}
	for _, d := range migrators {
		d.WaitForLog(`"ready"`)
		d.Signal(syscall.SIGTERM)
		d.WantExit(0)
	}

	s := shopOn(t, pooled, func(w http.ResponseWriter, _ *http.Request, hook pgtest.Webhook) {
		if hook.Attempt == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	s.Exec(`UPDATE due.handlers SET backoff = '10 ms' WHERE name = 'notify';
	        INSERT INTO due.subscriptions (topic, handler) VALUES ('due.cancel.done', 'notify')`)
	daemons := []daemon{s.start("one"), s.start("another")}
	s.order(1, 300)
	s.Exec(`INSERT INTO due.tasks (handler, key) VALUES ('cancel', 'not a number')`)
	s.WaitFor("cancel|dead|1\ncancel|done|300\nnotify|done|300", outcomes)
	s.wantDeliveries(600)
	for _, d := range daemons {
		d.Signal(syscall.SIGTERM)
		d.WantExit(0)
	}

	s.order(301, 400)
	s.Run("drain")
	s.Want("400", `SELECT count(*) FROM orders WHERE status = 'cancelled'`)
	s.Want("", stockErrors)
	// The pooler hands these server connections to the application too.
	s.Want("", `SELECT * FROM pg_locks WHERE locktype = 'advisory'
	            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`)
	for range 8 {
		s.Want("", `SELECT name FROM pg_settings WHERE setting <> reset_val AND source = 'session'
		            AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings')`)
	}
}
