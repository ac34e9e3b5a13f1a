package scheduler

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// stopGrace is how long each step of a stop may take, after the wait for work under way.
const stopGrace = 1500 * time.Millisecond

// session is the life of one row in due._daemons. A daemon that was given up for dead ends its
// session, and starts a new one with a new id.
type session struct {
	*Scheduler
	id           int64
	installation string
	clock        clock
	lease        lease
	roster       roster
	poller       poller
	ticker       ticker
	workers      workerPool
	connections  batchConnections
	// backlogAt is when a batch or a claim of any handler last left overdue tasks that could run.
	backlogAt atomic.Pointer[time.Time]

	// fail ends the session without waiting for its work.
	fail context.CancelCauseFunc
	// A stop ends these in order. Each has the goroutines that run under it.
	claiming, working, reporting, beating phase
}

type phase struct {
	sync.WaitGroup
	ctx    context.Context //nolint:containedctx // it outlives every caller
	cancel context.CancelFunc
}

// loop runs step under the phase. See the function loop.
func (p *phase) loop(wake signal, step func(context.Context) time.Duration) {
	p.Go(func() { loop(p.ctx, wake, step) })
}

// finish waits for the phase's goroutines, but no longer than limit or the phase's own end.
func (p *phase) finish(limit time.Duration) {
	defer p.cancel()
	done := make(chan struct{})
	go func() { p.Wait(); close(done) }()
	select {
	case <-done:
		return
	case <-p.ctx.Done():
	case <-time.After(limit):
		p.cancel()
	}
	select {
	case <-done:
	case <-time.After(stopGrace):
		// A Go function may ignore its context.
	}
}

func newSession(scheduler *Scheduler) *session {
	s := &session{Scheduler: scheduler, id: rand.Int64()}
	s.lease.session, s.roster.session, s.poller.session = s, s, s
	s.lease.takeOver, s.roster.wake, s.poller.nudge = newSignal(), newSignal(), newSignal()
	s.poller.lastSweep.Store(&sweep{})
	s.backlogAt.Store(&time.Time{})
	s.ticker = ticker{session: s, wake: newSignal(), zones: map[string]*time.Location{}}
	s.workers.free = s.config.Workers
	s.connections = newBatchConnections(s.config.MaxConns)
	return s
}

// run works until ctx ends or the session fails, and returns why it failed.
func (s *session) run(ctx context.Context, extra ...func(context.Context) time.Duration) error {
	if err := s.register(ctx); err != nil {
		return err
	}
	var failed context.Context
	failed, s.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	defer s.fail(nil)
	for _, p := range []*phase{&s.claiming, &s.working, &s.reporting, &s.beating} {
		p.ctx, p.cancel = context.WithCancel(failed)
	}

	s.beating.loop(nil, s.lease.beat)
	s.claiming.loop(s.lease.takeOver, s.lease.recoverClaims)
	s.claiming.loop(s.roster.wake, s.roster.refresh)
	s.claiming.loop(nil, s.poller.lookForArrivals)
	s.claiming.loop(s.poller.nudge, s.poller.sweep)
	s.claiming.loop(s.ticker.wake, s.ticker.tick)
	s.claiming.loop(nil, s.upkeep)
	s.claiming.loop(nil, s.prune)
	for _, step := range extra {
		s.claiming.loop(nil, step)
	}

	select {
	case <-ctx.Done():
	case <-failed.Done():
	}
	s.stop()
	s.retire(context.WithoutCancel(ctx))
	return context.Cause(failed)
}

func (s *session) register(ctx context.Context) error {
	host, _ := os.Hostname()
	var now time.Time
	err := s.db.chore(ctx, `
		WITH registered AS (INSERT INTO due._daemons (id, host) VALUES ($1, $2))
		SELECT right(_installation::text, 12), clock_timestamp() FROM due.settings`,
		[]any{s.id, host}, &s.installation, &now)
	s.clock.set(now)
	s.lease.lastBeat.Store(new(time.Now()))
	return err
}

// stop ends claims, then work, then the reporting of answers, then heartbeats.
func (s *session) stop() {
	s.setReady(errStopping)
	deadline := time.AfterFunc(s.config.ShutdownTimeout, s.working.cancel)
	defer deadline.Stop()

	s.claiming.cancel()
	s.claiming.Wait()
	s.working.finish(forever)
	s.reporting.finish(stopGrace)
	s.roster.closeActions()
	s.beating.cancel()
	s.beating.Wait()
	s.setReady(errStopping)
}

var errStopping = errors.New("stopping")

// retire frees whatever is still claimed, uncharged. If it fails, the lease running out does the same.
func (s *session) retire(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stopGrace)
	defer cancel()
	if err := s.db.chore(ctx, `SELECT due._retire($1)`, []any{s.id}); err != nil {
		s.log.Warn("could not sign off; other daemons will take over when the lease ends", "error", err)
	}
}

// complain logs an error that the caller will retry, and returns how long to wait first.
// Outages are for the heartbeat to report, once.
func (s *session) complain(doing string, err error, attrs ...any) time.Duration {
	attrs = append(attrs, "error", err)
	if sqlState(err) == stateReadOnly {
		s.db.reset()
	}
	if isOutage(err) {
		s.log.Debug("could not "+doing, attrs...)
		return 250 * time.Millisecond
	}
	s.log.Warn("could not "+doing, attrs...)
	return time.Second
}
