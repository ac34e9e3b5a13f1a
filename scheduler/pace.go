package scheduler

import "time"

const (
	// batchTarget is how long a batch should hold its locks: checkout may be waiting for one.
	batchTarget = 20 * time.Millisecond
	// batchLimit stops a batch that has gone far past that. Nobody is charged.
	batchLimit = 200 * time.Millisecond
	// A row that checkouts queue for is never free within lockTimeout. Now and then a batch waits longer.
	patientWait  = 100 * time.Millisecond
	patientEvery = 500 * time.Millisecond
	patientSize  = 64
	// A call may take any time, so a handler with one starts with a smaller batch.
	firstSize  = 512
	firstCalls = 64
	maxSize    = 5000
	// slowTask is well above what a batch of one quick task takes.
	slowTask = 4 * time.Millisecond
	// After its batches have met on a lock, a handler's calls take turns for this long.
	crowdedFor = 5 * time.Second
)

// pace decides how the next batch or claim of a handler is run, from how the last ones went.
type pace struct {
	size, largest int
	perTask       time.Duration
	// alone runs one task, with the handler's whole timeout.
	alone bool
	// A batch that timed out has a slow task among the next so many. Batches stay small until past them.
	doubtful, doubtfulSize int
	// careful is how many more tasks to run in the way that survives a failing one.
	careful                 int
	lockErrors              int
	crowdedUntil, patientAt time.Time
}

// plan is how one batch or claim is run.
type plan struct {
	size                    int
	alone, careful, crowded bool
	timeout, lockWait       time.Duration
}

func (p *pace) plan(def *definition) plan {
	now, timeout := time.Now(), max(def.Timeout, batchLimit/4)
	if p.alone {
		return plan{size: 1, alone: true, careful: true, timeout: timeout, lockWait: lockTimeout}
	}
	if p.size == 0 {
		if p.size = min(firstSize, p.largest); def.Call != "" {
			p.size = firstCalls
		}
	}
	next := plan{
		size: p.size, careful: p.careful > 0, crowded: now.Before(p.crowdedUntil),
		timeout: min(batchLimit, timeout), lockWait: lockTimeout,
	}
	if def.Inside && next.careful && next.crowded && now.After(p.patientAt) {
		next.size, next.timeout, next.lockWait = max(next.size, patientSize), batchLimit, patientWait
		p.patientAt = now.Add(patientEvery)
	}
	return next
}

// slowAndApart is true if the calls are slow and want no common row, so that more batches get more done.
func (p *pace) slowAndApart() bool {
	return p.perTask > slowTask && time.Now().After(p.crowdedUntil)
}

func (p *pace) succeeded(ran plan, result *progress) {
	p.lockErrors = 0
	if result.Picked == 0 {
		return
	}
	if ran.alone {
		p.alone = result.Took > batchLimit/2
	}
	p.careful = max(0, p.careful-result.Picked)
	if ran.careful && result.Tally.has(AnswerFailed, AnswerDead, AnswerLater, answerAgain, answerFallback) {
		p.careful = max(p.careful, result.Picked)
	}
	if ran.careful && result.Tally.has(answerAgain) {
		p.crowdedUntil = time.Now().Add(crowdedFor)
	}

	target := batchTarget
	if ran.careful && result.Tally.has(AnswerFailed, AnswerDead, AnswerLater, answerFallback) {
		// Its calls ran twice, and let go of their rows in between.
		target *= 2
	}
	p.perTask = max(result.Took/time.Duration(result.Picked), 1)
	fits := int(target / p.perTask)
	switch {
	case ran.lockWait == patientWait:
	case result.Halt == haltCutShort:
		p.size = min(fits, result.Picked+result.Picked/4+1)
	case result.Took > target:
		p.size = fits
	case result.Picked == ran.size:
		p.size = min(fits, 8*ran.size)
	}
	if p.doubtful -= result.Picked; p.doubtful > 0 {
		p.size = min(p.size, p.doubtfulSize)
	}
	p.size = min(max(p.size, 1), p.largest)
}

// failed reacts to an error that undid a whole batch, and says whether another way is left to try.
func (p *pace) failed(ran plan, state string) bool {
	switch state {
	case stateTimeout:
		// Connections for slow tasks may all be taken, so a task must prove slow by itself first.
		p.size, p.alone = 1, ran.size == 1
		p.doubtful, p.doubtfulSize = ran.size, ran.size/8
		return !ran.alone
	case stateLockTimeout, stateDeadlock:
		p.crowdedUntil = time.Now().Add(crowdedFor)
		// Most locks are gone by the second try.
		if p.lockErrors++; p.lockErrors < 3 {
			return true
		}
	}
	p.careful = max(p.careful, ran.size)
	return !ran.careful
}
