//go:build unix

package chaos

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgdue/pgdue/internal/pgtest"
)

// receiver takes all of the shop's webhooks, and logs which it accepted.
type receiver struct {
	*pgtest.Receiver
	failing atomic.Bool

	mu  sync.Mutex
	log [][]any
}

func newReceiver(t *testing.T) *receiver {
	t.Helper()
	r := &receiver{}
	r.Receiver = pgtest.NewReceiver(t, r.answer)
	return r
}

func (r *receiver) answer(w http.ResponseWriter, _ *http.Request, hook pgtest.Webhook) {
	accepted := !r.failing.Load()
	r.mu.Lock()
	r.log = append(r.log, []any{hook.ID, hook.Type, hook.Key, hook.SetFor, hook.Arrived, accepted})
	r.mu.Unlock()

	if hook.Type == "appointment" {
		// So that faults and moves find deliveries in flight.
		time.Sleep(time.Second)
	}
	if !accepted {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func (r *receiver) rows() [][]any {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.log)
}
