package scheduler

import (
	"context"
	"time"
)

const (
	// backlogBatches is how many batches work on one backlog. More would mostly step over each
	// other's locked tasks.
	backlogBatches = 2
	// A batch that has run this long no longer keeps the handler's other tasks waiting.
	slowBatch = 50 * time.Millisecond
)

// batchConnections shares the pool among the batches of all handlers, first come first served.
// It leaves connections for polls and claims, and never lets slow tasks take all of its own.
type batchConnections struct{ any, alone chan struct{} }

func newBatchConnections(maxConns int) batchConnections {
	count := max(1, maxConns-3)
	return batchConnections{any: make(chan struct{}, count), alone: make(chan struct{}, max(1, count-1))}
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

// batches is a runner's work inside the database.
type batches struct {
	running   int
	lastStart time.Time
}

// startBatch starts a batch if one is called for, and returns how long until the next may be.
func (r *runner) startBatch(ctx context.Context) time.Duration {
	def := r.def
	if wait := r.untilAnotherBatch(def); wait > 0 {
		return wait
	}
	ran := r.pace.plan(def)
	var acquired bool
	r.unlocked(func() { acquired = r.connections.acquire(ctx, ran.alone) })
	if !acquired {
		return forever
	}
	now := r.clock.now()
	priority, wait := r.queues.due(now)
	if wait > 0 {
		r.connections.release(ran.alone)
		return wait
	}

	s := r.queues.begin(priority, now)
	r.batches.running++
	r.batches.lastStart = time.Now()
	r.working.Go(func() { r.runBatch(def, s, ran) })
	return 0
}

func (r *runner) untilAnotherBatch(def *definition) time.Duration {
	switch running := r.batches.running; {
	case running == 0:
		return 0
	case running == def.Concurrency || def.Ordered || def.RateLimit > 0:
		return forever
	case r.backlog && running < backlogBatches:
		return 0
	default:
		return slowBatch - time.Since(r.batches.lastStart)
	}
}

func (r *runner) runBatch(def *definition, s scan, ran plan) {
	var result progress
	var p pipeline
	p.transaction(ran.timeout, lockTimeout, selectProgress+`due._batch($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`,
		r.name, def.Revision, s.priority, s.from.at, s.from.id, ran.size, ran.careful, ran.alone, ran.crowded, r.traced()).QueryRow(result.scan)
	err := r.db.send(r.working.ctx, &p)
	r.connections.release(ran.alone)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.batches.running--
	if err != nil {
		r.stumbled(def, s, ran, err)
	} else {
		r.progressed(def, s, ran, &result)
	}
	r.wake.send()
}
