package admin

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/pgtest"
)

// recorder keeps the batches that a dashboard sends. It needs only that part of the tracer.
type recorder struct {
	mu      sync.Mutex
	queries []pgx.QueuedQuery
}

func (r *recorder) TraceBatchStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queries = append(r.queries, *data.Batch.QueuedQueries[2])
	return ctx
}

func (*recorder) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (*recorder) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)     {}
func (*recorder) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)     {}
func (*recorder) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func (r *recorder) take() (queries []pgx.QueuedQuery) {
	r.mu.Lock()
	defer r.mu.Unlock()
	queries, r.queries = r.queries, nil
	return queries
}

// Every part of the tables is far larger than the budget here, so a query that scans one fails.
// The overview's counts are not covered: they have the budget of the package status.
func TestNoQueryReadsMuchMoreThanItsBudget(t *testing.T) {
	t.Parallel()
	// A handler has four counts.
	const budget, limit = 1000, 5000
	var sent recorder
	s := serve(t, pgtest.New(t), &sent)
	s.dashboard.db.budget = budget
	s.Exec(`ALTER TABLE due.tasks SET (autovacuum_enabled = off); ALTER TABLE due.history SET (autovacuum_enabled = off);
		ANALYZE;
		INSERT INTO due.handlers (name, kind, go_func) VALUES ('big', 'run', 'f'), ('other', 'run', 'f'), ('tiny', 'run', 'f');
		INSERT INTO due.tasks (handler, key, run_at, _held)
		SELECT (ARRAY['big', 'other'])[n % 2 + 1], CASE WHEN n % 5 = 0 THEN 'hot' ELSE n::text END,
		       now() + (n - 20000) * interval '1 second', CASE WHEN n % 7 < 2 THEN true END
		FROM generate_series(1, 50000) AS n;
		INSERT INTO due.history (id, handler, key, outcome, detail, created_at, run_at, finished_at)
		SELECT 100000 + n, (ARRAY['big', 'other'])[n % 2 + 1], CASE WHEN n % 5 = 0 THEN 'hot' ELSE n::text END,
		       CASE WHEN n % 3 = 0 THEN 'dead' ELSE 'done' END, 'no', now(), now(), now() - n * interval '50 ms'
		FROM generate_series(1, 50000) AS n`)
	const read = `SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
		WHERE relnamespace = 'due'::regnamespace AND relname ~ '^(tasks|history)'`

	for _, statistics := range []string{"of empty tables", "true"} {
		sent.take()
		s.get("handler?name=big").want(200, "Waiting 1,000+ Due now 1,000+ Running 0 Dead 1,000+")
		s.get("search?key=hot").want(200, "some may be left out")
		for _, address := range []string{"", "?range=7d", "task?id=100003", "search?key=0"} {
			s.get(address).want(200)
		}
		for _, handler := range []string{"", "other", "tiny"} {
			for _, address := range []string{"tasks?", "tasks?tab=later&", "tasks?tab=running&", "tasks?tab=held&", "dead?", "dead?error=rare&"} {
				s.get(address + "handler=" + handler).want(200)
			}
			if handler != "" {
				s.get("handler?name=" + handler).want(200)
			}
		}
		tx := s.Begin()
		tx.Exec(settings, "0")
		for _, q := range sent.take() {
			before, _ := strconv.Atoi(tx.Text(read))
			tx.Exec(q.SQL, q.Arguments...)
			if after, _ := strconv.Atoi(tx.Text(read)); after-before > limit {
				first, _, _ := strings.Cut(q.SQL, "\n")
				t.Errorf("with statistics %s, %d rows were read by %s %.200s", statistics, after-before, first, fmt.Sprint(q.Arguments))
			}
		}
		tx.Want("t", `SELECT (`+read+`) > $1`, limit) // so the reads were counted
		tx.Rollback()
		s.Exec(`ANALYZE`)
	}
}

func TestOpenPagesShareTwoPercentOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pages, work = 10, 100 * time.Millisecond
		p, started := newPacer(), time.Now()
		var open sync.WaitGroup
		for range pages {
			open.Go(func() { p.run(t.Context(), func() { time.Sleep(work) }) })
		}
		open.Wait()
		p.turn <- struct{}{} // the last rest is over
		if took := time.Since(started); took != 50*pages*work {
			t.Errorf("%d refreshes of %s took %s", pages, work, took)
		}
	})
}
