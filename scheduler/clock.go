package scheduler

import (
	"context"
	"sync/atomic"
	"time"
)

// forever is a wait that only a signal ends.
const forever = 24 * time.Hour

// clock tells the database's time: its last reading, plus what the monotonic clock has counted
// since. This machine's own time of day plays no part.
type clock struct{ last atomic.Pointer[reading] }

type reading struct{ database, local time.Time }

func (c *clock) set(database time.Time) { c.last.Store(&reading{database, time.Now()}) }

func (c *clock) now() time.Time {
	last := c.last.Load()
	return last.database.Add(time.Since(last.local))
}

// signal wakes a loop. Several signals before it wakes count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// loop calls step, then waits for as long as step says or until woken, until ctx ends.
// wake may be nil.
func loop(ctx context.Context, wake signal, step func(context.Context) time.Duration) {
	timer := time.NewTimer(forever)
	defer timer.Stop()
	for ctx.Err() == nil {
		wait := step(ctx)
		if wait <= 0 {
			continue
		}
		timer.Reset(wait)
		select {
		case <-ctx.Done():
		case <-wake:
		case <-timer.C:
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
