package scheduler

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgdue/pgdue/internal/dburl"
)

const (
	// lockTimeout is far below any deadlock_timeout, so that the daemon always gives way first.
	lockTimeout = 10 * time.Millisecond
	// choreTimeout bounds statements that hold no lock on the application's rows.
	choreTimeout = 30 * time.Second
	// networkGrace is how much longer than its own timeout a statement may stay silent before
	// its connection is given up.
	networkGrace = 5 * time.Second
	// connectTimeout, for each host, leaves time to reach the next before the lease runs out.
	connectTimeout = 3 * time.Second
)

// SQLSTATE codes and classes.
const (
	stateLockTimeout    = "55P03"
	stateDeadlock       = "40P01"
	stateTimeout        = "57014"
	stateReadOnly       = "25006"
	classData           = "22"
	classRollback       = "40"
	classAccessOrSyntax = "42"
)

type database struct {
	work *pgxpool.Pool
	// lease has the one connection that heartbeats use, so that no work can keep them waiting.
	lease *pgxpool.Pool

	// era ends at a reset, and with it every statement in flight.
	era atomic.Pointer[era]
}

type era struct {
	ctx context.Context //nolint:containedctx // it outlives every caller
	end context.CancelFunc
}

func openDatabase(url string, maxConns int32) (*database, error) {
	config, err := dburl.Parse(url)
	if err != nil {
		return nil, err
	}
	conn := config.ConnConfig
	// Unnamed statements pass any transaction pooler.
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "pgdue")
	conn.RuntimeParams["client_encoding"] = "UTF8"
	if conn.ValidateConnect == nil {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	config.PingTimeout = time.Second
	config.MinConns, config.MinIdleConns = 0, 0

	leaseConfig := config.Copy()
	config.MaxConns, leaseConfig.MaxConns = maxConns-1, 1
	// A heartbeat is its own ping, and a ping that fails holds the place too; see disownIfClosed.
	leaseConfig.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	db := &database{}
	if db.work, err = pgxpool.NewWithConfig(context.Background(), config); err != nil {
		return nil, err
	}
	if db.lease, err = pgxpool.NewWithConfig(context.Background(), leaseConfig); err != nil {
		db.work.Close()
		return nil, err
	}
	db.reset()
	return db, nil
}

// reset drops every connection: after a failover or an outage none can be trusted.
func (db *database) reset() {
	db.work.Reset()
	db.lease.Reset()
	ctx, end := context.WithCancel(context.Background())
	if old := db.era.Swap(&era{ctx, end}); old != nil {
		old.end()
	}
}

// use lends a connection until the timeout or the next reset.
func (db *database) use(ctx context.Context, timeout time.Duration, do func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(db.era.Load().ctx, cancel)()
	return db.work.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		defer disownIfClosed(conn)
		return do(ctx, conn.Conn())
	})
}

// disownIfClosed frees a broken connection's place at once. The pool would keep it for the
// 15 seconds that pgx spends on taking leave of a silent server, which is longer than a lease.
func disownIfClosed(conn *pgxpool.Conn) {
	if conn.Conn().IsClosed() {
		conn.Hijack()
	}
}

func (db *database) close() {
	db.work.Close()
	db.lease.Close()
}

// pipeline is one or more whole transactions, sent in one write. The server never waits for the
// daemon while it holds their locks, so a frozen daemon blocks nobody.
type pipeline struct {
	batch   pgx.Batch
	timeout time.Duration
}

// transaction adds a statement that commits by itself.
func (p *pipeline) transaction(timeout, lockWait time.Duration, sql string, args ...any) *pgx.QueuedQuery {
	p.timeout += timeout
	// The status check needs each statement to see the newest commits, whatever the server's default.
	p.batch.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
	p.batch.Queue(`SELECT pg_catalog.set_config('statement_timeout', $1, true), pg_catalog.set_config('lock_timeout', $2, true),
		pg_catalog.set_config('jit', 'off', true), pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true)`,
		milliseconds(timeout), milliseconds(lockWait))
	statement := p.batch.Queue(sql, args...)
	p.batch.Queue(`COMMIT`)
	return statement
}

// milliseconds rounds up, so that a timeout never fires early.
func milliseconds(d time.Duration) string {
	return strconv.FormatInt((d + time.Millisecond - 1).Milliseconds(), 10)
}

func (db *database) send(ctx context.Context, p *pipeline) error {
	return db.use(ctx, p.timeout+networkGrace, func(ctx context.Context, conn *pgx.Conn) error {
		err := conn.SendBatch(ctx, &p.batch).Close()
		if err != nil && conn.PgConn().TxStatus() != 'I' {
			// If this fails too, the pool closes the connection.
			_, _ = conn.Exec(ctx, `ROLLBACK`)
		}
		return err
	})
}

// chore runs one statement in a transaction of its own, and scans its row into the targets.
func (db *database) chore(ctx context.Context, sql string, args []any, targets ...any) error {
	var p pipeline
	statement := p.transaction(choreTimeout, time.Second, sql, args...)
	if len(targets) > 0 {
		statement.QueryRow(func(row pgx.Row) error { return row.Scan(targets...) })
	}
	return db.send(ctx, &p)
}

func sqlState(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return server.Code
	}
	return ""
}

func sqlClass(err error) string {
	state := sqlState(err)
	return state[:min(2, len(state))]
}

// isOutage is true for errors of the connection or the server, rather than of a statement.
func isOutage(err error) bool {
	if _, connecting := errors.AsType[*pgconn.ConnectError](err); connecting {
		return true
	}
	if _, unreadable := errors.AsType[pgx.ScanArgError](err); unreadable {
		return false
	}
	// Not by SQLSTATE: a call that reaches another server passes on that server's codes.
	server, answered := errors.AsType[*pgconn.PgError](err)
	return !answered || server.SeverityUnlocalized != "ERROR"
}
