package scheduler

import (
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

const (
	maxPriority = 9
	// rewindEvery limits how often a backlog's scan goes back for tasks behind it. Those are mostly
	// the tasks of a batch that has yet to commit.
	rewindEvery = 100 * time.Millisecond
)

// position is a place in a queue's order. The zero value is nowhere, which sorts last.
type position struct {
	at    time.Time
	id    int64
	known bool
}

// queueStart is before any task.
var queueStart = position{at: time.Time{}.AddDate(0, 0, -1), known: true}

func positionAt(at pgtype.Timestamptz, id int64) position {
	if !at.Valid || at.InfinityModifier == pgtype.Infinity {
		return position{}
	}
	return position{at: at.Time, id: id, known: true}
}

func (p position) before(other position) bool {
	if !p.known || !other.known {
		return p.known
	}
	return p.at.Before(other.at) || p.at.Equal(other.at) && p.id < other.id
}

func earlier(a, b position) position {
	if b.before(a) {
		return b
	}
	return a
}

// queue is what a runner knows of one priority of its handler. Each scan resumes where the last
// ended, since the start of the index may be crowded with finished tasks that vacuum must keep.
type queue struct {
	next position
	// sighted is the earliest task that was reported since the last scan began.
	sighted   position
	rewoundAt time.Time
	// started numbers the scans. What one older than trusted says is out of date.
	started, trusted int
	line             line
}

// scan is the ticket for one batch or claim.
type scan struct {
	priority int
	from     position
	number   int
	// beyondLine says that it left out the front of the queue.
	beyondLine bool
}

// queues is indexed by priority, highest first.
type queues [2*maxPriority + 1]queue

func (qs *queues) of(priority int) *queue {
	return &qs[maxPriority-min(max(priority, -maxPriority), maxPriority)]
}

func (q *queue) head() position { return earlier(q.next, q.sighted) }

// sight notes a task, and says whether it is earlier than any that was known.
func (qs *queues) sight(priority int, at position) bool {
	q := qs.of(priority)
	news := at.before(q.head())
	q.sighted = earlier(q.sighted, at)
	return news
}

// due returns the highest priority that has a task due, or else how long until one has.
func (qs *queues) due(now time.Time) (priority int, wait time.Duration) {
	wait = forever
	for i := range qs {
		if head := qs[i].head(); head.known {
			if !head.at.After(now) {
				return maxPriority - i, 0
			}
			wait = min(wait, head.at.Sub(now))
		}
	}
	return 0, wait
}

func (qs *queues) begin(priority int, now time.Time) scan {
	q := qs.of(priority)
	q.started++
	backlog := q.next.known && !q.next.at.After(now)
	if !q.sighted.before(q.next) {
		q.sighted = position{}
	} else if !backlog || now.Sub(q.rewoundAt).Abs() >= rewindEvery {
		q.next, q.sighted = q.sighted, position{}
		q.rewoundAt, q.trusted = now, q.started
	}
	return q.line.around(scan{priority: priority, from: q.next, number: q.started})
}

// advance moves past what a scan has dealt with.
func (qs *queues) advance(s scan, next position) {
	if q := qs.of(s.priority); s.number >= q.trusted && !s.beyondLine {
		q.next, q.trusted = next, s.number
	}
}

// retreat makes the next scan start no later than at, where a scan left tasks undone.
func (qs *queues) retreat(s scan, at position) {
	q := qs.of(s.priority)
	if s.number >= q.trusted && !s.beyondLine {
		q.next = at
	}
	q.next, q.trusted = earlier(q.next, at), q.started+1
}

// restart makes every queue that is in use start over. When a task of an ordered handler finishes,
// the next of its key comes back, wherever it belongs.
func (qs *queues) restart() {
	for i := range qs {
		if q := &qs[i]; q.started > 0 {
			q.sighted, q.rewoundAt = queueStart, time.Time{}
		}
	}
}
