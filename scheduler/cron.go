package scheduler

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/cron"
)

const (
	schedulesPerPass = 200
	ticksPerPlan     = 50
	// outageAfter is how long a daemon may be out of touch with the database before ticks count as missed.
	outageAfter = 5 * time.Second
	// missedAfter is how late a tick may be for any other reason, such as a lock on its row.
	missedAfter = time.Minute
	// skipGrace keeps a daemon that has just started from skipping a tick that another is about to fire.
	skipGrace = time.Second
)

// ticker turns the ticks of due.schedules into tasks. It does not poll: the roster's regular
// statement tells it when a schedule needs it.
type ticker struct {
	*session
	wake signal
	// draining leaves the firing to [Scheduler.Drain].
	draining bool

	zones      map[string]*time.Location
	drainUntil time.Time
	lastBehind time.Time

	mu sync.Mutex
	// The database has answered this daemon without a long break from awakeSince to lastContact.
	awakeSince, lastContact time.Time
}

// notice takes the roster's news of the earliest time at which a schedule needs a daemon, if any does.
func (t *ticker) notice(wakeAt *time.Time) {
	now := t.clock.now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.lastContact) > outageAfter {
		t.awakeSince = now
	}
	t.lastContact = now
	if wakeAt != nil && wakeAt.Before(now.Add(2*rosterEvery)) {
		t.wake.send()
	}
}

// missedBefore returns the time that divides missed ticks from those that are merely late.
func (t *ticker) missedBefore(now time.Time) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case now.Sub(t.lastContact) > outageAfter || t.draining:
		return now
	case now.Sub(t.awakeSince) > missedAfter:
		return now.Add(-missedAfter)
	default:
		return t.awakeSince
	}
}

func (t *ticker) tick(ctx context.Context) time.Duration {
	if t.draining {
		return forever
	}
	now := t.clock.now()
	found, err := t.fire(ctx, now)
	if err != nil {
		return t.retryAfter(err)
	}
	if found {
		return 0
	}

	var wakeAt *time.Time
	if err := t.db.chore(ctx, `SELECT due._next_wake($1)`, []any{now}, &wakeAt); err != nil {
		return t.retryAfter(err)
	}
	wait := forever
	if wakeAt != nil {
		wait = wakeAt.Sub(t.clock.now())
	}
	// A schedule that is catching up waits for its last task, which may well be a quick one.
	if since := time.Since(t.lastBehind); since < rosterEvery {
		wait = min(wait, max(briskPoll, since/2))
	}
	return wait
}

// drained fires ticks, and says whether none was left. Only those due at the first call count,
// or a frequent schedule could keep a drain going for ever.
func (t *ticker) drained(ctx context.Context) bool {
	if t.drainUntil.IsZero() {
		t.drainUntil = t.clock.now()
	}
	for first := true; ; first = false {
		found, err := t.fire(ctx, t.drainUntil)
		if err != nil {
			sleep(ctx, t.retryAfter(err))
			return false
		}
		if !found {
			return first
		}
	}
}

func (t *ticker) retryAfter(err error) time.Duration {
	if sqlState(err) == stateLockTimeout {
		return idlePoll
	}
	return t.complain("fire the schedules", err)
}

// fire moves one portion of the due schedules on, and says whether it found any.
func (t *ticker) fire(ctx context.Context, now time.Time) (found bool, err error) {
	missedBefore := t.missedBefore(now)
	var due []dueSchedule
	var read, write pipeline
	read.transaction(choreTimeout, lockTimeout, `SELECT * FROM due._due_schedules($1, $2, $3)`, now, missedBefore, schedulesPerPass).
		Query(func(rows pgx.Rows) (err error) {
			due, err = pgx.CollectRows(rows, pgx.RowToStructByPos[dueSchedule])
			return err
		})
	if err := t.db.send(ctx, &read); err != nil || len(due) == 0 {
		return false, err
	}

	plans := make([]tickPlan, len(due))
	for i, s := range due {
		plans[i] = t.plan(s, now, missedBefore)
	}
	write.transaction(choreTimeout, lockTimeout, `SELECT due._fire_schedules($1)`, plans)
	return true, t.db.send(ctx, &write)
}

// dueSchedule is a row of due._due_schedules.
type dueSchedule struct {
	Name, Cron, Timezone, Missed string
	Overlap, Paused              bool
	// WakeAt is the next tick or, if Changed, the time from which ticks count.
	WakeAt  time.Time
	Changed bool
	// Unfinished says that the last task is, and that this schedule minds.
	Unfinished bool
}

// tickPlan is what due._fire_schedules is to do with one schedule. Its times are in UTC.
type tickPlan struct {
	Name    string      `json:"name"`
	WakeAt  time.Time   `json:"wake_at"`
	Ticks   []time.Time `json:"ticks,omitempty"`
	Next    time.Time   `json:"next,omitzero"`
	Problem string      `json:"problem,omitempty"`
}

func (t *ticker) plan(s dueSchedule, now, missedBefore time.Time) tickPlan {
	plan := tickPlan{Name: s.Name, WakeAt: s.WakeAt.UTC()}
	schedule, err := t.parse(s)
	switch {
	case err != nil:
		plan.Problem = err.Error()
		t.log.Warn("cannot run schedule", "schedule", s.Name, "problem", plan.Problem)
	case s.Paused:
	case s.Changed:
		plan.Next = schedule.Next(s.WakeAt).UTC()
	default:
		plan.Ticks, plan.Next = s.ticks(schedule, now, missedBefore)
		if !plan.Next.After(now) {
			t.lastBehind = time.Now()
		}
	}
	return plan
}

func (t *ticker) parse(s dueSchedule) (*cron.Schedule, error) {
	if t.zones[s.Timezone] == nil {
		zone, err := cron.Zone(s.Timezone)
		if err != nil {
			return nil, err
		}
		t.zones[s.Timezone] = zone
	}
	return cron.Parse(s.Cron, t.zones[s.Timezone])
}

// ticks applies missed and overlap to the ticks that are due. It returns those that get a task,
// and the first that it leaves for later.
func (s dueSchedule) ticks(schedule *cron.Schedule, now, missedBefore time.Time) (ticks []time.Time, next time.Time) {
	next = s.WakeAt
	if limit := missedBefore.Add(-skipGrace); s.Missed == "skip" && next.Before(limit) {
		next = schedule.Next(schedule.Last(next, limit))
	} else if s.Missed == "once" && next.Before(missedBefore) {
		next = schedule.Last(next, missedBefore)
	}

	most := ticksPerPlan
	if !s.Overlap {
		most = 1
		if s.Missed != "all" && next.Before(now) {
			next = schedule.Last(next, now)
		}
	}
	for ; !next.After(now) && len(ticks) < most; next = schedule.Next(next) {
		ticks = append(ticks, next.UTC())
	}
	if s.Unfinished {
		ticks = nil
	}
	return ticks, next.UTC()
}
