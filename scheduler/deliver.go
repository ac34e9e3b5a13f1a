package scheduler

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"
)

const (
	maxDetailBytes = 1000
	maxResultBytes = 4096
	// problemRest is the time between tries of a handler whose action has reported a problem.
	problemRest = 3 * time.Second
)

// attempt is a claimed task, and then its answer.
type attempt struct {
	Delivery
	def       *definition
	claim     int64
	claimedAt time.Time
	runAt     time.Time
	startBy   position

	took   time.Duration
	answer Answer
	detail string
	result *string
	delay  time.Duration
}

// dispatch queues claimed tasks, and starts workers for them. The caller holds the lock.
func (r *runner) dispatch(def *definition, attempts []*attempt) {
	d := &r.deliveries
	def.action.attempts.Add(int64(len(attempts)))
	now := time.Now()
	for _, a := range attempts {
		a.claimedAt = now
		d.typicalBytes += (len(a.Data) - d.typicalBytes) / 4
		if a.answer == "" {
			d.waiting = append(d.waiting, a)
		} else {
			r.answer(a)
		}
	}
	for len(d.waiting) > 0 && d.active < d.width && r.claiming.ctx.Err() == nil {
		first := d.takeWaiting()
		d.active++
		r.working.Go(func() {
			for a := first; a != nil; a = r.exchange(a) {
				r.deliver(a)
			}
		})
	}
	d.peak = max(d.peak, d.active)
}

func (d *deliveries) takeWaiting() *attempt {
	first := d.waiting[0]
	d.waiting[0], d.waiting = nil, d.waiting[1:]
	return first
}

// returnWaiting gives back claimed tasks that have not started. The caller holds the lock.
func (r *runner) returnWaiting() {
	for len(r.deliveries.waiting) > 0 {
		a := r.deliveries.takeWaiting()
		a.answer = answerAgain
		r.answer(a)
	}
}

// exchange takes a worker's finished attempt, and gives it the next, or nil to end it.
func (r *runner) exchange(finished *attempt) (next *attempt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	d := &r.deliveries
	if d.typical == 0 {
		d.typical = finished.took
	} else if finished.took > 0 {
		d.typical += (finished.took - d.typical) / 16
	}
	r.noteProblem(finished)
	r.answer(finished)

	if len(d.waiting) > 0 && d.active <= d.width {
		next = d.takeWaiting()
	} else {
		d.active--
	}
	if len(d.waiting) <= d.ahead(finished.def)/2 {
		r.wake.send()
	}
	return next
}

func (r *runner) noteProblem(a *attempt) {
	switch {
	case a.answer == AnswerProblem:
		if a.answer = answerAgain; a.def == r.def {
			r.setProblem(&r.actionProblem, a.detail)
			r.rest(a.def, problemRest)
			r.returnWaiting()
		}
	case a.answer != answerAgain:
		r.setProblem(&r.actionProblem, "")
	}
}

// deliver makes one attempt, and leaves its answer in a.
func (r *runner) deliver(a *attempt) {
	started, now := time.Now(), r.clock.now()
	// A daemon that was frozen finds its claims stale here.
	if started.Sub(a.claimedAt) > 2*shelfLife || r.lease.mayHaveLapsed(started) || a.startBy.known && now.After(a.startBy.at) {
		a.answer = answerAgain
		return
	}

	ctx, cancel := context.WithTimeout(r.working.ctx, a.def.Timeout)
	defer cancel()
	result, err := r.callAction(ctx, a)
	a.took = max(time.Since(started), 1)
	r.config.Observer.Ran(r.name, 1, now.Sub(a.runAt), a.took)

	a.answer, a.delay = AnswerOf(err)
	if len(result) > 0 {
		a.result = new(asJSON(result))
	}
	switch {
	case err == nil:
	case a.answer == AnswerFailed && r.working.ctx.Err() != nil:
		a.answer = answerAgain
	case a.answer == AnswerFailed && errors.Is(ctx.Err(), context.DeadlineExceeded):
		a.detail = storable(fmt.Sprintf("timed out after %s: %s", a.def.Timeout, err), maxDetailBytes)
	default:
		a.detail = storable(err.Error(), maxDetailBytes)
	}
}

func (r *runner) callAction(ctx context.Context, a *attempt) (result []byte, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v", value)
			r.log.Error("action panicked", "handler", r.name, "task_id", a.TaskID, "stack", string(debug.Stack()))
		}
	}()
	// A copy, so that what the action does to it cannot reach the report, and the data can be
	// freed as soon as the action is done with it.
	delivery := new(a.Delivery)
	a.Data, a.Cause = nil, nil
	return a.def.action.Deliver(ctx, delivery)
}

// asJSON keeps the start of a result: as it is if it parses, else as a string. The database could
// tell too, but only by raising an error for each.
func asJSON(result []byte) string {
	text := storable(string(result[:min(len(result), maxResultBytes)]), maxResultBytes)
	if json.Valid([]byte(text)) {
		return text
	}
	quoted, _ := json.Marshal(text) //nolint:errchkjson // every string has an encoding
	return string(quoted)
}

// storable cuts text short, and replaces what Postgres would refuse: NUL and broken UTF-8.
func storable(text string, maxBytes int) string {
	text = strings.Clone(text[:min(len(text), maxBytes)])
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\uFFFD"), "\uFFFD")
}
