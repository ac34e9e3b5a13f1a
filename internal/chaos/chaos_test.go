//go:build unix

package chaos

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/localpg"
	"github.com/pgdue/pgdue/internal/pgtest"
)

var (
	seedFlag   = flag.Uint64("seed", 1, "decides the faults and what customers do, but not how they interleave")
	tasksFlag  = flag.Int("tasks", 2000, "the fewest tasks to finish")
	faultsFlag = flag.Int("faults", len(faults), "how many faults strike")
	gapFlag    = flag.Duration("gap", time.Second, "the mean time between faults")

	//go:embed shop.sql
	shopSQL string
	//go:embed check.sql
	checkSQL string
)

const finished = `SELECT count(*) FROM due.history`

func TestMain(m *testing.M) {
	// The runs mostly wait, so they overlap even on one core.
	if err := flag.Set("test.parallel", "3"); err != nil {
		panic(err)
	}
	pgtest.Main(m)
}

func TestChaos(t *testing.T) {
	w := newWorld(t)
	random := rand.New(rand.NewPCG(*seedFlag, 0))
	w.trade(*tasksFlag, time.Duration(*faultsFlag)**gapFlag, func() {
		w.strike(random, *faultsFlag, *gapFlag)
		fmt.Fprintf(t.Output(), "the last fault ended after %s, with %d tasks finished\n",
			time.Since(w.started).Round(time.Second), w.count(finished))
	})

	w.summarize()
	if broken := w.Text(checkSQL); broken != "" {
		t.Errorf("broken promises, with seed %d:\n%s", *seedFlag, broken)
	}
	// No call fails by itself, so any charge was for someone else's fault.
	w.Want("", `SELECT handler, key, errors FROM due.history
	            WHERE handler IN ('cancel', 'cashback', 'archive') AND errors <> '[]' LIMIT 10`)
}

func TestTheCheckerCatchesABrokenEngine(t *testing.T) {
	t.Parallel()
	for name, sabotage := range map[string]struct{ function, pattern, replacement, want string }{
		"no status check": {"due._status_test", `AS \$function\$.*\$function\$`, `AS $$ BEGIN RETURN 'true'; END $$`, "a paid order was cancelled"},
		"no claim guard":  {"due._lock_claimed", `\(_daemon, _claim\) IS NOT DISTINCT FROM \(me, r.claim\)`, `true`, "a delivery was lost"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			sound := w.Text(`SELECT pg_get_functiondef($1::text::regproc)`, sabotage.function)
			broken := w.Text(`SELECT regexp_replace($1, $2, $3, 'g')`, sound, sabotage.pattern, sabotage.replacement)
			if broken == sound {
				t.Fatalf("%s no longer has %s", sabotage.function, sabotage.pattern)
			}
			w.Exec(broken)
			w.trade(600, 3*time.Second, func() {})

			found := w.Text(checkSQL)
			t.Logf("the checker found:\n%s", found)
			if !strings.Contains(found, sabotage.want) {
				t.Errorf("it should have found that %s", sabotage.want)
			}
		})
	}
}

// world is the shop's database, its daemons and its receiver, and what was seen of them.
type world struct {
	*pgtest.DB
	t        *testing.T
	server   *localpg.Server
	daemons  []*daemon
	receiver *receiver
	started  time.Time

	customers customers
	outages   [][]any
	struck    map[string]int
}

func newWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	db, server := pgtest.OwnServer(t, map[string]string{"full_page_writes": "on"})
	w := &world{DB: db, t: t, server: server, receiver: newReceiver(t), struck: map[string]int{}}
	w.Exec(strings.ReplaceAll(shopSQL, ":receiver", w.receiver.URL))
	for _, route := range []*pgtest.DB{db, db, db.PgBouncer()} {
		w.daemons = append(w.daemons, &daemon{world: w, link: route.Link()})
	}
	return w
}

// trade keeps the shop open until meanwhile has returned and so many tasks have finished, at a pace
// that would take the given time. It then lets the work run out, and stores what was seen.
func (w *world) trade(tasks int, over time.Duration, meanwhile func()) {
	for _, d := range w.daemons {
		d.start()
	}
	for _, d := range w.daemons {
		d.WaitForLog(`"ready"`)
	}
	w.started = time.Now()
	open, closeShop := context.WithCancel(w.t.Context())
	var shopping sync.WaitGroup
	defer shopping.Wait()
	defer closeShop()
	shopping.Go(func() { w.customers.shop(open, w.Config(), *seedFlag, over/time.Duration(tasks)) })

	meanwhile()
	w.await("enough tasks", func() int { return tasks - w.count(finished) })
	closeShop()
	shopping.Wait()

	w.Exec(`UPDATE trading SET closed = now()`)
	w.WaitFor("t", `SELECT next_run_at > closed FROM due.schedules, trading`)
	w.Exec(`UPDATE due.schedules SET paused = true`)
	w.await("the last tasks", func() int { return w.count(`SELECT count(*) FROM due.tasks`) })
	for _, d := range w.daemons {
		d.wantRunning()
		d.Kill()
	}

	w.store("webhooks", w.receiver.rows(), "id", "type", "key", "set_for", "arrived", "accepted")
	w.store("failures", w.customers.failures, "connected", "failed", "isolation", "sqlstate", "message")
	w.store("outages", w.outages, "began", "ended")
	w.Exec(`ANALYZE`)
}

// await waits, for as long as there is progress, until nothing is left.
func (w *world) await(what string, left func() int) {
	w.t.Helper()
	least, progressed := left(), time.Now()
	for least > 0 {
		time.Sleep(250 * time.Millisecond)
		if now := left(); now < least {
			least, progressed = now, time.Now()
		} else if time.Since(progressed) > pgtest.Timeout {
			w.t.Fatalf("stuck with %d to go, waiting for %s:\n%s\n%s", least, what,
				w.Text(`TABLE due.status`), w.Text(`SELECT * FROM due.tasks ORDER BY run_at LIMIT 10`))
		}
	}
}

func (w *world) count(sql string) int {
	w.t.Helper()
	count, err := strconv.Atoi(w.Text(sql))
	w.must(err)
	return count
}

func (w *world) store(table string, rows [][]any, columns ...string) {
	w.t.Helper()
	_, err := w.Pool.CopyFrom(w.t.Context(), pgx.Identifier{table}, columns, pgx.CopyFromRows(rows))
	w.must(err)
}

func (w *world) summarize() {
	fmt.Fprintf(w.t.Output(), "seed %d, %s\nfaults: %v\ntransactions of the shop: %d committed\n%s\n",
		*seedFlag, time.Since(w.started).Round(time.Second), w.struck, w.customers.committed.Load(), w.Text(`
		SELECT 'failed transactions: ' || count(*) FILTER (WHERE sqlstate = '40001') || ' to be retried (40001), '
		       || count(*) FILTER (WHERE sqlstate <> '40001') || ' others' FROM failures
		UNION ALL
		SELECT 'orders: ' || string_agg(n || ' ' || status, ', ') FROM (SELECT status, count(*) AS n FROM orders GROUP BY 1) AS o
		UNION ALL
		SELECT 'tasks: ' || sum(n) || ' (' || string_agg(n || ' ' || outcome, ', ') || ')'
		FROM (SELECT outcome, count(*) AS n FROM due.history GROUP BY 1) AS h
		UNION ALL
		SELECT 'webhooks: ' || count(*) || ' (' || count(*) FILTER (WHERE NOT accepted) || ' refused, '
		       || count(*) FILTER (WHERE accepted) - count(DISTINCT id) FILTER (WHERE accepted) || ' repeats)' FROM webhooks`))
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}
