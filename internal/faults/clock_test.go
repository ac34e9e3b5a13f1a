package faults

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/pgdue/pgdue/internal/pgtest"
)

// libfaketime cannot reach a Go program's clock, so it moves the server's, which comes to the same.
func TestAClockThatIsTenMinutesOff(t *testing.T) {
	t.Parallel()
	for name, offset := range map[string]time.Duration{"behind": 10 * time.Minute, "ahead": -10 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newGate()
			s := shopOn(t, skewed(t, offset), func(w http.ResponseWriter, r *http.Request, hook pgtest.Webhook) {
				if hook.Key == "slow" {
					g.answer(w, r, hook)
				}
			})
			s.start("one")
			s.start("another")

			// By the wrong clock, either the tasks for later are due, or those for soon have expired or must wait.
			s.Exec(`INSERT INTO orders (id) VALUES (1), (2);
			        INSERT INTO due.tasks (handler, key, run_at, expires_at)
			        SELECT handler, key, now() + delay::interval, now() + delay::interval + '2 minutes'
			        FROM (VALUES ('cancel', '1', '2 s'), ('notify', 'soon', '2 s'),
			                     ('cancel', '2', '5 min'), ('notify', 'later', '5 min')) AS planned (handler, key, delay)`)
			s.notify("slow")
			slow := g.take(t, 1)
			s.WaitFor("cancel|done|1\nnotify|done|1", outcomes)
			s.outliveTheLease()
			accept(slow)

			s.WaitFor("2\nlater", `SELECT key FROM due.tasks ORDER BY key`)
			s.Want("", `SELECT key FROM due.history WHERE finished_at < run_at`)
			s.wantDeliveries(2)
			for _, hook := range s.receiver.Log() {
				if arrived := hook.Arrived.Add(offset); arrived.Before(hook.SetFor) {
					t.Errorf("%s arrived at %s, and was set for %s", hook.Key, arrived, hook.SetFor)
				}
			}
			s.Want("", charged)
		})
	}
}

// skewed returns a database whose clock is ahead of this machine's by offset.
func skewed(t *testing.T, offset time.Duration) *pgtest.DB {
	t.Helper()
	db, server := pgtest.OwnServer(t, nil)
	must(t, server.Shutdown(t.Context()))
	faked := pgtest.StartCommand(t, server.Wrapped("faketime", "--exclude-monotonic", "-f", fmt.Sprintf("%+.0f", offset.Seconds())))
	t.Cleanup(func() {
		must(t, server.Shutdown(context.Background()))
		faked.Wait() // it has shared memory to remove
	})
	faked.WaitForLog("ready to accept connections")
	db.Want("t", `SELECT abs(extract(epoch FROM now() - $1::timestamptz)) < 60`, time.Now().Add(offset))
	return db
}
