package faults

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

// hang is a call that runs until a row appears in released.
const hang = `
	CREATE TABLE released ();
	CREATE FUNCTION hang() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
		WHILE NOT EXISTS (SELECT FROM released) LOOP PERFORM pg_sleep(0.1); END LOOP;
	END $$;`

// hanging counts a daemon's batches that are past the time limit of any but a lone slow call.
const hanging = `SELECT count(*) ` + statements + ` AND query_start < now() - interval '1 second' AND wait_event = 'PgSleep'`

func TestHeartbeatsAndProbesNeedNoFreeConnection(t *testing.T) {
	g := newGate()
	s := newShop(t, g.answer)
	s.Exec(hang + `INSERT INTO due.handlers (name, kind, call, timeout) VALUES ('hang', 'run', 'hang', '10 minutes')`)
	busy := s.start("busy", "PGDUE_MAX_CONNS=2")
	s.notify("in flight")
	inFlight := g.take(t, 1)
	s.start("watchful", "PGDUE_HANDLERS=notify")
	s.Exec(`INSERT INTO due.tasks (handler) VALUES ('hang')`)
	s.WaitFor("1", hanging, "busy", "due._batch")

	s.outliveTheLease()
	busy.wantOK("/healthz")
	busy.wantOK("/readyz")
	s.Want("2", `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'busy'`)

	accept(inFlight)
	s.Exec(`INSERT INTO released DEFAULT VALUES`)
	s.WaitFor("hang|done|1\nnotify|done|1", outcomes)
	s.wantDeliveries(1)
	s.Want("", charged)
}

func TestBacklogsAndHangsLeaveOtherHandlersRunning(t *testing.T) {
	s := newShop(t, func(_ http.ResponseWriter, r *http.Request, hook pgtest.Webhook) {
		if strings.HasPrefix(hook.Type, "stuck") {
			<-r.Context().Done()
		}
	})
	// There are more hanging calls than connections, and more hanging deliveries than workers.
	s.Exec(hang + `
		CREATE FUNCTION plod() RETURNS void LANGUAGE sql AS 'SELECT pg_sleep(0.01)';
		INSERT INTO due.handlers (name, kind, call) VALUES ('backlog', 'run', 'plod');
		INSERT INTO due.handlers (name, kind, call, timeout) SELECT 'hang' || n, 'run', 'hang', '10 minutes' FROM generate_series(1, 10) n;
		INSERT INTO due.handlers (name, kind, url, secret, timeout, concurrency)
		SELECT 'stuck', kind, url, secret, timeout, NULL FROM due.handlers WHERE name = 'notify';

		INSERT INTO due.tasks (handler, priority, run_at) SELECT 'backlog', 9, '2020-01-01' FROM generate_series(1, 50000);
		INSERT INTO due.tasks (handler) SELECT name FROM due.handlers, generate_series(1, 300) WHERE name ~ '^(hang|stuck)'`)
	s.start("daemon")
	s.WaitFor("t", `SELECT (`+hanging+`) >= 4`, "daemon", "due._batch")
	pgtest.Eventually(t, "deliveries to pile up", func() bool { return len(s.receiver.Log()) > 200 })

	for i := 1; i <= 10; i++ {
		s.order(i, i)
		s.notify(fmt.Sprint(i))
		s.WaitFor("2", `SELECT count(*) FROM due.history WHERE key = $1 AND outcome = 'done'`, fmt.Sprint(i))
	}
	// Lateness is counted in the backlog's tasks, which slow down with the machine as a clock does not.
	s.Want("", `SELECT handler, key, overtaken FROM due.history h,
	            LATERAL (SELECT count(*) AS overtaken FROM due.history
	                     WHERE handler = 'backlog' AND finished_at BETWEEN h.run_at AND h.finished_at) AS meanwhile
	            WHERE key IS NOT NULL AND overtaken > 500`)
	s.WaitFor("backlog\ncancel\nnotify", `SELECT DISTINCT handler FROM due.history ORDER BY 1`)
	// A server notices that its client has gone only when the call returns.
	s.Exec(`INSERT INTO released DEFAULT VALUES`)
}
