package main

import (
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/bench/job"
)

// A stream is a running, warm worker that notes when each task starts: in the table stamps, or
// for a webhook at the receiver. Its tasks have the keys 1 to count.
type stream struct {
	t        *trial
	count    int
	receiver *receiver
	worker   process
}

// streamFixture is the database that a stream needs.
func streamFixture(s *system) string {
	if s == pgdue {
		return shop + stamp.handler.named("work")
	}
	return shop
}

// stream starts a worker that will be needed for about length.
func (t *trial) stream(w work, tuning job.Tuning, count int, length time.Duration) *stream {
	s := &stream{t: t, count: count}
	if w.posts() {
		s.receiver = t.receive(count, 0, false)
		t.exec(`UPDATE due.handlers SET call = NULL, url = $1, secret = 'BENCH'`, s.receiver.url)
	} else if t.system == pgdue {
		t.exec(`UPDATE due.handlers SET call = 'stamp', url = NULL, secret = NULL`)
	}
	t.exec(`TRUNCATE stamps`)
	t.exec(s.insert(), 0, 0, time.Now(), time.Duration(0))
	s.worker = t.startFor(length+t.lab.timeout, job.Job{Tuning: tuning, One: w.one, Many: w.many, Batch: 5000})
	t.waitFor(func() bool { return s.started() > 0 })
	return s
}

// insert adds the tasks with keys $1 to $2. Key n is due at $3 + n × $4.
func (s *stream) insert() string {
	return s.t.system.enqueue(`
		SELECT 'work' AS handler, n::text AS key, '{}'::jsonb AS payload, $3::timestamptz + n * $4::interval AS run_at
		FROM generate_series($1::integer, $2::integer) n`)
}

// started counts the tasks that have, the one that warmed the worker included.
func (s *stream) started() int {
	if s.receiver != nil {
		return len(s.receiver.keys())
	}
	return s.t.count(`SELECT count(*) FROM stamps`)
}

// lateness waits for every task, and returns by key how many milliseconds after due it started.
func (s *stream) lateness(due func(key int) time.Time) samples {
	t := s.t
	t.sleep(time.Until(due(s.count)))
	t.waitFor(func() bool { return s.started() > s.count })
	t.expect("tasks started", s.started()-1, s.count)

	var starts []time.Time
	if s.receiver != nil {
		for key := 1; key <= s.count; key++ {
			starts = append(starts, time.Unix(0, s.receiver.arrivals[key].Load()))
		}
	} else {
		rows, err := t.db.Query(t.ctx, `SELECT min(at) FROM stamps WHERE key > 0 GROUP BY key ORDER BY key`)
		t.check(err)
		starts, err = pgx.CollectRows(rows, pgx.RowTo[time.Time])
		t.check(err)
		t.expect("keys started", len(starts), s.count)
	}
	late := make(samples, s.count)
	for i, start := range starts {
		if late[i] = milliseconds(start.Sub(due(i + 1))); late[i] < 0 {
			t.check(fmt.Errorf("task %d started %.3f ms early", i+1, -late[i]))
		}
	}
	return late
}
