package faults

import (
	"net/http"
	"testing"
	"time"
)

// park places an order whose task only a look at the whole queue will find, once it is moved.
func (s *shop) park() {
	s.t.Helper()
	s.Exec(`INSERT INTO orders VALUES (0);
	        INSERT INTO due.tasks (handler, key, run_at) VALUES ('cancel', 0, 'infinity');
	        INSERT INTO due.tasks (handler, key, run_at) SELECT 'notify', 'parked', 'infinity' FROM generate_series(1, 1000)`)
}

// wantAllKindsOfWork checks that new, moved and redefined work is done within the limit.
func (s *shop) wantAllKindsOfWork(limit time.Duration) {
	s.t.Helper()
	started := time.Now()
	s.Exec(`UPDATE due.tasks SET run_at = now() WHERE key = '0'`)
	s.Exec(`UPDATE due.handlers SET max_attempts = 3 WHERE name = 'notify'`)
	s.notify("new")
	s.WaitFor("cancel|done|1\nnotify|done|1", outcomes)
	wantWithin(s.t, limit, "resuming work", time.Since(started))
	s.Want("", charged)
}

func TestASilentNetworkIsNoticedAndOutlived(t *testing.T) {
	s := newShop(t, nil)
	s.park()
	link := s.Link()
	d := s.start("daemon", "DATABASE_URL="+link.URL)

	link.Silence()
	silenced := time.Now()
	d.waitForReadiness(http.StatusServiceUnavailable)
	wantWithin(t, 10*time.Second, "noticing the silence", time.Since(silenced))
	d.wantOK("/healthz")

	link.Unsilence()
	d.waitForReadiness(http.StatusOK)
	// A broken connection must not keep its place in the pool while pgx takes leave of the server.
	wantWithin(t, recovery, "the next heartbeat", time.Since(silenced))
	s.wantAllKindsOfWork(recovery)
}

func TestAHostThatStaysSilentIsLeftForTheNext(t *testing.T) {
	s := newShop(t, nil)
	s.park()
	link := s.Link()
	d := s.start("daemon", "DATABASE_URL="+withHosts(s.DB, link.Address, hostOf(s.DB)))

	link.Silence()
	d.waitForReadiness(http.StatusServiceUnavailable)
	// Every new connection first waits for the silent host.
	s.wantAllKindsOfWork(2 * recovery)
	d.waitForReadiness(http.StatusOK)
}
