package scheduler

import "context"

// batchConnections shares the pool among the batches of all handlers, first come first served.
// It leaves connections for polls and claims, and never lets slow tasks take all of its own.
type batchConnections struct{ any, alone chan struct{} }

func newBatchConnections(maxConns int) batchConnections {
	count := max(1, maxConns-3)
	return batchConnections{any: make(chan struct{}, count), alone: make(chan struct{}, max(1, count-1))}
}

// spareForSlow is true if a handler with so many slow tasks running may start another.
// It must leave as many connections as it has, so that hanging calls cannot take them all.
func (c batchConnections) spareForSlow(running int) bool {
	return running == 0 || running < cap(c.alone)-len(c.alone)
}

func (c batchConnections) acquire(ctx context.Context, alone bool) bool {
	if alone && !put(ctx, c.alone) {
		return false
	}
	// Nothing is given back on failure: ctx has ended, so nobody is waiting.
	return put(ctx, c.any)
}

func put(ctx context.Context, semaphore chan struct{}) bool {
	select {
	case semaphore <- struct{}{}:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

func (c batchConnections) release(alone bool) {
	<-c.any
	if alone {
		<-c.alone
	}
}
