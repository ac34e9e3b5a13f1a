//go:build unix

package chaos

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/pgdue/pgdue/internal/pgtest"
)

// fault is one way to break a part of the world. A part has one fault at a time, while other
// parts may have theirs.
type fault struct {
	name              string
	part              string
	shortest, longest time.Duration
	// strike returns what ends the fault. Only faults of the part "daemon" use d.
	strike func(w *world, d *daemon) (heal func())
}

var faults = []fault{
	{"kill", "daemon", 0, 2 * time.Second, func(_ *world, d *daemon) func() {
		d.Kill()
		return d.start
	}},
	{"stop", "daemon", 0, 2 * time.Second, func(_ *world, d *daemon) func() {
		d.Signal(syscall.SIGTERM)
		return func() { d.WantExit(0); d.start() }
	}},
	{"freeze", "daemon", time.Second, 4 * time.Second, freeze},
	{"freeze past the lease", "daemon", 11 * time.Second, 14 * time.Second, freeze},
	{"silent network", "daemon", time.Second, 14 * time.Second, func(_ *world, d *daemon) func() {
		d.link.Silence()
		return d.link.Mend
	}},
	{"cut network", "daemon", 0, 3 * time.Second, func(_ *world, d *daemon) func() {
		d.link.Cut()
		return d.link.Mend
	}},
	{"database crash", "database", 0, 2 * time.Second, func(w *world, _ *daemon) func() { return w.outage(w.server.Crash) }},
	{"database restart", "database", 0, 2 * time.Second, func(w *world, _ *daemon) func() { return w.outage(w.server.Shutdown) }},
	{"old snapshot", "database", time.Second, 6 * time.Second, func(w *world, _ *daemon) func() {
		tx := w.Begin("ISOLATION LEVEL REPEATABLE READ")
		tx.Exec(`SELECT FROM trading`)
		return func() { w.must(tx.Conn.Close(w.t.Context())) }
	}},
	{"failing receiver", "receiver", time.Second, 3 * time.Second, func(w *world, _ *daemon) func() {
		w.receiver.failing.Store(true)
		return func() { w.receiver.failing.Store(false) }
	}},
}

func freeze(_ *world, d *daemon) func() {
	d.Signal(syscall.SIGSTOP)
	return func() { d.Signal(syscall.SIGCONT) }
}

func (w *world) outage(stop func(context.Context) error) func() {
	began := time.Now()
	w.must(stop(w.t.Context()))
	return func() {
		w.must(w.server.Resume(w.t.Context()))
		w.outages = append(w.outages, []any{began, time.Now()})
	}
}

// strike deals count faults from a shuffled deck of all kinds, and returns when the last has ended.
func (w *world) strike(random *rand.Rand, count int, gap time.Duration) {
	type event struct {
		at time.Duration
		do func()
	}
	var events []event
	var deck []int
	var at time.Duration
	// freeAt is when each part, and each daemon, is over its last fault.
	freeAt := map[any]time.Duration{}
	for range count {
		if len(deck) == 0 {
			deck = random.Perm(len(faults))
		}
		f := faults[deck[0]]
		deck = deck[1:]
		d := slices.MinFunc(w.daemons, func(a, b *daemon) int { return cmp.Compare(freeAt[a], freeAt[b]) })
		var part any = f.part
		if f.part == "daemon" {
			part = d
		}
		at += between(random, 0, 2*gap)
		begins := max(at, freeAt[part])
		freeAt[part] = begins + between(random, f.shortest, f.longest)

		var heal func()
		events = append(events,
			event{begins, func() {
				if part == d {
					d.wantRunning()
				}
				heal = f.strike(w, d)
				w.struck[f.name]++
			}},
			event{freeAt[part], func() { heal() }})
	}

	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	// Each wait counts from the last event, so that a slow one shortens no fault.
	at = 0
	for _, e := range events {
		time.Sleep(e.at - at)
		at = e.at
		e.do()
	}
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)+1))
}

// daemon is a place for a pgdue process, with its own path to the database.
type daemon struct {
	*pgtest.Process
	world *world
	link  *pgtest.Link
}

func (d *daemon) start() {
	d.Process = d.world.Daemon("DATABASE_URL="+d.link.URL, d.world.receiver.Secret, "PGDUE_SHUTDOWN_TIMEOUT=1s")
	d.WaitForLog(`"starting"`)
}

func (d *daemon) wantRunning() {
	if !d.Running() {
		d.world.t.Fatalf("a daemon ended by itself:\n%s", d.Log())
	}
}
