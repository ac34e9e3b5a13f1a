package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

var (
	singleRate = metric{"single", "/s"}
	bulkRate   = metric{"bulk", "/s"}
	copyRate   = metric{"copy", "/s"}
	usualP99   = metric{"usual", " ms"}
	bareTable  = []string{"bare table"}
)

var application = section{"application", "What the application pays", []scenario{
	{
		name: "insert",
		series: []series{
			{pgdue.name, pgdue, inserts(shop + cancelOrder.handler.named("work"))},
			{bareTable[0], bare, inserts(`
				CREATE SCHEMA due;
				CREATE TABLE due.tasks (
					id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, handler text NOT NULL, key text,
					run_at timestamptz NOT NULL, payload jsonb NOT NULL DEFAULT '{}');
				CREATE INDEX ON due.tasks (handler, run_at)`)},
		},
		rows: []row{
			{title: "INSERT of a task, one a commit", metric: singleRate, against: bareTable, goal: times(0.75)},
			{title: "INSERT … SELECT of 100,000", metric: bulkRate, against: bareTable, goal: times(0.4)},
			{title: "COPY of 100,000", metric: copyRate, against: bareTable, goal: times(0.4)},
		},
	},
	{
		name:   "checkout",
		series: []series{{pgdue.name, pgdue, checkoutBeside(stock)}, {"hot", pgdue, checkoutBeside(hotStock)}},
		rows: []row{
			{title: "Checkout's p99 while a backlog returns stock, 1,000 products", metric: p99, before: usualP99, goal: within(50)},
			{title: "The same on one hot product", metric: p99, of: "hot", before: usualP99, goal: within(50)},
		},
	},
}}

func inserts(fixture string) func(*trial) {
	return func(t *trial) {
		t.open(fixture)
		const insert = `INSERT INTO due.tasks (handler, key, run_at) `
		singles, n := t.scaled(10_000), t.scaled(100_000)
		t.commitEach(singleRate, singles, insert+`VALUES ('work', $1::bigint, now() + interval '30 minutes')`)
		t.recordRate(bulkRate, n, timed(func() {
			t.exec(insert+`SELECT 'work', 1000000 + n, clock_timestamp() + interval '30 minutes' FROM generate_series(1, $1) n`, n)
		}))
		t.recordRate(copyRate, n, timed(func() {
			_, err := t.db.CopyFrom(t.ctx, pgx.Identifier{"due", "tasks"}, []string{"handler", "key", "run_at"},
				pgx.CopyFromSlice(n, func(i int) ([]any, error) {
					return []any{"work", strconv.Itoa(2_000_000 + i), time.Now().Add(30 * time.Minute)}, nil
				}))
			t.check(err)
		}))
		t.expect("tasks", t.count(`SELECT count(*) FROM due.tasks`), singles+2*n)
	}
}

// commitEach records the rate of a statement that writes the row $1, from 1 to count, on four connections.
func (t *trial) commitEach(m metric, count int, sql string) {
	t.inParallel(m, count, 4, func(_, n int) error {
		tag, err := t.db.Exec(t.ctx, sql, n)
		if err == nil && tag.RowsAffected() != 1 {
			return fmt.Errorf("%s, not one row", tag)
		}
		return err
	})
}

func checkoutBeside(b backlog) func(*trial) {
	return func(t *trial) {
		d := b.load(t)
		t.record(usualP99, t.checkouts(d.products, func() { t.sleep(t.scaledTime(time.Second)) }).percentile(99))
		t.record(p99, t.checkouts(d.products, d.run).percentile(99))
		d.verify()
	}
}

// checkouts sells 200 items a second while during runs, and returns the milliseconds of each sale.
// A sale starts on time even when the last is stuck, so a stall counts for all that it delays.
func (t *trial) checkouts(products int, during func()) samples {
	var (
		mu    sync.Mutex
		took  samples
		sales errgroup.Group
	)
	sell := func(product int) error {
		began := time.Now()
		err := pgx.BeginFunc(t.ctx, t.db, func(tx pgx.Tx) error {
			_, err := tx.Exec(t.ctx, `UPDATE products SET stock = stock - 1, sold = sold + 1 WHERE id = $1`, product)
			return err
		})
		mu.Lock()
		defer mu.Unlock()
		took = append(took, milliseconds(time.Since(began)))
		return err
	}
	open, closeShop := context.WithCancel(t.ctx)
	defer closeShop()
	sales.Go(func() error {
		origin := time.Now()
		for n := 0; n == 0 || open.Err() == nil; n++ {
			sales.Go(func() error { return sell(n * 7 % products) })
			time.Sleep(time.Until(origin.Add(time.Duration(n+1) * 5 * time.Millisecond)))
		}
		return nil
	})
	during()
	closeShop()
	t.check(sales.Wait())
	return took
}
