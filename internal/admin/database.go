package admin

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// args are a query's @parameters.
type args = pgx.NamedArgs

// networkGrace is how much longer than its timeout a statement may stay silent.
const networkGrace = 3 * time.Second

var errBusy = errors.New("another request to the dashboard is taking long")

type database struct {
	// A long replay keeps no page waiting, since reads and writes take turns apart.
	reads, writes lane
	// budget is about the most index entries that one count may pass. Samples are fractions of it.
	budget int
	// skew is how far the database's clock is ahead of ours.
	skew atomic.Int64
}

// lane runs one statement at a time, each in a transaction of its own.
type lane struct {
	db      *database
	pool    *pgxpool.Pool
	turn    chan struct{}
	mode    string
	timeout time.Duration
}

func newDatabase(pool *pgxpool.Pool) *database {
	db := &database{budget: 200_000}
	db.reads = lane{db, pool, make(chan struct{}, 1), "READ ONLY", 5 * time.Second}
	db.writes = lane{db, pool, make(chan struct{}, 1), "READ WRITE", 5 * time.Minute}
	return db
}

// now is the time by the database's clock.
func (db *database) now() time.Time { return time.Now().Add(time.Duration(db.skew.Load())) }

// Statistics are no guide to tables that fill and empty in seconds, so the planner is left only
// the index scans that stop at their LIMIT.
const settings = `SELECT set_config('statement_timeout', $1, true),
	set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true),
	set_config('max_parallel_workers_per_gather', '0', true), set_config('due.withdrawal', 'withdrawn in the dashboard', true),
	set_config('search_path', 'pg_catalog, pg_temp', true)`

// records runs the named file of queries/, and returns its rows as structs.
func records[T any](ctx context.Context, l lane, name string, params args) ([]T, error) {
	return query(ctx, l, name, params, pgx.RowToStructByName[T])
}

// values is [records] for a query of one column.
func values[T any](ctx context.Context, l lane, name string, params args) ([]T, error) {
	return query(ctx, l, name, params, pgx.RowTo[T])
}

// query sends its whole transaction in one write, so that a frozen daemon holds no lock.
func query[T any](ctx context.Context, l lane, name string, params args, scan pgx.RowToFunc[T]) (found []T, err error) {
	sql, err := files.ReadFile("queries/" + name + ".sql")
	if err != nil {
		return nil, err
	}
	err = l.use(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
		var batch pgx.Batch
		var now time.Time
		batch.Queue("BEGIN ISOLATION LEVEL READ COMMITTED, " + l.mode)
		batch.Queue(settings, fmt.Sprint(l.timeout.Milliseconds())).QueryRow(func(row pgx.Row) error {
			return row.Scan(nil, nil, nil, nil, nil, nil, nil)
		})
		batch.Queue(string(sql), params).Query(func(rows pgx.Rows) (err error) {
			found, err = pgx.CollectRows(rows, scan)
			return err
		})
		batch.Queue("COMMIT")
		batch.Queue("SELECT pg_catalog.clock_timestamp()").QueryRow(func(row pgx.Row) error { return row.Scan(&now) })
		if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
			_, _ = conn.Exec(ctx, "ROLLBACK") // if this fails too, the pool closes the connection
			return err
		}
		l.db.skew.Store(int64(time.Until(now)))
		return nil
	})
	return found, err
}

// use waits for the lane's turn, and lends work a connection.
func (l lane) use(ctx context.Context, work func(context.Context, *pgxpool.Conn) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-time.After(l.db.reads.timeout + 2*networkGrace):
		return errBusy
	case <-ctx.Done():
		return ctx.Err()
	}
	// A visitor who leaves must not break a connection that the scheduler shares.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), l.timeout+networkGrace)
	defer cancel()
	return l.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return work(ctx, conn) })
}
