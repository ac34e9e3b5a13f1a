package faults

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

// These tests count the pages that statements touch, which no load on the machine can change.
// A scan of any of their large tables or indexes touches several times fewPages.
const fewPages = 300

// everything matches the daemon's statements and the application's.
const everything = `due\.|carts`

// metered is a shop on a server that counts pages by statement, and never vacuums or analyzes.
type metered struct {
	*shop
	lastOrder int
}

func newMetered(t *testing.T) *metered {
	t.Helper()
	t.Parallel()
	db, _ := pgtest.OwnServer(t, map[string]string{"shared_preload_libraries": "pg_stat_statements", "autovacuum": "off"})
	db.Exec(`CREATE EXTENSION pg_stat_statements`)
	s := shopOn(t, db, nil)
	s.Exec(`CREATE TABLE carts (id bigint PRIMARY KEY, status text NOT NULL DEFAULT 'open', touched_at timestamptz DEFAULT now());
	        INSERT INTO due.handlers (name, kind, target, when_status, set_status) VALUES ('empty_cart', 'cancel', 'carts', '{open}', 'emptied');
	        INSERT INTO due.timers (handler, delay, since_column) VALUES ('empty_cart', '1 day', 'touched_at');
	        INSERT INTO due.subscriptions (topic, handler) VALUES ('due.empty_cart.done', 'notify')`)
	return &metered{shop: s}
}

// wantFewPages repeats work, and checks the costliest of the statements that match the pattern.
// It takes the median, since a connection's first statements also read the catalogs.
func (m *metered) wantFewPages(pattern string, work func()) {
	m.t.Helper()
	type cost struct {
		pages int
		query string
	}
	costs := make([]cost, 15)
	for i := range costs {
		m.Exec(`SELECT pg_stat_statements_reset()`)
		work()
		pages, query, _ := strings.Cut(m.Text(`
			SELECT (shared_blks_hit + shared_blks_read) / calls, query FROM pg_stat_statements
			WHERE query ~ $1 AND calls > 0 ORDER BY 1 DESC LIMIT 1`, pattern), "|")
		costs[i] = cost{m.number(pages), query}
	}
	slices.SortFunc(costs, func(a, b cost) int { return a.pages - b.pages })
	median := costs[len(costs)/2]
	m.t.Logf("%d pages: %s", median.pages, strings.Join(strings.Fields(median.query), " "))
	if median.pages > fewPages {
		m.t.Errorf("that is more than %d", fewPages)
	}
}

func (m *metered) number(text string) int {
	m.t.Helper()
	number, err := strconv.Atoi(text)
	must(m.t, err)
	return number
}

// oneOfEach takes a task through each way in and out of the queue.
func (m *metered) oneOfEach() {
	m.t.Helper()
	m.lastOrder++
	key := fmt.Sprint(m.lastOrder)
	m.order(m.lastOrder, m.lastOrder)
	m.Exec(`SELECT due.enqueue('notify', $1::text, idempotency_key => $1)`, key)
	m.Exec(`INSERT INTO carts (id) VALUES ($1), (-$1::bigint)`, m.lastOrder)
	m.Exec(`UPDATE carts SET touched_at = now() - interval '1 day' WHERE id = $1`, m.lastOrder)
	m.Exec(`UPDATE carts SET status = 'bought' WHERE id = -$1::bigint`, m.lastOrder)
	m.WaitFor("4", `SELECT count(*) FROM due.explain($1::text) WHERE state = 'done'`, key)
}

// drainCost runs a backlog of cancels, and returns the pages that batches touched for each.
func (m *metered) drainCost(tasks int) int {
	m.t.Helper()
	m.Exec(`SELECT pg_stat_statements_reset()`)
	m.order(m.lastOrder+1, m.lastOrder+tasks)
	m.lastOrder += tasks
	m.Run("drain")
	m.Want("0", `SELECT count(*) FROM orders WHERE status = 'unpaid'`)
	return m.number(m.Text(`SELECT (sum(shared_blks_hit + shared_blks_read) / $1)::int FROM pg_stat_statements WHERE query ~ 'due._batch'`, tasks))
}

func TestAnOldSnapshotDoesNotSlowBatches(t *testing.T) {
	m := newMetered(t)
	// Versions of a stock row pile up under a snapshot too, but that cost is the application's.
	m.Exec(`UPDATE due.handlers SET call = NULL WHERE name = 'cancel'`)
	normal := m.drainCost(10_000)

	m.Begin("ISOLATION LEVEL REPEATABLE READ").Exec(`SELECT FROM orders LIMIT 1`)
	m.Exec(`INSERT INTO due.tasks (handler, key, run_at)
	        SELECT unnest('{cancel,notify}'::text[]), -n, now() - interval '1 hour' FROM generate_series(1000001, 1040000) n;
	        DELETE FROM due.tasks`)
	held := m.drainCost(10_000)
	t.Logf("pages for a task: %d normally, %d under the snapshot", normal, held)
	if held > normal*3/2 {
		t.Error("that is over half as many again")
	}

	m.start("daemon", "PGDUE_MAX_CONNS=3")
	m.wantFewPages(`due\._(batch|claim|deliveries|report|arrivals)`, m.oneOfEach)
}

func TestALongHistorySlowsNothing(t *testing.T) {
	m := newMetered(t)
	m.Exec(`VACUUM ANALYZE`)
	m.Exec(`INSERT INTO due.history (id, run_at, created_at, finished_at, attempt, handler, key, outcome)
	        SELECT -n, at, at, at, 1, 'cancel', 1000000 + n, CASE WHEN n % 10000 = 0 THEN 'dead' ELSE 'done' END
	        FROM generate_series(1, 300000) n,
	             LATERAL (SELECT now() - CASE WHEN n <= 20000 THEN interval '31 days' ELSE '29 days' END AS at) AS finished`)
	d := m.start("daemon", "PGDUE_MAX_CONNS=3")
	m.WaitFor("0", `SELECT count(*) FROM due.history WHERE finished_at < now() - interval '30 days' AND outcome <> 'dead'`)
	m.Want("280002", `SELECT count(*) FROM due.history`)

	m.wantFewPages(everything, func() {
		m.oneOfEach()
		m.Want("30", `SELECT dead FROM due.status WHERE handler = 'cancel'`)
		m.Exec(`SELECT due._prune()`)
		d.wantOK("/metrics")
	})
}
