package scheduler_test

import (
	"context"
	"sync"
	"testing"
)

// blocked waits until the daemon has tried the only task, and has put it off uncharged.
func (s *shop) blocked() {
	s.t.Helper()
	s.WaitFor("put off by a lock|0", `SELECT detail, attempt FROM due.explain(1)`)
	s.Want("1|t", `SELECT due, lag > '0' FROM due.status WHERE handler = 'cancel'`)
}

func TestAPaymentThatHoldsTheRowWins(t *testing.T) {
	s := newShop(t)
	s.order(1, "cancel")
	payment := s.Begin()
	payment.Exec(`UPDATE orders SET status = 'paid' WHERE id = 1 AND status = 'unpaid'`)
	s.start(nil)
	s.blocked()

	payment.Commit()
	s.WaitFor("skipped|status is 'paid'", `SELECT outcome, detail FROM due.history`)
	s.Want("paid|0", `SELECT status, (SELECT sum(returned) FROM stock) FROM orders`)
}

func TestAPaymentThatRollsBackLeavesTheCancelItsAttempt(t *testing.T) {
	s := newShop(t)
	s.order(1, "cancel")
	setFor := s.Text(`SELECT run_at FROM due.tasks`)
	payment := s.Begin()
	payment.Exec(`UPDATE orders SET status = 'paid'`)
	s.start(nil)
	s.blocked()

	payment.Rollback()
	s.WaitFor("done|1|[]|"+setFor, `SELECT outcome, attempt, errors, run_at FROM due.history`)
}

// stall makes the cancel's call, or its condition, spin for as long as the returned transaction is open.
func (s *shop) stall(definition string) interface{ Commit() } {
	s.t.Helper()
	s.Exec(`CREATE FUNCTION stall(id bigint) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
			WHILE NOT pg_try_advisory_xact_lock_shared(7) LOOP PERFORM pg_sleep(0.005); END LOOP;
			RETURN true;
		END $$;
		UPDATE due.handlers SET timeout = '1 minute', ` + definition + ` WHERE name = 'cancel'`)
	tx := s.Begin()
	tx.Exec(`SELECT pg_advisory_xact_lock(7)`)
	return tx
}

// stalledAlone is true once a task has outlasted a batch, and runs with its own timeout.
const stalledAlone = `SELECT count(*) > 0 FROM pg_stat_activity
	WHERE datname = current_database() AND wait_event = 'PgSleep' AND query_start < now() - interval '400 ms'`

const someoneWaits = `SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`

func TestAPaymentThatComesDuringTheCancelIsTooLate(t *testing.T) {
	s := newShop(t)
	stalled := s.stall(`call = 'stall'`)
	s.order(1, "cancel")
	s.start(nil)
	s.WaitFor("t", stalledAlone)

	paid := make(chan int64)
	go func() {
		tag, _ := s.Pool.Exec(t.Context(), `UPDATE orders SET status = 'paid' WHERE id = 1 AND status = 'unpaid'`)
		paid <- tag.RowsAffected()
	}()
	s.WaitFor("t", someoneWaits)
	stalled.Commit()
	if n := <-paid; n != 0 {
		t.Errorf("the payment changed %d rows", n)
	}
	s.Want("cancelled|done", `SELECT status, outcome FROM orders, due.history`)
}

func TestAConditionSeesAPaymentThatLockedTheRow(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE TABLE payments (order_id bigint);
		ALTER DATABASE ` + s.Config().Database + ` SET default_transaction_isolation = 'repeatable read'`)
	// The stall is in the check that comes before the lock, and has its snapshot by then.
	stalled := s.stall(`condition = 'stall(id) AND NOT EXISTS (SELECT FROM payments WHERE order_id = orders.id)'`)
	s.order(1, "cancel")
	s.start(nil)
	s.WaitFor("t", stalledAlone)

	s.Exec(`SELECT FROM orders FOR UPDATE; INSERT INTO payments VALUES (1)`)
	stalled.Commit()
	s.WaitFor("unpaid|skipped", `SELECT status, outcome FROM orders, due.history`)
}

func TestTheDaemonGivesWayWhereItWouldDeadlock(t *testing.T) {
	s := newShop(t)
	s.order(1, "cancel")
	checkout := s.Begin()
	checkout.Exec(`UPDATE stock SET returned = returned WHERE product = 1`)
	s.start(nil)
	s.blocked()

	// The daemon takes the order and then the stock, over and over; checkout takes them the other way round.
	for range 200 {
		checkout.Exec(`SAVEPOINT s; SELECT FROM orders FOR UPDATE; ROLLBACK TO s; SELECT pg_sleep(0.002)`)
	}
	checkout.Commit()
	s.WaitFor("done|1|[]", `SELECT outcome, attempt, errors FROM due.history`)
	s.Want("1|0", `SELECT sum(returned), (SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()) FROM stock`)
}

func TestLockedRowsDoNotHoldUpTheRest(t *testing.T) {
	s := newShop(t)
	s.order(3000, "cancel")
	s.Exec(`UPDATE orders SET product = 2 WHERE id = 2500`)
	app := s.Begin()
	app.Exec(`SELECT FROM orders WHERE id <= 2000 FOR UPDATE; SELECT FROM stock WHERE product = 2 FOR UPDATE;
		SELECT FROM due.tasks WHERE key = '2600' FOR UPDATE`)
	s.start(nil)
	s.WaitFor("done|998", outcomes)

	app.Commit()
	s.WaitFor("done|3000", outcomes)
	s.Want("1|3000", `SELECT max(attempt), (SELECT sum(returned) FROM stock) FROM due.history`)
}

func TestCancelsGetTheirTurnAtARowThatCheckoutsQueueFor(t *testing.T) {
	s := newShop(t)
	open, closeShop := context.WithCancel(t.Context())
	var checkouts sync.WaitGroup
	defer checkouts.Wait()
	defer closeShop()
	for range 3 {
		checkouts.Go(func() {
			for open.Err() == nil {
				if err := s.Try(`UPDATE stock SET returned = returned WHERE product = 1; SELECT pg_sleep(0.02)`); err != nil {
					t.Error(err)
				}
			}
		})
	}
	s.order(200, "cancel")
	s.start(nil)
	s.WaitFor("200|1", `SELECT count(*), max(attempt) FROM due.history`)
}

func TestAMigrationThatLocksTheTableCostsNoAttempt(t *testing.T) {
	s := newShop(t)
	s.order(5, "cancel")
	migration := s.Begin()
	migration.Exec(`ALTER TABLE orders ALTER id TYPE numeric, ADD note text`)
	s.start(nil)
	s.Exec(`SELECT due.enqueue('note')`)
	s.WaitFor("note", `SELECT handler FROM due.history`)

	migration.Commit()
	s.WaitFor("6|1", `SELECT count(*), max(attempt) FROM due.history WHERE outcome = 'done'`)
}

func TestDrainWaitsForALockedRow(t *testing.T) {
	s := newShop(t)
	s.order(1, "cancel")
	app := s.Begin()
	app.Exec(`SELECT FROM orders FOR UPDATE`)
	ended := make(chan error)
	engine := s.scheduler(nil)
	go func() { _, err := engine.Drain(t.Context()); ended <- err }()
	s.WaitFor("t", `SELECT run_at > created_at + '1 second' FROM due.tasks`)

	app.Commit()
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
	s.Want("done|1", outcomes)
}
