package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

// A trial is one run of one series. Like a test, it stops at its first error, by ending the
// goroutine that met it. Only one goroutine may open, start or record anything.
type trial struct {
	lab    *lab
	system *system
	// ctx ends when a worker dies or takes too long, with that as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// database and db are set by open.
	database string
	db       *pgxpool.Pool
	figures  map[string]float64
	cleanups
}

var errPrepared = errors.New("only the fixture was wanted")

func (l *lab) try(ctx context.Context, e series) (map[string]float64, error) {
	t := &trial{lab: l, system: e.system, figures: map[string]float64{}}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		e.measure(t)
	}()
	<-stopped
	err := context.Cause(t.ctx)
	t.cancel(nil)
	t.close()
	if errors.Is(err, errPrepared) {
		err = nil
	}
	return t.figures, err
}

// branch returns a trial for another database and goroutine, which fails and ends with this one.
func (t *trial) branch() *trial {
	b := &trial{lab: t.lab, system: t.system, ctx: t.ctx, cancel: t.cancel, figures: map[string]float64{}}
	t.later(b.close)
	return b
}

func (t *trial) check(err error) {
	if err != nil {
		t.cancel(err)
		runtime.Goexit()
	}
}

// expect fails the trial unless the work was really done.
func (t *trial) expect(what string, got, want int) {
	if got != want {
		t.check(fmt.Errorf("%s: got %d, want %d", what, got, want))
	}
}

func (t *trial) record(m metric, value float64) { t.figures[m.name] = value }

func (t *trial) recordRate(m metric, count int, took time.Duration) {
	t.record(m, float64(count)/took.Seconds())
}

func (t *trial) exec(sql string, args ...any) {
	_, err := t.db.Exec(t.ctx, sql, args...)
	t.check(err)
}

func (t *trial) count(sql string, args ...any) (n int) {
	t.check(t.db.QueryRow(t.ctx, sql, args...).Scan(&n))
	return n
}

// scaled applies -scale to a count of rows.
func (t *trial) scaled(n int) int { return max(int(float64(n)*t.lab.scale), min(n, 100)) }

// scaledTime applies -scale to the length of a measurement.
func (t *trial) scaledTime(d time.Duration) time.Duration {
	return max(time.Duration(float64(d)*t.lab.scale), 300*time.Millisecond)
}

func (t *trial) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.ctx.Done():
		t.check(t.ctx.Err())
	}
}

func (t *trial) waitFor(done func() bool) {
	for !done() {
		t.sleep(20 * time.Millisecond)
	}
}

func timed(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

// begin opens a transaction that is rolled back with the trial, unless it has ended.
func (t *trial) begin(level pgx.TxIsoLevel) pgx.Tx {
	tx, err := t.db.BeginTx(t.ctx, pgx.TxOptions{IsoLevel: level})
	t.check(err)
	t.later(func() { _ = tx.Rollback(t.ctx) })
	return tx
}

// inParallel records the rate of doing the numbers from 1 to count on some goroutines. do is told
// which of them, from 0, it is on.
func (t *trial) inParallel(m metric, count, goroutines int, do func(goroutine, n int) error) {
	var next atomic.Int64
	var group errgroup.Group
	t.recordRate(m, count, timed(func() {
		for goroutine := range goroutines {
			group.Go(func() error {
				for n := int(next.Add(1)); n <= count; n = int(next.Add(1)) {
					if err := do(goroutine, n); err != nil {
						return fmt.Errorf("number %d: %w", n, err)
					}
				}
				return nil
			})
		}
		t.check(group.Wait())
	}))
}
