package main

import (
	"context"
	"slices"
	"sync"
	"time"
)

var restingRate = metric{"between refreshes", "/s"}

// aftermath is how long on each side of a refresh the work may be slowed by it.
const aftermath = 200 * time.Millisecond

// A step is a short spell of a drain, and the tasks finished in it.
type step struct {
	spell
	tasks int
}

// watched drains a backlog with the overview open, and sets the rate of the whole beside the rate
// while the page was costing nothing. Two drains would differ by more than the page does.
func watched(t *trial) {
	d := bigBacklog.load(t)
	var s site
	s, d.env = t.dashboard()
	var (
		refreshes []spell
		steps     []step
		watchers  sync.WaitGroup
	)
	open, closePage := context.WithCancel(t.ctx)
	t.later(watchers.Wait)
	watchers.Go(func() {
		s.waitUntilReady(t)
		var err error
		refreshes, err = s.keepOpen(open)
		t.check(err)
	})
	watchers.Go(func() { steps = d.follow() })
	d.run()
	closePage()
	watchers.Wait()
	d.verify()

	resting := slices.DeleteFunc(slices.Clone(steps), func(s step) bool {
		return slices.ContainsFunc(refreshes, func(r spell) bool {
			return s.to.After(r.from.Add(-aftermath)) && s.from.Before(r.to.Add(aftermath))
		})
	})
	t.expect("whether there were refreshes, and rests between them", min(len(refreshes), len(resting), 1), 1)
	t.record(metric{"pages shown", ""}, float64(len(refreshes)))
	t.recordSteps(rate, steps)
	t.recordSteps(restingRate, resting)
}

// unwatched is the same drain with no page open, which would show a cost that lasts between refreshes.
func unwatched(t *trial) {
	d := bigBacklog.load(t)
	_, d.env = t.dashboard()
	var following sync.WaitGroup
	t.later(following.Wait)
	var steps []step
	following.Go(func() { steps = d.follow() })
	d.run()
	following.Wait()
	d.verify()
	t.recordSteps(rate, steps)
}

// follow notes a drain's progress until it ends. Its tasks have the ids from 1, and finish in that order.
func (d *drain) follow() (steps []step) {
	conn := d.t.indexedConn()
	for before, since := 0, time.Now(); before < d.tasks; {
		d.t.sleep(25 * time.Millisecond)
		var finished int
		d.t.check(conn.QueryRow(d.t.ctx, `SELECT coalesce(max(id), 0) FROM due.history`).Scan(&finished))
		now := time.Now()
		if before > 0 {
			steps = append(steps, step{spell{since, now}, finished - before})
		}
		before, since = finished, now
	}
	return steps
}

func (t *trial) recordSteps(m metric, steps []step) {
	var tasks int
	var took time.Duration
	for _, s := range steps {
		tasks, took = tasks+s.tasks, took+s.to.Sub(s.from)
	}
	t.recordRate(m, tasks, took)
}
