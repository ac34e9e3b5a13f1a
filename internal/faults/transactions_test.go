package faults

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

func TestAnApplicationThatPreparesItsTransactions(t *testing.T) {
	s := newShop(t, nil)
	s.Exec(`INSERT INTO due.timers (handler) VALUES ('cancel');
	        INSERT INTO due.subscriptions (topic, handler) VALUES ('placed', 'notify');
	        INSERT INTO orders (id) VALUES (1)`)
	prepare := func(name, sql string) (id string) {
		id = fmt.Sprintf("'%s %s'", s.Name, name)
		s.Begin().Exec(sql + `; PREPARE TRANSACTION ` + id)
		// One that is left would keep the database from being dropped.
		t.Cleanup(func() { _ = s.Try(`ROLLBACK PREPARED ` + id) })
		return id
	}
	payment := prepare("payment", `UPDATE orders SET status = 'paid' WHERE id = 1`)
	kept := prepare("kept", `INSERT INTO orders (id) VALUES (2); SELECT due.publish('placed', 2, idempotency_key => '2')`)
	undone := prepare("undone", `INSERT INTO orders (id) VALUES (3); SELECT due.schedule('notify', 3)`)

	// The daemon moves far past the ids and times of the prepared tasks.
	s.start("daemon")
	s.Exec(`INSERT INTO orders (id) SELECT generate_series(101, 1600)`)
	s.WaitFor("cancel|done|1500", outcomes)

	s.Exec(`COMMIT PREPARED ` + payment)
	s.Exec(`COMMIT PREPARED ` + kept)
	s.Exec(`ROLLBACK PREPARED ` + undone)
	s.WaitFor("cancel|done|1501\ncancel|withdrawn|1\nnotify|done|1", outcomes)
	s.Want("1|paid\n2|cancelled", `SELECT id, status FROM orders WHERE id < 100 ORDER BY id`)
	s.Want("0", unfinished)
	s.Want("", charged)
}

func TestAnApplicationAtSerializable(t *testing.T) {
	s := newShop(t, nil)
	s.Exec(`INSERT INTO due.timers (handler, delay) VALUES ('cancel', '5 ms'); CREATE TABLE payments (id bigint)`)
	s.start("daemon")

	commit := func(sql string) {
		for {
			err := s.Try(`SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;` + sql)
			if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == "40001" {
				continue
			}
			if err != nil {
				t.Errorf("%s\n%v", sql, err)
			}
			return
		}
	}
	var shopping sync.WaitGroup
	for customer := range 4 {
		shopping.Go(func() {
			for id := 100 * customer; id < 100*(customer+1); id++ {
				commit(fmt.Sprintf(`INSERT INTO orders (id) VALUES (%d); SELECT due.enqueue('notify', %[1]d, idempotency_key => '%[1]d')`, id))
				if id%4 > 0 {
					commit(fmt.Sprintf(`WITH paid AS (UPDATE orders SET status = 'paid' WHERE id = %d AND status = 'unpaid' RETURNING id)
					                    INSERT INTO payments TABLE paid`, id))
				}
			}
		})
	}
	shopping.Wait()

	s.WaitFor("0", unfinished)
	s.Want("400", `SELECT count(*) FROM orders LEFT JOIN payments p USING (id)
	               WHERE status = CASE WHEN p.id IS NULL THEN 'cancelled' ELSE 'paid' END`)
	s.wantDeliveries(400)
	s.Want("", stockErrors)
	s.Want("", charged)
}

func TestARepeatAsTheFirstTaskFinishesAddsNothing(t *testing.T) {
	s := newShop(t, nil)
	const enqueue = `SELECT due.enqueue('cancel', 1, idempotency_key => 'order 1')`
	s.Exec(`INSERT INTO orders (id) VALUES (1)`)
	first := s.Text(enqueue)
	earlier := s.Begin("ISOLATION LEVEL REPEATABLE READ")
	earlier.Exec(`SELECT FROM orders`)

	finishing := s.Begin()
	finishing.Want("1", `SELECT due.run_due()`)
	s.Want(first, enqueue)
	finishing.Commit()
	s.Want(first, enqueue)
	earlier.Want(first, enqueue)
	earlier.Commit()
	s.Want("0", unfinished)
}
