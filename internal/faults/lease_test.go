package faults

import (
	"net/http"
	"syscall"
	"testing"
)

func TestADeliveryThatOutlastsTheLeaseIsNotStartedTwice(t *testing.T) {
	g := newGate()
	s := newShop(t, g.answer)
	stopping := s.start("stopping", "PGDUE_SHUTDOWN_TIMEOUT=10m")
	s.notify("during a stop")
	first := g.take(t, 1)
	stopping.Signal(syscall.SIGTERM)
	stopping.waitForReadiness(http.StatusServiceUnavailable)

	s.start("one")
	s.start("another")
	s.notify("merely slow")
	second := g.take(t, 1)

	s.outliveTheLease()
	accept(first)
	accept(second)
	stopping.WantExit(0)
	s.WaitFor("notify|done|2", outcomes)
	s.wantDeliveries(2)
	s.Want("", charged)
}
