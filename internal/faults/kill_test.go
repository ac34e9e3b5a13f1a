package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgdue/pgdue/internal/pgtest"
)

// till places orders that are due within moments, and at once tries to take payment for them.
type till struct {
	*shop
	lastOrder  atomic.Int64
	paid, late atomic.Int64
	// receipts has the orders whose customers were told that they have paid.
	receipts sync.Map
}

func (t *till) serve(ctx context.Context, random *rand.Rand) error {
	const orders = 50
	conn, err := t.Pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	// A payment that is interrupted may or may not have committed.
	uninterrupted := context.WithoutCancel(ctx)
	// Deadlines spread over the time that the last round took, so the race stays close on any machine.
	var round time.Duration
	for ctx.Err() == nil {
		started := time.Now()
		last := t.lastOrder.Add(orders)
		if _, err := conn.Exec(uninterrupted, `
			WITH placed AS (INSERT INTO orders (id) SELECT generate_series($1::bigint, $2::bigint) RETURNING id)
			INSERT INTO due.tasks (handler, key, run_at) SELECT 'cancel', id, now() + id % 50 * $3::interval / 50 FROM placed`,
			last-orders+1, last, round); err != nil {
			return err
		}
		for _, i := range random.Perm(orders) {
			tag, err := conn.Exec(uninterrupted, `UPDATE orders SET status = 'paid' WHERE id = $1 AND status = 'unpaid'`, last-int64(i))
			if err != nil {
				return err
			}
			if tag.RowsAffected() == 0 {
				t.late.Add(1)
			} else {
				t.paid.Add(1)
				t.receipts.Store(last-int64(i), true)
			}
		}
		round = time.Since(started)
	}
	return nil
}

// waitForRaces waits for so many more payments, a tenth of them in time and a tenth too late.
func (t *till) waitForRaces(count int64) {
	t.t.Helper()
	paidBefore, lateBefore := t.paid.Load(), t.late.Load()
	pgtest.Eventually(t.t, "payments to win and to lose", func() bool {
		paid, late := t.paid.Load()-paidBefore, t.late.Load()-lateBefore
		return paid+late >= count && min(paid, late) >= count/10
	})
}

func TestPaymentsRaceTwoDaemonsOneOfWhichIsKilled(t *testing.T) {
	s := newShop(t, nil)
	victim := s.start("victim")
	s.start("survivor")

	till := &till{shop: s}
	open, closeTill := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer closeTill()
	for seed := range uint64(4) {
		serving.Go(func() {
			if err := till.serve(open, rand.New(rand.NewPCG(seed, 0))); err != nil {
				t.Errorf("the application failed: %v", err)
			}
		})
	}
	till.waitForRaces(2500)
	s.waitForStatement("victim", "due._batch")
	victim.Kill()
	till.waitForRaces(2500)
	closeTill()
	serving.Wait()
	s.WaitFor("0", unfinished)

	var receipts []int64
	for id := range till.receipts.Range {
		receipts = append(receipts, id.(int64))
	}
	t.Logf("%d payments came in time, and %d too late", till.paid.Load(), till.late.Load())
	s.Want("", `SELECT id, status FROM orders LEFT JOIN unnest($1::bigint[]) AS receipt ON receipt = id
	            WHERE status <> CASE WHEN receipt IS NULL THEN 'cancelled' ELSE 'paid' END`, receipts)
	s.Want(fmt.Sprintf("cancel|done|%d\ncancel|skipped|%d", till.late.Load(), till.paid.Load()), outcomes)
	s.Want("", stockErrors)
	s.Want("", charged)
}

func TestAKilledDaemonsDeliveriesAreRepeatedUnderTheSameID(t *testing.T) {
	g := newGate()
	s := newShop(t, g.answer)
	victim := s.start("victim")
	s.notify("a", "b", "c", "d", "e", "f")
	first := g.take(t, 6)
	s.start("survivor")

	killed := time.Now()
	victim.Kill()
	again := g.take(t, 6)
	for key, hook := range again {
		wantWithin(t, recovery, "the takeover", hook.Arrived.Sub(killed))
		if hook.ID != first[key].ID || hook.Attempt != 2 {
			t.Errorf("%s came as %s, then as attempt %d of %s", key, first[key].ID, hook.Attempt, hook.ID)
		}
	}
	accept(again)
	s.WaitFor("notify|done|6", outcomes)
	s.Want("2|1", `SELECT DISTINCT attempt, jsonb_array_length(errors) FROM due.history`)
	s.wantDeliveries(12)
}

func TestATaskThatCrashesEveryDaemonDiesAlone(t *testing.T) {
	g := newGate()
	var crashes atomic.Int64
	s := newShop(t, func(w http.ResponseWriter, r *http.Request, hook pgtest.Webhook) {
		if hook.Key == "poison" || crashes.Load() == 0 {
			g.answer(w, r, hook)
		}
	})
	// The first crash uses up every task's only attempt, and does not show which is to blame.
	s.Exec(`UPDATE due.handlers SET max_attempts = 1 WHERE name = 'notify'`)
	s.notify("a", "b", "poison", "c", "d")
	running := s.start("first")
	g.take(t, 5)

	for over := false; !over; {
		if crashes.Add(1) > 5 {
			t.Fatal("five crashes did not end the task")
		}
		running.Kill()
		running = s.start("next")
		pgtest.Eventually(t, "the poison, or the end", func() bool {
			over = s.Text(unfinished) == "0"
			return over || len(g) > 0
		})
		g.take(t, len(g))
	}
	s.Want("a|done\nb|done\nc|done\nd|done\npoison|dead", `SELECT key, outcome FROM due.history ORDER BY key`)
}
