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

// batches is a runner's work inside the database.
type batches struct {
	running, alone int
	lastStart      time.Time
}

// startBatch starts a batch if one is called for, and returns how long until the next may be.
func (r *runner) startBatch(ctx context.Context) time.Duration {
	def := r.def
	if wait := r.untilAnotherBatch(def); wait > 0 {
		return wait
	}
	ran := r.pace.plan(def)
	if ran.alone && !r.connections.spareForSlow(r.batches.alone) {
		return slowBatch
	}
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
	if ran.alone {
		r.batches.alone++
	}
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
	case r.backlog && (running < backlogBatches || r.pace.slowAndApart()):
		return 0
	default:
		return slowBatch - time.Since(r.batches.lastStart)
	}
}

func (r *runner) runBatch(def *definition, s scan, ran plan) {
	var result progress
	var p pipeline
	p.transaction(ran.timeout, ran.lockWait, selectProgress+`due._batch($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`,
		r.name, def.Revision, s.priority, s.from.at, s.from.id, ran.size, ran.careful, ran.alone, ran.crowded, r.traced()).QueryRow(result.scan)
	err := r.db.send(r.working.ctx, &p)
	r.connections.release(ran.alone)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.batches.running--
	if ran.alone {
		r.batches.alone--
	}
	if err != nil {
		r.stumbled(def, s, ran, err)
	} else {
		r.progressed(def, s, ran, &result)
	}
	r.wake.send()
}
