package scheduler

import (
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// maxUnreported stops claims while answers cannot be recorded.
const maxUnreported = 4 * maxSize

var claimNumbers atomic.Int64

// claim claims tasks if there is room for them, and returns how long until there may be.
func (r *runner) claim(priority int) time.Duration {
	def, d := r.def, &r.deliveries
	ran, ahead := r.pace.plan(def), d.ahead(def)
	if r.actionProblem != "" {
		// One task finds out whether it is mended.
		ran.size, ahead = 1, 0
		if d.active > 0 {
			return forever
		}
	}
	if len(d.waiting) > ahead/2 || len(d.answered) > maxUnreported {
		return forever
	}
	wanted := r.wantWidth(def)
	if wanted == 0 || wanted-d.active+ahead-len(d.waiting) <= 0 {
		return growEvery
	}

	s, busy := r.queues.begin(priority, r.clock.now()), d.active
	c := claim{runner: r, def: def, number: claimNumbers.Add(1), free: wanted - busy}
	var p pipeline
	p.transaction(ran.timeout, ran.lockWait, selectProgress+`due._claim($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)`,
		r.name, def.Revision, s.priority, s.from.at, s.from.id, ran.size,
		r.id, c.number, wanted, busy, ahead-len(d.waiting), ran.alone, r.traced()).QueryRow(c.progress.scan)
	// Reading holds no lock, so large payloads may take their time. A data expression may hang.
	readTimeout := choreTimeout
	if def.Data != "" {
		readTimeout = ran.timeout
	}
	p.transaction(readTimeout, ran.lockWait, `SELECT * FROM due._deliveries($1, $2, $3, $4)`,
		r.name, r.id, c.number, ran.alone).Query(c.readAttempts)

	def.action.attempts.Add(1)
	defer def.action.attempts.Add(-1)
	var err error
	started := time.Now()
	r.unlocked(func() {
		if err = r.db.send(r.working.ctx, &p); err != nil {
			r.lease.abandon(r.working.ctx, c.number, err, p.timeout)
		}
	})
	if err != nil {
		d.slots = max(d.slots, wanted)
		r.stumbled(def, s, ran, err)
		return 0
	}

	if granted := c.progress.Slots; granted >= 0 {
		d.width, d.slots = granted, max(granted, busy)
		if granted < wanted {
			d.growAt = time.Now().Add(growEvery)
			d.workers = r.workers.resize(d.workers, granted, d.active)
		}
	}
	if def.Data != "" {
		// The reading must fit in batchLimit too.
		c.progress.Took = max(c.progress.Took, time.Since(started)/4)
	}
	r.progressed(def, s, ran, &c.progress)
	r.dispatch(def, c.attempts)
	return 0
}

// claim is one claim on its way back from the database.
type claim struct {
	*runner
	def    *definition
	number int64
	// free is how many of its tasks can start at once.
	free     int
	progress progress
	attempts []*attempt
}

func (c *claim) readAttempts(rows pgx.Rows) error {
	bytesAhead := 0
	var born time.Time
	var startBy pgtype.Timestamptz
	var traceparent, answer, detail pgtype.Text
	for rows.Next() {
		a := &attempt{def: c.def, claim: c.number}
		err := rows.Scan(&a.TaskID, &a.Key, &a.Attempt, &a.runAt, &a.Timestamp, &born, &startBy,
			&traceparent, (*[]byte)(&a.Cause), (*[]byte)(&a.Data), &answer, &detail)
		if err != nil {
			return err
		}
		a.Handler, a.ID, a.Traceparent = c.name, c.deliveryID(a.TaskID, born), traceparent.String
		a.Attempt++
		a.startBy, a.answer, a.detail = positionAt(startBy, 0), Answer(answer.String), detail.String

		if len(c.attempts) >= c.free {
			if bytesAhead += len(a.Data); bytesAhead > 2*maxWaitingBytes {
				a.Data, a.answer = nil, answerAgain
			}
		}
		c.attempts = append(c.attempts, a)
	}
	return rows.Err()
}

// deliveryID has the task's time of birth in it, because ids start over from a restored dump.
func (s *session) deliveryID(task int64, born time.Time) string {
	id := append(append(make([]byte, 0, 64), "msg_"...), s.installation...)
	id = strconv.AppendInt(append(id, '_'), born.UnixMicro(), 36)
	return string(strconv.AppendInt(append(id, '_'), task, 10))
}
