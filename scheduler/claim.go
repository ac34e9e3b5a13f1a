package scheduler

import (
	"cmp"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

const (
	// lookAhead is how much work a quick handler keeps claimed, so that no worker waits for the database.
	lookAhead = 40 * time.Millisecond
	// shelfLife is how long a claimed task may wait for a worker. Past it, its status check is stale.
	shelfLife = 250 * time.Millisecond
	// maxWaitingBytes bounds the data that a handler has claimed ahead.
	maxWaitingBytes = 16 << 20
	// maxUnreported stops claims while answers cannot be recorded.
	maxUnreported = 4 * maxSize
	firstWidth    = 4
	trimEvery     = time.Second
	// growEvery is how often a handler asks again for workers or slots that it was refused.
	growEvery = 100 * time.Millisecond
)

var claimNumbers atomic.Int64

// deliveries is a runner's work outside the database.
type deliveries struct {
	// width is how many deliveries may be in flight. It is backed by as many workers of the
	// daemon and slots of the handler's concurrency, which are given back only when unused.
	width, workers, slots int
	// active is how many are in flight; peak, the most since the last trim.
	active, peak int
	trimAt       time.Time
	growAt       time.Time

	waiting []*attempt
	// typical and typicalBytes are moving averages of a delivery's time and size.
	typical      time.Duration
	typicalBytes int

	answered  []*attempt
	reporting bool
}

// ahead is how many tasks to hold beyond those in flight.
func (d *deliveries) ahead(def *definition) int {
	if d.typical == 0 || def.RateLimit > 0 {
		return 0
	}
	return min(d.width*int(lookAhead/d.typical), 2*maxSize, maxWaitingBytes/(d.typicalBytes+1))
}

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

// wantWidth takes this handler's share of the daemon's workers, and returns how many it may use.
func (r *runner) wantWidth(def *definition) int {
	d := &r.deliveries
	wanted := d.width
	if (d.active >= d.width || r.backlog) && time.Now().After(d.growAt) {
		wanted = max(firstWidth, 8*d.width)
	}
	wanted = min(wanted, cmp.Or(def.Concurrency, math.MaxInt))
	share := r.workers.share(d.workers)
	if share < wanted {
		wanted, d.growAt = share, time.Now().Add(growEvery)
	}
	d.workers = r.workers.resize(d.workers, wanted, d.active)
	wanted = min(wanted, d.workers)
	d.width = min(d.width, wanted)
	return wanted
}

// tidyDeliveries gives back tasks that have waited too long, and workers and slots that have
// gone unused. It returns how long until it should be called again.
func (r *runner) tidyDeliveries() time.Duration {
	d := &r.deliveries
	if len(d.waiting) > 0 && time.Since(d.waiting[0].claimedAt) > shelfLife {
		d.typical = 0
		r.returnWaiting()
	}
	if d.workers == 0 && d.slots == 0 {
		d.trimAt = time.Now().Add(trimEvery)
		return forever
	}
	if time.Now().After(d.trimAt) {
		used, busy := min(d.peak, d.width), d.active
		d.width, d.peak, d.trimAt = used, busy, time.Now().Add(trimEvery)
		d.workers = r.workers.resize(d.workers, used, busy)
		if max(used, busy) < d.slots {
			var err error
			r.unlocked(func() {
				err = r.db.chore(r.claiming.ctx, `SELECT due._hold_slots($1, $2, $3, $4)`, []any{r.name, r.id, used, busy}, &used)
			})
			if err == nil {
				d.width, d.slots = used, max(used, busy)
			}
		}
	}
	return min(shelfLife, time.Until(d.trimAt))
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
