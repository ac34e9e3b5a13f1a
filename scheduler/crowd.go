package scheduler

import (
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

const (
	// A pick has met a crowd if it held back this many tasks, and they were nearly all that it found.
	leastCrowd = 50
	// While other work waits, a crowd rests for so many times as long as its last batch took.
	crowdRest = 9
	// Other work counts as waiting for this long after a batch that left a backlog.
	backlogLasts = 100 * time.Millisecond
)

// crowd is a long stretch of an ordered handler's queue in which tasks wait for their turn.
// Taking each out of the queue is a write, so batches go on beyond it, and come back to it now and then.
type crowd struct {
	end      position
	returnAt time.Time
	// searching keeps the batches that end meanwhile from each looking for the end too.
	searching bool
}

// around moves a scan past the crowd, unless it is the crowd's turn.
func (c *crowd) around(s scan) scan {
	if c.end.known && time.Now().Before(c.returnAt) {
		s.from, s.beyondCrowd = c.end, true
	}
	return s
}

// watchForCrowd takes in the result of an ordered handler's batch or claim. The caller holds the lock.
func (r *runner) watchForCrowd(def *definition, s scan, result *progress) {
	c := &r.queues.of(s.priority).crowd
	switch met := result.metCrowd(); {
	case c.searching:
	case met && (s.beyondCrowd || !c.end.known):
		c.searching = true
		c.end = r.findEndOfCrowd(s.priority, positionAt(result.NextAt, result.NextID))
		c.searching = false
		fallthrough
	case met:
		c.returnAt = time.Now().Add(crowdRest * result.Took)
	case !s.beyondCrowd:
		*c = crowd{}
	case result.Picked > 0:
	case time.Since(*r.backlogAt.Load()) < backlogLasts:
		r.rest(def, maxBreather)
	default:
		c.returnAt = time.Time{}
	}
}

func (p *progress) metCrowd() bool { return p.Held >= leastCrowd && p.Held >= p.Picked*9/10 }

// findEndOfCrowd returns nowhere if it fails, and the crowd is then simply worked through.
func (r *runner) findEndOfCrowd(priority int, from position) position {
	if !from.known {
		return position{}
	}
	var at pgtype.Timestamptz
	var id int64
	r.unlocked(func() {
		err := r.db.chore(r.claiming.ctx, `SELECT * FROM due._end_of_crowd($1, $2, $3, $4)`, []any{r.name, priority, from.at, from.id}, &at, &id)
		if err != nil {
			r.complain("look past a key's tasks", err, "handler", r.name)
		}
	})
	return positionAt(at, id)
}
