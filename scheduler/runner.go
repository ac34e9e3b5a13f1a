package scheduler

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// runner runs the tasks of one handler. Its goroutine decides when the next batch or claim starts.
type runner struct {
	*session
	name string
	wake signal

	mu  sync.Mutex // guards all that follows
	def *definition
	// schemaProblem is what the database finds wrong; actionProblem, what the action last said.
	schemaProblem, actionProblem string
	suspect                      bool
	queues                       queues
	pace                         pace
	restUntil                    time.Time
	// Until a sweep that began after sweepWanted, a sighted task may be far from the first.
	sweepWanted time.Time
	// backlog is true if the last batch or claim left tasks that are overdue.
	backlog    bool
	batches    batches
	deliveries deliveries
}

func startRunner(s *session, name string) *runner {
	r := &runner{session: s, name: name, wake: newSignal(), pace: pace{largest: s.largestBatch()}, sweepWanted: time.Now()}
	s.claiming.Go(func() {
		loop(s.claiming.ctx, r.wake, r.step)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.returnWaiting()
	})
	return r
}

// step starts what can start now, and returns how long until there may be more.
func (r *runner) step(ctx context.Context) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	tidyIn := r.tidyDeliveries()
	if r.hindrance() != "" {
		return tidyIn
	}
	priority, wait := r.queues.due(r.clock.now())
	if wait = max(wait, time.Until(r.restUntil)); wait > 0 {
		return min(wait, tidyIn)
	}
	if r.def.Inside {
		return min(r.startBatch(ctx), tidyIn)
	}
	return min(r.claim(priority), tidyIn)
}

// unlocked runs something that may block, from a method that holds the lock.
func (r *runner) unlocked(do func()) {
	r.mu.Unlock()
	defer r.mu.Lock()
	do()
}

// hindrance says why no task can start, or is empty. The caller holds the lock.
func (r *runner) hindrance() string {
	switch {
	case r.def == nil:
		return "it is not defined"
	case r.def.Paused:
		return "it is paused"
	}
	return cmp.Or(r.def.unusable, r.schemaProblem)
}

// define replaces the definition; nil means that the handler was deleted.
func (r *runner) define(def *definition, schemaProblem string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.def != nil && r.def.action != nil {
		r.def.action.current.Store(false)
	}
	if def != nil && def.action != nil {
		def.action.current.Store(true)
	}
	r.def, r.schemaProblem, r.actionProblem, r.restUntil = def, schemaProblem, "", time.Time{}
	r.returnWaiting()
	r.wake.send()
}

func (r *runner) setSchemaProblem(problem string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setProblem(&r.schemaProblem, problem)
}

// setProblem sets one of the runner's problems. The caller holds the lock.
func (r *runner) setProblem(which *string, problem string) {
	if *which != problem {
		*which = problem
		r.roster.problemChanged.Store(true)
		r.wake.send()
	}
}

func (r *runner) problem() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(r.def.unusable, r.schemaProblem, r.actionProblem)
}

func (r *runner) takeSuspicion() (suspect, broken bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	suspect, r.suspect = r.suspect, false
	return suspect, r.schemaProblem != ""
}

// awaitSweepIfNews asks for a sweep if a task is earlier than any that the runner knows of,
// and not merely one that is in a batch now.
func (r *runner) awaitSweepIfNews(priority int, at position) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.batches.running == 0 && at.before(r.queues.of(priority).head()) && r.sweepWanted.Before(r.poller.lastSweep.Load().started) {
		r.sweepWanted = time.Now()
		r.poller.nudge.send()
	}
}

// sight notes a waiting task, and says whether it is due and the runner had nothing else to do.
// swept is when the last sweep began.
func (r *runner) sight(priority int, at position, swept time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if swept.Before(r.sweepWanted) {
		return false
	}
	if r.queues.sight(priority, at) {
		r.wake.send()
	}
	return at.known && !r.backlog && r.hindrance() == "" && at.at.Before(r.clock.now())
}
