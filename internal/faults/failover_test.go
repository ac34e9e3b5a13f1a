package faults

import (
	"net/http"
	"testing"

	"github.com/pgdue/pgdue/internal/localpg"
	"github.com/pgdue/pgdue/internal/pgtest"
)

// failOver runs a daemon that knows both servers, deposes the primary in the middle of a delivery,
// and checks that work goes on at the promoted replica. It returns the old primary.
func failOver(t *testing.T, depose func(*pgtest.DB, *localpg.Server)) *pgtest.DB {
	t.Helper()
	t.Parallel()
	old, primary := pgtest.OwnServer(t, nil)
	g := newGate()
	s := shopOn(t, old, g.answer)
	promoted, replica := old.Replica(primary)
	d := s.start("daemon", "DATABASE_URL="+withHosts(old, hostOf(old), hostOf(promoted)))
	s.order(1, 100)
	s.notify("in flight")
	inFlight := g.take(t, 1)
	s.WaitFor("cancel|done|100", outcomes)
	promoted.WaitFor("t", `SELECT pg_last_wal_replay_lsn() >= $1::text::pg_lsn`, old.Text(`SELECT pg_current_wal_insert_lsn()`))

	depose(old, primary)
	d.waitForReadiness(http.StatusServiceUnavailable)
	accept(inFlight)
	must(t, replica.Promote(t.Context()))

	s.DB = promoted
	s.order(101, 200)
	s.notify("afterwards")
	accept(g.take(t, 1))
	s.WaitFor("cancel|done|200\nnotify|done|2", outcomes)
	d.waitForReadiness(http.StatusOK)
	s.wantDeliveries(2)
	s.Want("", charged)
	s.Want("", stockErrors)
	return old
}

func TestFailoverFromAServerThatTurnsReadOnly(t *testing.T) {
	old := failOver(t, func(old *pgtest.DB, _ *localpg.Server) {
		// This closes no connection.
		old.Exec(`ALTER SYSTEM SET default_transaction_read_only = on`)
		old.Exec(`SELECT pg_reload_conf()`)
	})
	old.WaitFor("0", `SELECT count(*) FROM pg_stat_activity WHERE application_name = 'daemon'`)
}

func TestFailoverFromAServerThatCrashed(t *testing.T) {
	failOver(t, func(_ *pgtest.DB, primary *localpg.Server) { must(t, primary.Crash(t.Context())) })
}
