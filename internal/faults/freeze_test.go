//go:build unix

package faults

import (
	"net/http"
	"syscall"
	"testing"
)

func TestAFrozenDaemonsLateAnswersChangeNothing(t *testing.T) {
	g := newGate()
	s := newShop(t, g.answer)
	frozen := s.start("frozen")
	s.notify("done", "dead", "failed")
	stale := g.take(t, 3)
	s.start("survivor")

	frozen.Signal(syscall.SIGSTOP)
	current := g.take(t, 3)
	const tasks = `SELECT xmin, * FROM due.tasks ORDER BY id`
	before := s.Text(tasks)
	stale["done"].reply <- http.StatusOK
	stale["dead"].reply <- http.StatusGone
	stale["failed"].reply <- http.StatusInternalServerError

	// A heartbeat would tell it to drop its answers, so one lock holds that back. The other shows
	// when the answers have reached the database.
	heartbeats, answers := s.Begin(), s.Begin()
	heartbeats.Exec(`LOCK due.migrations`)
	answers.Exec(`LOCK due.tasks IN EXCLUSIVE MODE`)
	frozen.Signal(syscall.SIGCONT)
	s.waitForStatement("frozen", "due._report")
	answers.Rollback()
	s.WaitFor("0", `SELECT count(*) `+statements, "frozen", "due._report")
	heartbeats.Rollback()
	frozen.WaitForLog("others took over its tasks")
	frozen.waitForReadiness(http.StatusOK)
	s.Want(before, tasks)

	accept(current)
	s.WaitFor("notify|done|3", outcomes)
	s.wantDeliveries(6)
}

func TestAFrozenDaemonHoldsNoLock(t *testing.T) {
	s := newShop(t, nil)
	s.Exec(`CREATE OR REPLACE FUNCTION release_stock(order_id bigint) RETURNS void LANGUAGE sql AS
	        'UPDATE stock SET returned = returned + 1 WHERE product = order_id % 100; SELECT pg_sleep(0.02)'`)
	s.order(1, 10_000)
	frozen := s.start("frozen")

	for range 10 {
		s.waitForStatement("frozen", "due._batch")
		frozen.Signal(syscall.SIGSTOP)
		// These wait for every lock that a batch takes.
		app := s.Begin()
		app.Exec(`LOCK due.tasks, orders, stock`)
		app.Rollback()
		frozen.Signal(syscall.SIGCONT)
	}
	s.Want("", stockErrors)
	s.Want("", charged)
}
