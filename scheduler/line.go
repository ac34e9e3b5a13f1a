package scheduler

import (
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

const (
	// A pick has met a long line if it held back this many tasks, and they were nearly all that it found.
	leastLine = 50
	// While other work waits, a line rests for so many times as long as its last batch took.
	lineRest = 9
	// Other work counts as waiting for this long after a batch that left a backlog.
	backlogLasts = 100 * time.Millisecond
)

// line is a long stretch of an ordered handler's queue in which tasks wait for their turn.
// Taking each out of the queue is a write, so batches go on beyond it, and come back to it now and then.
type line struct {
	end      position
	returnAt time.Time
	// searching keeps the batches that end meanwhile from each looking for the end too.
	searching bool
}

// around moves a scan past the line, unless it is the line's turn.
func (l *line) around(s scan) scan {
	if l.end.known && time.Now().Before(l.returnAt) {
		s.from, s.beyondLine = l.end, true
	}
	return s
}

// watchForLine takes in the result of an ordered handler's batch or claim. The caller holds the lock.
func (r *runner) watchForLine(def *definition, s scan, result *progress) {
	l := &r.queues.of(s.priority).line
	switch met := result.metLine(); {
	case l.searching:
	case met && (s.beyondLine || !l.end.known):
		l.searching = true
		l.end = r.findEndOfLine(s.priority, positionAt(result.NextAt, result.NextID))
		l.searching = false
		fallthrough
	case met:
		l.returnAt = time.Now().Add(lineRest * result.Took)
	case !s.beyondLine:
		*l = line{}
	case result.Picked > 0:
	case time.Since(*r.backlogAt.Load()) < backlogLasts:
		r.rest(def, maxBreather)
	default:
		l.returnAt = time.Time{}
	}
}

func (p *progress) metLine() bool { return p.Held >= leastLine && p.Held >= p.Picked*9/10 }

// findEndOfLine returns nowhere if it fails, and the line is then simply worked through.
func (r *runner) findEndOfLine(priority int, from position) position {
	if !from.known {
		return position{}
	}
	var at pgtype.Timestamptz
	var id int64
	r.unlocked(func() {
		err := r.db.chore(r.claiming.ctx, `SELECT * FROM due._end_of_line($1, $2, $3, $4)`, []any{r.name, priority, from.at, from.id}, &at, &id)
		if err != nil {
			r.complain("look past a key's tasks", err, "handler", r.name)
		}
	})
	return positionAt(at, id)
}
