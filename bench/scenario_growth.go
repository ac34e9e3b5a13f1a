package main

import "github.com/jackc/pgx/v5"

var bigBacklog = backlog{work: cancelOrder, tasks: 2_000_000}

var growth = section{"growth", "As things grow", []scenario{
	burden("snapshot", "Cancel under a snapshot held for a million tasks", underSnapshot(cancelOrder), normal.measure, times(0.7)),
	{
		name:   "snapshot-go",
		series: []series{{pgdue.name, embedded, underSnapshot(noopWide)}, {"normal", embedded, backlog{work: noopWide, tasks: 200_000}.measure}},
		rows:   []row{{title: "Go functions under the same", metric: rate, against: []string{"normal"}, goal: times(0.7)}},
	},
	burden("big-backlog", "Cancel 2 million orders", bigBacklog.measure, normal.measure, times(0.8)).
		and(row{title: "Memory meanwhile", metric: memory, goal: atMost(150)}),
	burden("many-waiting", "Cancel with 2 million tasks waiting", beside(func(t *trial) string {
		return waiting("work0", t.scaled(2_000_000))
	}), normal.measure, times(0.8)),
	burden("big-history", "Cancel with 2 million rows of history", beside(func(t *trial) string {
		return finished("work0", t.scaled(2_000_000))
	}), normal.measure, times(0.8)),
	burden("idle-handlers", "Cancel beside 1,000 idle handlers", beside(idleHandlers), normal.measure, times(0.8)),
	burden("busy-handlers", "Cancel, spread over 1,000 handlers",
		backlog{work: cancelOrder, tasks: 200_000, handlers: 1000}.measure, normal.measure, times(0.8)),
}}

// beside drains the normal backlog in a database that holds something more.
func beside(more func(*trial) string) func(*trial) {
	b := normal
	b.before = more
	return b.measure
}

// idleHandlers makes 1,000 handlers, each with a task in the future.
func idleHandlers(t *trial) string {
	names := numbered("idle", t.scaled(1000))
	return cancelOrder.handler.define(names) + pgdue.enqueue(
		`SELECT *, '0' AS key, '{}'::jsonb AS payload, now() + interval '1 year' AS run_at FROM (`+names+`) names (handler)`)
}

// underSnapshot finishes a million tasks that vacuum may not remove, then times the next 200,000
// on the same daemon.
func underSnapshot(w work) func(*trial) {
	return func(t *trial) {
		d := backlog{work: w, tasks: 1_000_000, spare: 200_000}.load(t)
		_, err := t.begin(pgx.RepeatableRead).Exec(t.ctx, `SELECT 1`)
		t.check(err)
		d.run()
		t.record(metric{"first million", "/s"}, t.figures[rate.name])
		d.runSpare()
		d.verify()
	}
}
