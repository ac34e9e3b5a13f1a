package scheduler

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

const (
	briskPoll    = time.Millisecond
	idlePoll     = 50 * time.Millisecond
	sweepEvery   = 250 * time.Millisecond
	sweepHorizon = 5 * time.Second
	// quickSweep is the longest sweep that is worth waiting for.
	quickSweep = 100 * time.Millisecond
	// A look for arrivals reaches this many ids behind the last one seen, since transactions
	// commit out of order, and covers no more than arrivalsWindow.
	arrivalsOverlap = 64
	arrivalsWindow  = 1000
)

// poller tells runners of tasks that their own batches have not shown them. It polls, because
// NOTIFY would tax every insert, and does not pass a transaction pooler.
type poller struct {
	*session
	// nudge asks for a sweep as soon as its share of time allows.
	nudge signal

	seenID    int64
	lastNews  time.Time
	lastSweep atomic.Pointer[sweep]
}

type sweep struct {
	started time.Time
	// cost is the shorter of the last two times, so that one hiccup does not count.
	took, cost time.Duration
}

type head struct {
	Handler  *string
	Priority *int
	RunAt    pgtype.Timestamptz
	ID       int64
}

func (h head) position() position { return positionAt(h.RunAt, h.ID) }

func (p *poller) read(ctx context.Context, timeout time.Duration, sql string, args ...any) (heads []head, err error) {
	err = p.db.use(ctx, timeout, func(ctx context.Context, conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, sql, args...)
		heads, err = pgx.CollectRows(rows, pgx.RowToStructByPos[head])
		return err
	})
	return heads, err
}

// lookForArrivals finds new tasks. It looks often while tasks arrive that are due at once,
// and slows down as they stop.
func (p *poller) lookForArrivals(ctx context.Context) time.Duration {
	started := time.Now()
	heads, err := p.read(ctx, networkGrace, `SELECT * FROM due._arrivals($1, $2, $3)`,
		p.seenID-arrivalsOverlap, arrivalsWindow, sweepHorizon/2)
	if err != nil {
		return p.complain("look for new tasks", err)
	}
	heads, last := heads[:len(heads)-1], heads[len(heads)-1]
	p.clock.set(last.RunAt.Time)

	// An unknown task at the far edge is likely the tail of a large insert, whose head must go first.
	swept, edge := p.lastSweep.Load(), max(p.seenID-arrivalsOverlap, last.ID-arrivalsWindow)+arrivalsOverlap/4
	for _, h := range heads {
		if runner, _ := p.roster.find(*h.Handler); runner != nil && h.ID <= edge && swept.cost < quickSweep {
			runner.awaitSweepIfNews(*h.Priority, h.position())
		}
	}
	for _, h := range heads {
		runner, _ := p.roster.find(*h.Handler)
		if runner != nil && runner.sight(*h.Priority, h.position(), swept.started) && last.ID != p.seenID {
			p.lastNews = started
		}
	}
	p.seenID = last.ID
	// Timers round up to a millisecond, which would double the shortest waits.
	return min(idlePoll, max(briskPoll, time.Since(p.lastNews)/16, time.Since(started))).Truncate(time.Millisecond)
}

// sweep finds the rest: tasks that were moved, committed late, or left by another daemon.
// It takes at most a tenth of the time.
func (p *poller) sweep(ctx context.Context) time.Duration {
	last := p.lastSweep.Load()
	if wait := time.Until(last.started.Add(10 * last.cost)); wait > 0 {
		return wait
	}
	started := time.Now()
	// A later sweep is in time for the rest.
	heads, err := p.read(ctx, 10*choreTimeout,
		`SELECT * FROM due._heads() WHERE run_at < now() + $1::interval ORDER BY priority DESC`, sweepHorizon+30*last.took)
	if err != nil {
		return p.complain("look for due tasks", err)
	}
	took := time.Since(started)

	for _, h := range heads {
		runner, unknown := p.roster.find(*h.Handler)
		if unknown {
			// The function does nothing if the handler is merely new.
			if err := p.db.chore(ctx, `SELECT due._bury_orphans($1)`, []any{h.Handler}); err != nil {
				p.complain("finish tasks whose handler is gone", err)
			}
		} else if runner != nil {
			runner.sight(*h.Priority, h.position(), started)
		}
	}
	cost := min(took, last.took)
	p.lastSweep.Store(&sweep{started: started, took: took, cost: cost})
	return max(sweepEvery, min(100*cost, time.Second))
}
