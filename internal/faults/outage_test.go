package faults

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/pgdue/pgdue/internal/localpg"
	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestAnOutageCostsNoAttempt(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*localpg.Server, context.Context) error{
		"shutdown": (*localpg.Server).Shutdown,
		"crash":    (*localpg.Server).Crash,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, server := pgtest.OwnServer(t, nil)
			g := newGate()
			s := shopOn(t, db, g.answer)
			daemons := []daemon{s.start("one"), s.start("another")}
			s.notify("answered in the outage", "answered after it")
			inFlight := g.take(t, 2)

			// Committing these also makes the claims durable.
			s.order(1, 3000)
			must(t, stop(server, t.Context()))
			inFlight["answered in the outage"].reply <- http.StatusOK
			daemons = append(daemons, s.launch("newcomer"))
			for _, d := range daemons {
				d.waitForReadiness(http.StatusServiceUnavailable)
				d.wantOK("/healthz")
			}
			time.Sleep(pastTheLease) // the length of the outage is the fault

			must(t, server.Resume(t.Context()))
			for _, d := range daemons {
				d.waitForReadiness(http.StatusOK)
			}
			s.outliveTheLease()
			inFlight["answered after it"].reply <- http.StatusOK
			s.WaitFor("cancel|done|3000\nnotify|done|2", outcomes)
			s.wantDeliveries(2)
			s.Want("", charged)
			s.Want("", stockErrors)
		})
	}
}
