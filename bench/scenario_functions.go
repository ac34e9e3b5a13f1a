package main

import (
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// calls holds a use of each public function, which must return at least one row.
var calls = []struct{ name, sql string }{
	{"`enqueue`", `SELECT due.enqueue('work', 7, now() + interval '1 hour')`},
	{"`enqueue` with an idempotency key", `SELECT due.enqueue('work', 7, idempotency_key => 'once')`},
	{"`schedule`, moving a task", `SELECT due.schedule('work', 100000050, now() + interval '1 hour', '{}')`},
	{"`publish` to two handlers", `SELECT WHERE due.publish('paid', 7) = 2`},
	{"`replay` of one task", `SELECT WHERE due.replay(id => 50) = 1`},
	{"`replay` of a handler with none dead", `SELECT due.replay('work')`},
	{"`explain`", `SELECT * FROM due.explain(100000050)`},
	{"`preview` of 100 due tasks", `SELECT * FROM due.preview('work')`},
	{"`run_due` of 100 due tasks", `SELECT WHERE due.run_due() = 100`},
	{"`backfill` of 1,000 rows, not applied", `SELECT * FROM due.backfill('remind')`},
	{"`allow`", `SELECT due.allow('pg_monitor', 'read')`},
	{"The view `status`", `SELECT * FROM due.status`},
}

var functions = section{"functions", "SQL functions, with a million tasks waiting and a million in history", []scenario{{
	name:   "sql-functions",
	series: []series{{pgdue.name, pgdue, callEach(1_000_000)}, {"1,000 of each", pgdue, callEach(1000)}},
	rows: func() (rows []row) {
		for _, c := range calls {
			rows = append(rows, row{title: c.name, metric: metric{c.name, " ms"}, against: []string{"1,000 of each"}})
		}
		return rows
	}(),
}}}

// callEach records the median time of each call. They are rolled back, so no commit is in it.
func callEach(size int) func(*trial) {
	return func(t *trial) {
		n := t.scaled(size)
		t.open(shop + unpaidOrders(1000) + cancelOrder.handler.named("work") + remindHandler +
			finished("work", n) + waiting("work", n) + `
			INSERT INTO due.tasks (handler, key) SELECT 'work', generate_series(1, 100);
			INSERT INTO due.subscriptions (topic, handler) VALUES ('paid', 'work'), ('paid', 'remind')`)
		t.exec(timer("remind", "15 minutes")) // Left out of the fixture, which then outlasts a change of functions.
		for _, c := range calls {
			var took samples
			// Past the sixth call, where Postgres may change to a generic plan, unless it is slow.
			for began := time.Now(); len(took) < 15 && time.Since(began) < time.Second; {
				tx := t.begin(pgx.ReadCommitted)
				took = append(took, milliseconds(timed(func() {
					tag, err := tx.Exec(t.ctx, c.sql)
					if err == nil && tag.RowsAffected() == 0 {
						err = fmt.Errorf("%s: no rows", c.sql)
					}
					t.check(err)
				})))
				t.check(tx.Rollback(t.ctx))
			}
			t.record(metric{c.name, " ms"}, took.median())
		}
	}
}
