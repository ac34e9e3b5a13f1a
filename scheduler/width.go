package scheduler

import (
	"cmp"
	"math"
	"time"
)

const (
	// lookAhead is how much work a quick handler keeps claimed, so that no worker waits for the database.
	lookAhead = 40 * time.Millisecond
	// shelfLife is how long a claimed task may wait for a worker. Past it, its status check is stale.
	shelfLife = 250 * time.Millisecond
	// maxWaitingBytes bounds the data that a handler has claimed ahead.
	maxWaitingBytes = 16 << 20
	firstWidth      = 4
	trimEvery       = time.Second
	// growEvery is how often a handler asks again for workers or slots that it was refused.
	growEvery = 100 * time.Millisecond
)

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
