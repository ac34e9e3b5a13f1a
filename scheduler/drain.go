package scheduler

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
)

const drainCheckEvery = 20 * time.Millisecond

// Waiting names a handler whose due tasks a drain left, and says why.
type Waiting struct {
	Handler string
	Reason  string
}

// Drain runs tasks until none that this scheduler can run is due or running, and returns the
// handlers that it left with due tasks. Unlike [Scheduler.Run], it fails if the database is down at the start.
func (s *Scheduler) Drain(ctx context.Context) (left []Waiting, err error) {
	defer s.db.close()
	if err := s.prepare(ctx); err != nil {
		return nil, err
	}
	untilDrained, drained := context.WithCancel(ctx)
	defer drained()
	session := newSession(s)
	session.ticker.draining = true
	err = session.run(untilDrained, func(ctx context.Context) time.Duration {
		var done bool
		if left, done = session.leftOver(ctx); session.ticker.drained(ctx) && done {
			drained()
			return forever
		}
		return drainCheckEvery
	})
	return left, cmp.Or(err, ctx.Err())
}

// leftOver says whether the drain is done, and if so, what it leaves.
func (s *session) leftOver(ctx context.Context) (left []Waiting, done bool) {
	reasons, busy := s.roster.hindrances()
	if busy {
		return nil, false
	}
	var unfinished []string
	err := s.db.chore(ctx, `SELECT due._unfinished($1)`, []any{slices.Collect(maps.Keys(reasons))}, &unfinished)
	if err != nil {
		sleep(ctx, s.complain("look for unfinished tasks", err))
		return nil, false
	}
	slices.Sort(unfinished)
	for _, name := range unfinished {
		if reasons[name] == "" {
			return nil, false
		}
		left = append(left, Waiting{Handler: name, Reason: reasons[name]})
	}
	return left, true
}

// hindrances says for each handler why this daemon cannot run it, and whether any work is under way.
func (r *roster) hindrances() (reasons map[string]string, busy bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	busy = r.announced == nil
	reasons = make(map[string]string, len(r.defined))
	for name := range r.defined {
		runner := r.runners[name]
		if runner == nil {
			reasons[name] = "it is not among this daemon's handlers"
			continue
		}
		runner.mu.Lock()
		reasons[name] = cmp.Or(runner.hindrance(), runner.actionProblem)
		busy = busy || runner.batches.running > 0 || runner.deliveries.active > 0 || runner.deliveries.reporting
		runner.mu.Unlock()
		// What stopped a handler is to be seen in due.handlers afterwards.
		busy = busy || runner.problem() != r.announced[name]
	}
	return reasons, busy
}
