package status_test

import (
	"testing"
	"time"

	"github.com/pgdue/pgdue/internal/pgtest"
	"github.com/pgdue/pgdue/internal/status"
	"github.com/pgdue/pgdue/scheduler"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestCrowdedHandlersShareTheCounting(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`
		INSERT INTO due.handlers (name, kind, go_func) SELECT 'h' || i, 'run', 'work' FROM generate_series(100, 399) AS i;
		INSERT INTO due.tasks (handler) SELECT 'h100' FROM generate_series(1, 1000)`)
	want := func(due int64, capped bool) {
		t.Helper()
		handlers, err := status.Read(t.Context(), db.Pool)
		if err != nil {
			t.Fatal(err)
		}
		if h := handlers[0]; h.Due != due || h.Capped != capped {
			t.Errorf("got %+v, want %d due and capped %t", h, due, capped)
		}
	}
	want(1000, false)

	db.Exec(`INSERT INTO due.tasks (handler) SELECT name FROM due.handlers, generate_series(1, 60)`)
	want(300, true)
}

func TestAHandlerIsServedForTheLengthOfALease(t *testing.T) {
	t.Parallel()
	tx := pgtest.New(t).Begin() // so that now() stands still
	tx.Exec(`
		INSERT INTO due.handlers (name, kind, go_func) VALUES ('mail', 'run', 'mail');
		INSERT INTO due._daemons (id, host) VALUES (1, 'here');
		INSERT INTO due._runners (handler, daemon) VALUES ('mail', 1)`)
	for silence, served := range map[time.Duration]bool{scheduler.LeaseLength - time.Millisecond: true, scheduler.LeaseLength: false} {
		tx.Exec(`UPDATE due._daemons SET seen_at = now() - $1::interval`, silence)
		if handlers, err := status.Read(t.Context(), tx.Conn); err != nil || handlers[0].Served != served {
			t.Errorf("after %s of silence: got %+v and %v, want served %t", silence, handlers, err, served)
		}
	}
}
