package scheduler

import (
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// Why a batch or a claim did less than it was asked to.
const (
	haltBusy      = "busy"
	haltChanged   = "changed"
	haltNoSlot    = "no slot"
	haltRateLimit = "rate limit"
	haltEnough    = "enough hands"
	haltCutShort  = "cut short"
)

// maxBreather bounds the pause that lets a trickle of tasks gather into one batch.
const maxBreather = 8 * time.Millisecond

// progress is due._progress.
type progress struct {
	Picked int
	Held   int
	NextAt pgtype.Timestamptz
	NextID int64
	Halt   string
	Rest   time.Duration
	Took   time.Duration
	Slots  int
	Tally  tally
}

const selectProgress = `
	SELECT picked, coalesce(held, 0), next_at, coalesce(next_id, 0), coalesce(halt, ''), coalesce(rest, '0'), coalesce(took, '0'),
	       coalesce(slots, -1), coalesce(tally, '{}') FROM `

func (p *progress) scan(row pgx.Row) error {
	return row.Scan(&p.Picked, &p.Held, &p.NextAt, &p.NextID, &p.Halt, &p.Rest, &p.Took, &p.Slots, &p.Tally)
}

// progressed takes in the result of a batch or a claim. The caller holds the lock.
func (r *runner) progressed(def *definition, s scan, ran plan, result *progress) {
	r.record(result.Tally, result.Took)
	next := positionAt(result.NextAt, result.NextID)
	switch result.Halt {
	case "":
		r.queues.advance(s, next)
	case haltCutShort:
		r.queues.retreat(s, next)
	case haltChanged:
		r.roster.wake.send()
		r.rest(def, 20*time.Millisecond)
	case haltBusy, haltNoSlot:
		r.rest(def, 10*time.Millisecond)
	case haltRateLimit:
		r.rest(def, result.Rest)
	case haltEnough:
		// A batch of this daemon's that is still running is one of those hands, and goes on.
		if r.batches.running == 0 {
			r.rest(def, result.Rest)
		}
	}
	r.pace.succeeded(ran, result)
	r.backlog = result.Picked > 0 && next.known && !next.at.After(r.clock.now().Add(-maxBreather))
	if !r.backlog && result.Picked > 1 {
		r.rest(def, min(4*result.Took, maxBreather))
	}
	if def.Ordered && result.Picked > 0 {
		r.queues.restart()
	}
	if r.backlog && !result.metLine() {
		r.backlogAt.Store(new(time.Now()))
	}
	if def.Ordered && result.Halt == "" {
		r.watchForLine(def, s, result)
	}
}

// stumbled takes in an error that undid a batch or a claim. The caller holds the lock.
func (r *runner) stumbled(def *definition, s scan, ran plan, err error) {
	r.backlog = false
	r.queues.retreat(s, s.from)
	state := sqlState(err)
	switch {
	case isOutage(err):
	case r.pace.failed(ran, state):
		return
	case state == stateLockTimeout || state == stateDeadlock:
		// A migration has the table.
		r.rest(def, 100*time.Millisecond)
		return
	case state == stateTimeout:
		// The scan itself took too long. The next sweep will say where the first live task is.
		r.queues.of(s.priority).next = position{}
	default:
		r.suspect = true
		r.roster.wake.send()
	}
	r.rest(def, r.complain("run tasks", err, "handler", r.name))
}

// rest keeps new work from starting for a while, unless the reason went with an old definition.
func (r *runner) rest(def *definition, d time.Duration) {
	if until := time.Now().Add(d); def == r.def && until.After(r.restUntil) {
		r.restUntil = until
	}
}
