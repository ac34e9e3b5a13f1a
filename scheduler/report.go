package scheduler

import (
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/jackc/pgx/v5/pgtype"
)

const (
	// postponeFor is how long an answer waits when the application has its task locked.
	postponeFor = 50 * time.Millisecond
	// gatherFor is how long a backlog's answers gather into one report.
	gatherFor = 20 * time.Millisecond
)

// answer queues an attempt's answer for the database. The caller holds the lock.
func (r *runner) answer(a *attempt) {
	a.def.action.attempts.Add(-1)
	a.Data, a.Cause = nil, nil
	d := &r.deliveries
	d.answered = append(d.answered, a)
	if !d.reporting && r.reporting.ctx.Err() == nil {
		d.reporting = true
		r.reporting.Go(func() { r.reportAll(r.reporting.ctx) })
	}
}

// reportAll records answers until none is left. Those that come in meanwhile make up the next batch.
func (r *runner) reportAll(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	d := &r.deliveries
	for len(d.answered) > 0 && ctx.Err() == nil {
		count := min(len(d.answered), maxSize)
		batch := d.answered[:count:count]
		d.answered = slices.Clone(d.answered[count:])

		var wait time.Duration
		r.unlocked(func() { batch, wait = r.report(ctx, batch) })
		d.answered = append(d.answered, batch...)
		if r.def != nil && r.def.Ordered {
			r.queues.restart()
		}
		r.wake.send()
		if r.backlog && r.def != nil && !r.def.Ordered {
			wait = max(wait, gatherFor)
		}
		if len(d.answered) < maxSize/4 || len(batch) == count {
			r.unlocked(func() { sleep(ctx, wait) })
		}
	}
	d.reporting = false
}

// report records answers, and returns those still to record, and how long to wait before the next report.
func (r *runner) report(ctx context.Context, attempts []*attempt) (left []*attempt, wait time.Duration) {
	n := len(attempts)
	ids, claims, answers := make([]int64, n), make([]int64, n), make([]string, n)
	// These stay empty, which reads as all null, while no attempt has one.
	var details, results []*string
	var delays []pgtype.Interval
	for i, a := range attempts {
		ids[i], claims[i], answers[i] = a.TaskID, a.claim, string(a.answer)
		if a.result != nil {
			results = append(padded(results, i), a.result)
		}
		if a.answer != AnswerDone {
			details = append(padded(details, i), &a.detail)
			delays = append(padded(delays, i), pgtype.Interval{Microseconds: max(0, a.delay.Microseconds()), Valid: true})
		}
	}

	started := time.Now()
	var postponed []int64
	var counted tally
	err := r.db.chore(ctx, `SELECT * FROM due._report($1, $2, $3, $4, $5, $6, $7, $8)`,
		[]any{r.name, r.id, ids, claims, answers, details, results, delays}, &postponed, &counted)
	if sqlClass(err) == classData {
		// The database's encoding lacks a character.
		for _, a := range attempts {
			if a.detail = ascii(a.detail); a.result != nil {
				*a.result = ascii(*a.result)
			}
		}
	}
	if err != nil {
		return attempts, r.complain("record answers", err, "handler", r.name)
	}
	r.record(counted, 0)
	if len(details) > 0 {
		// Retries have new places in the queue.
		r.poller.nudge.send()
	}
	if len(postponed) > 0 {
		slices.Sort(postponed)
		return slices.DeleteFunc(attempts, func(a *attempt) bool {
			_, found := slices.BinarySearch(postponed, a.TaskID)
			return !found
		}), postponeFor
	}
	return nil, min(4*time.Since(started), maxBreather)
}

func ascii(text string) string {
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return '?'
		}
		return r
	}, text)
}

func padded[T any](values []T, length int) []T {
	return append(values, make([]T, length-len(values))...)
}
