package migrate

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	schema "github.com/pgdue/pgdue/sql"
)

// transaction is a transaction on a connection of its own, which goose can be made to run inside.
type transaction struct {
	pgx.Tx
	conn *stdlib.Conn
}

func begin(ctx context.Context, cfg *pgx.ConnConfig) (*transaction, error) {
	cfg = cfg.Copy()
	cfg.DefaultQueryExecMode = pgx.QueryExecModeExec // prepared statements do not pass every pooler
	opened, err := stdlib.GetConnector(*cfg).Connect(ctx)
	if err != nil {
		return nil, err
	}
	conn := opened.(*stdlib.Conn)
	tx, err := conn.Conn().BeginTx(ctx, pgx.TxOptions{BeginQuery: beginSQL})
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &transaction{Tx: tx, conn: conn}, nil
}

// close rolls back first, since a pooler discards a server connection left in a transaction.
func (tx *transaction) close(ctx context.Context) {
	_ = tx.Rollback(ctx)
	_ = tx.conn.Close()
}

// lock waits for other migrators. The key spells "pgdue"; the idle timeout frees it from a
// holder that froze.
func (tx *transaction) lock(ctx context.Context) error {
	_, err := tx.Exec(ctx, `
		SET LOCAL statement_timeout = 0;
		SET LOCAL lock_timeout = 0;
		SET LOCAL idle_in_transaction_session_timeout = '30s';
		SELECT pg_advisory_xact_lock(x'7067647565'::bigint)`)
	return err
}

// version returns the newest migration applied, or 0. Goose's own query would create its table.
func (tx *transaction) version(ctx context.Context) (int64, error) {
	var installed bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (
		SELECT FROM pg_catalog.pg_tables WHERE schemaname || '.' || tablename = $1)`, versionTable).Scan(&installed)
	if err != nil || !installed {
		return 0, err
	}
	var version int64
	if err := tx.QueryRow(ctx, `SELECT coalesce(max(version_id), 0) FROM `+versionTable).Scan(&version); err != nil {
		return 0, fmt.Errorf("read %s: %w", versionTable, err)
	}
	if version > Latest() {
		return 0, fmt.Errorf("%w: it is at version %d, and this binary knows up to %d; upgrade pgdue",
			ErrNewer, version, Latest())
	}
	return version, nil
}

// provider returns a goose that runs inside the transaction. Closing it closes the connection.
func (tx *transaction) provider() (*goose.Provider, error) {
	return goose.NewProvider(goose.DialectPostgres, sql.OpenDB(pinned{tx.conn}), schema.Migrations(),
		goose.WithTableName(versionTable),
		goose.WithDisableGlobalRegistry(true),
		goose.WithIsolateDDL(true), // goose then begins and commits nothing itself
	)
}

// pinned gives database/sql the same connection every time, so that no statement can run outside
// the transaction, even after the connection is lost.
type pinned struct{ *stdlib.Conn }

func (p pinned) Connect(context.Context) (driver.Conn, error) { return p, nil }

func (pinned) Driver() driver.Driver { return stdlib.GetDefaultDriver() }

// ResetSession replaces pgx's, which discards a connection that is in a transaction.
func (pinned) ResetSession(context.Context) error { return nil }
