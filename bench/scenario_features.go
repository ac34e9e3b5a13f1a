package main

import (
	"fmt"
	"time"

	"github.com/pgdue/pgdue/bench/job"
)

var (
	insertRate    = metric{"insert", "/s"}
	unrelatedRate = metric{"unrelated", "/s"}
	payRate       = metric{"pay", "/s"}
	defineRate    = metric{"define", "/s"}
	noTimers      = []string{"no timers"}
	tenth         = []string{"a tenth"}

	remindHandler = ifUnpaid.with(handler{"kind": "remind", "call": "noop"}).named("remind")
	unpaid        = backlog{work: cancelOrder, tasks: 200_000, allUnpaid: true}
	orderedCalls  = work{handler: noopCall.handler.with(handler{"ordered": "true"})}
	otherKeys     = backlog{work: orderedCalls, tasks: 50_000}
)

var features = section{"features", "Timers, schedules and limits", []scenario{
	{
		name: "timer-writes",
		series: []series{
			{pgdue.name, pgdue, orderWrites(timer("remind", "15 minutes")+timer("work", "30 minutes"), 2)},
			{noTimers[0], pgdue, orderWrites("", 0)},
		},
		rows: []row{
			{title: "Insert an order, with two timers", metric: insertRate, against: noTimers, goal: times(0.7)},
			{title: "Pay an order, which withdraws both tasks", metric: payRate, against: noTimers, goal: times(0.7)},
			{title: "Update another column", metric: unrelatedRate, against: noTimers, goal: times(0.9)},
		},
	},
	burden("timer-cancel", "Cancel 200,000 unpaid orders through a timer", throughTimers(""), unpaid.measure, times(0.8)),
	burden("timer-sibling", "The same, withdrawing a second timer's task for each",
		throughTimers(remindHandler+timer("remind", "1 year")), unpaid.measure, goal{}),
	{
		name:   "backfill",
		series: []series{{pgdue.name, pgdue, backfill(1_000_000)}, {tenth[0], pgdue, backfill(100_000)}},
		rows:   []row{{title: "Backfill a million rows", metric: rate, against: tenth, goal: times(0.7)}},
	},
	{
		name:   "schedules",
		series: []series{{pgdue.name, pgdue, schedules(10_000)}, {tenth[0], pgdue, schedules(1000)}},
		rows: []row{
			{title: "Define 10,000 schedules", metric: defineRate, against: tenth, goal: times(0.7)},
			{title: "Run their tasks, all on one tick", metric: rate, against: tenth, goal: times(0.7)},
		},
	},
	burden("ordered-keys", "Other keys of a handler, beside one with 100,000 ordered tasks", func(t *trial) {
		b := otherKeys
		b.before = func(t *trial) string { return hotKey(t, "work0") }
		b.measure(t)
	}, otherKeys.measure, times(0.8)),
	burden("ordered-neighbour", "Cancel beside such a key", beside(func(t *trial) string {
		return orderedCalls.handler.named("other") + hotKey(t, "other")
	}), normal.measure, times(0.8)),
	burden("limited-neighbour", "Cancel beside 100,000 tasks limited to 100 a second", beside(func(t *trial) string {
		return noopCall.handler.with(handler{"rate_limit": "100"}).named("other") + hotKey(t, "other")
	}), normal.measure, times(0.8)),
}}

func timer(handler, delay string) string {
	return fmt.Sprintf("INSERT INTO due.timers (handler, delay) VALUES ('%s', '%s');\n", handler, delay)
}

// hotKey gives a handler 100,000 tasks of one key, all due before the backlog.
func hotKey(t *trial, handler string) string {
	return pgdue.enqueue(fmt.Sprintf(`
		SELECT '%s' AS handler, 'hot' AS key, '{}'::jsonb AS payload, now() - interval '2 hours' + n * interval '1 ms' AS run_at
		FROM generate_series(1, %d) n`, handler, t.scaled(100_000)))
}

func orderWrites(timers string, tasksEach int) func(*trial) {
	return func(t *trial) {
		t.open(shop + cancelOrder.handler.named("work") + remindHandler + timers)
		n := t.scaled(8000)
		t.commitEach(insertRate, n, `INSERT INTO orders (id, n) VALUES ($1, 0)`)
		t.commitEach(unrelatedRate, n, `UPDATE orders SET note = 'ring twice' WHERE id = $1`)
		t.expect("tasks armed", t.count(`SELECT count(*) FROM due.tasks`), n*tasksEach)
		t.commitEach(payRate, n, `UPDATE orders SET status = 'paid' WHERE id = $1`)
		t.expect("tasks left", t.count(`SELECT count(*) FROM due.tasks`), 0)
	}
}

func throughTimers(more string) func(*trial) {
	return func(t *trial) {
		b := unpaid
		b.timers, b.before = true, func(*trial) string { return timer("work0", "1 ms") + more }
		b.measure(t)
		t.expect("tasks left", t.count(`SELECT count(*) FROM due.tasks`), 0)
	}
}

// unpaidOrders returns the statement that adds count of them.
func unpaidOrders(count int) string {
	return fmt.Sprintf("INSERT INTO orders (id, n) SELECT n, n FROM generate_series(1, %d) n;\n", count)
}

func backfill(orders int) func(*trial) {
	return func(t *trial) {
		n := t.scaled(orders)
		t.open(shop + unpaidOrders(n) + cancelOrder.handler.named("work") + timer("work", "30 minutes"))
		t.recordRate(rate, n, timed(func() { t.exec(`SELECT * FROM due.backfill('work', apply => true)`) }))
		t.expect("tasks armed", t.count(`SELECT count(*) FROM due.tasks`), n)
	}
}

// schedules sets them all for one second, far enough off for the daemon to have planned them.
func schedules(count int) func(*trial) {
	return func(t *trial) {
		t.open(streamFixture(pgdue))
		s := t.stream(stamp, job.Default, t.scaled(count), 0)
		tick := time.Now().Add(3*time.Second + time.Duration(s.count)*200*time.Microsecond).Truncate(time.Second).UTC()
		t.recordRate(defineRate, s.count, timed(func() {
			t.exec(`INSERT INTO due.schedules (name, cron, handler, key) SELECT 's' || n, $1, 'work', n FROM generate_series(1, $2) n`,
				fmt.Sprintf("%d %d %d * * *", tick.Second(), tick.Minute(), tick.Hour()), s.count)
		}))
		late := s.lateness(func(int) time.Time { return tick })
		t.record(rate, 1000*float64(s.count)/late.percentile(100))
	}
}
