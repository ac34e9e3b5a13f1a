package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"

	"github.com/pgdue/pgdue/internal/migrate"
)

const stateNoRights = "42501"

// ask runs an operator's command in one transaction, so one that fails or is interrupted changes
// nothing. If it takes long, it says on standard error that it is still "doing" so.
func ask[T any](ctx context.Context, env environment, doing string, work func(pgx.Tx) (T, error)) (result T, err error) {
	database, err := env.database(ctx)
	if err != nil {
		return result, err
	}
	database.RuntimeParams["application_name"] = cmp.Or(database.RuntimeParams["application_name"], "pgdue command")
	database.RuntimeParams["client_encoding"] = "UTF8"
	// Ctrl-C stops the statement too; merely hanging up would leave it running, with its locks.
	database.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: 2 * time.Second}
	}
	defer showProgress(doing)()

	conn, err := pgx.ConnectConfig(ctx, database)
	if err != nil {
		return result, fmt.Errorf("cannot reach the database; check DATABASE_URL, and that the server is up: %w", err)
	}
	defer conn.Close(ctx)
	// Where two replays race, the loser must go on, not fail to serialize.
	const begin = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = pg_catalog, pg_temp`
	err = pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) (err error) {
		result, err = work(tx)
		return err
	})
	return result, inPlainWords(ctx, database, err)
}

// inPlainWords adds the remedy to a server's error, and drops its severity and code.
func inPlainWords(ctx context.Context, database *pgx.ConnConfig, err error) error {
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("interrupted (%w)", context.Cause(ctx))
	}
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return err
	}
	if refusal.Code == stateNoRights {
		return fmt.Errorf("%s; the owner of the schema due can run SELECT due.allow('%s', 'admin'), or 'read' for status and explain",
			refusal.Message, database.User)
	}
	switch current, err := migrate.Check(ctx, database); {
	case errors.Is(err, migrate.ErrNewer):
		return err
	case err == nil && !current:
		return errors.New("the schema due is missing or out of date in this database; check DATABASE_URL, or run pgdue migrate")
	}
	return errors.New(printable(refusal.Message))
}
