package scheduler

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

const (
	briskPoll  = time.Millisecond
	idlePoll   = 50 * time.Millisecond
	sweepEvery = 250 * time.Millisecond
)

// poller tells runners of tasks that their own batches have not shown them. It polls, because
// NOTIFY would tax every insert, and does not pass a transaction pooler.
type poller struct {
	*session
	// nudge asks for a sweep as soon as its share of time allows.
	nudge signal

	seenID    int64
	lastNews  time.Time
	nextSweep time.Time
}

type head struct {
	Handler  *string
	Priority *int
	RunAt    pgtype.Timestamptz
	ID       int64
}

func (p *poller) read(ctx context.Context, timeout time.Duration, sql string, args ...any) ([]head, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	rows, _ := p.db.work.Query(ctx, sql, args...)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[head])
}

// lookForArrivals finds new tasks. It looks often while tasks arrive that are due at once,
// and slows down as they stop.
func (p *poller) lookForArrivals(ctx context.Context) time.Duration {
	started := time.Now()
	heads, err := p.read(ctx, networkGrace, `SELECT * FROM due._arrivals($1)`, p.seenID)
	if err != nil {
		return p.complain("look for new tasks", err)
	}
	// The last row has the database's time, and the newest id.
	heads, last := heads[:len(heads)-1], heads[len(heads)-1]
	p.clock.set(last.RunAt.Time)
	for _, h := range heads {
		runner, _ := p.roster.find(*h.Handler)
		if runner != nil && runner.sight(*h.Priority, positionAt(h.RunAt, h.ID)) && last.ID != p.seenID {
			p.lastNews = started
		}
	}
	p.seenID = last.ID
	return min(idlePoll, max(briskPoll, time.Since(p.lastNews)/16, 2*time.Since(started)))
}

// sweep finds the rest: tasks that were moved, committed late, or left by another daemon.
func (p *poller) sweep(ctx context.Context) time.Duration {
	if wait := time.Until(p.nextSweep); wait > 0 {
		return wait
	}
	started := time.Now()
	heads, err := p.read(ctx, 10*choreTimeout, `SELECT * FROM due._heads()`)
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
			runner.sight(*h.Priority, positionAt(h.RunAt, h.ID))
		}
	}
	// It takes at most a tenth of the time when nudged, and a fortieth otherwise.
	p.nextSweep = time.Now().Add(10 * took)
	return max(sweepEvery, min(40*took, max(10*took, 2*time.Second)))
}
