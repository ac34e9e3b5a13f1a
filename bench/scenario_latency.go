package main

import (
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/bench/job"
)

const viaWebhook = "pgdue webhook"

var slowest = metric{"slowest", " ms"}

var latencies = section{"latency", "Starting on time", []scenario{
	{
		name:   "lateness",
		series: append(everyone(onSchedule(stamp)), series{viaWebhook, pgdue, onSchedule(webhook)}),
		rows: []row{
			{title: "Lateness p99 at 500 tasks a second", metric: p99, against: peerNames, goal: times(40), chart: true},
			{title: "The same: pgdue has 10 million tasks waiting", metric: p99, goal: atMost(25)},
			{title: "The same, p50", metric: p50, against: peerNames},
			{title: "The same, p99 for webhooks", metric: p99, of: viaWebhook, goal: atMost(25)},
		},
	},
	{
		name:   "commit-to-start",
		series: append(everyone(steady(stamp)), series{viaWebhook, pgdue, steady(webhook)}),
		rows: []row{
			{title: "Commit to start at 100 a second, p50", metric: p50, against: peerNames, goal: times(1)},
			{title: "The same, p99", metric: p99, against: peerNames},
			{title: "The same, p50 for webhooks", metric: p50, of: viaWebhook},
		},
	},
	{
		name:   "from-idle",
		series: []series{{pgdue.name, pgdue, dueNow(stamp, 1200*time.Millisecond, 6*time.Second)}},
		rows:   []row{{title: "Commit to start from idle, the slowest of 5", metric: slowest, goal: atMost(60)}},
	},
}}

// onSchedule sets tasks for 500 a second, and sees how late each starts.
func onSchedule(w work) func(*trial) {
	return func(t *trial) {
		const gap = 2 * time.Millisecond
		length := t.scaledTime(4 * time.Second)
		count := int(length / gap)
		if t.system == pgdue {
			t.openInPlace(streamFixture(pgdue) + waiting("work", t.scaled(10_000_000)))
			// The last trial may have stopped its daemon before the last outcomes were written.
			t.exec(`DELETE FROM due.tasks WHERE key = ANY (ARRAY(SELECT generate_series(0, $1::integer)::text))`, count)
		} else {
			t.open(streamFixture(t.system))
		}
		s := t.stream(w, job.Default, count, length)
		origin := time.Now().Add(300 * time.Millisecond).Truncate(time.Microsecond)
		t.exec(s.insert(), 1, s.count, origin, gap)
		t.recordLateness(s.lateness(func(key int) time.Time { return origin.Add(time.Duration(key) * gap) }))
	}
}

func steady(w work) func(*trial) { return dueNow(w, 10*time.Millisecond, 2*time.Second) }

// dueNow commits tasks one by one, and times each from the sending of its COMMIT. The gaps vary
// around their mean, so as not to fall into step with a poll.
func dueNow(w work, gap, length time.Duration) func(*trial) {
	return func(t *trial) {
		t.open(streamFixture(t.system))
		s := t.stream(w, job.Latency, max(1, int(t.scaledTime(length)/gap)), length)
		random := rand.New(rand.NewPCG(1, 1))
		commits := make([]time.Time, s.count+1)
		origin := time.Now()
		for key := 1; key <= s.count; key++ {
			t.sleep(time.Until(origin.Add(time.Duration((float64(key) + random.Float64()/2) * float64(gap)))))
			t.check(pgx.BeginFunc(t.ctx, t.db, func(tx pgx.Tx) error {
				_, err := tx.Exec(t.ctx, s.insert(), key, key, time.Now(), time.Duration(0))
				commits[key] = time.Now()
				return err
			}))
		}
		t.recordLateness(s.lateness(func(key int) time.Time { return commits[key] }))
	}
}

func (t *trial) recordLateness(late samples) {
	t.record(p50, late.percentile(50))
	t.record(p99, late.percentile(99))
	t.record(slowest, late.percentile(100))
}
