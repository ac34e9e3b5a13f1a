package pgtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgdue/pgdue/internal/localpg"
	"github.com/pgdue/pgdue/internal/migrate"
)

// Zone is every test database's time zone. Its odd offset and summer time expose code that assumes UTC.
const Zone = "Pacific/Chatham"

// uncached keeps no statement from one query to the next, since tests alter tables.
const uncached = pgx.QueryExecModeDescribeExec

// DB is a database that lasts as long as one test.
type DB struct {
	Session
	// Name is the database's name, and needs no quoting.
	Name string
	URL  string
	Pool *pgxpool.Pool

	server server
}

// New returns a migrated database.
func New(t testing.TB) *DB {
	t.Helper()
	template, err := migratedTemplate()
	check(t, err)
	return onSharedServer(t, template)
}

// Empty returns a database without the schema due.
func Empty(t testing.TB) *DB {
	t.Helper()
	return onSharedServer(t, "template0")
}

// OwnServer returns a migrated database on a server of its own, which the test may stop or crash.
// Settings, which may be nil, go into postgresql.conf.
func OwnServer(t testing.TB, settings map[string]string) (*DB, *localpg.Server) {
	t.Helper()
	local, err := startLocal(settings)
	check(t, err)
	t.Cleanup(func() { check(t, local.Stop()) })
	s, err := serverAt(local.URL)
	check(t, err)
	db := create(t, s, freshName(), "template0")
	check(t, explain(migrate.Up(t.Context(), db.Config())))
	return db, local
}

func onSharedServer(t testing.TB, template string) *DB {
	t.Helper()
	s, err := sharedServer()
	check(t, err)
	name := freshName()
	t.Cleanup(func() { check(t, s.exec("DROP DATABASE IF EXISTS "+name+" WITH (FORCE)", dropRoles(name))) })
	return create(t, s, name, template)
}

// dropRoles removes the roles that [DB.Role] made for a database.
func dropRoles(database string) string {
	return fmt.Sprintf(`DO $$
		DECLARE role name;
		BEGIN
			FOR role IN SELECT rolname FROM pg_roles WHERE starts_with(rolname, '%s_') LOOP
				EXECUTE format('DROP ROLE %%I', role);
			END LOOP;
		END $$`, database)
}

func create(t testing.TB, s server, name, template string) *DB {
	t.Helper()
	check(t, s.exec(
		"CREATE DATABASE "+name+" TEMPLATE "+template,
		"ALTER DATABASE "+name+" SET timezone = '"+Zone+"'"))
	return connect(t, s, name, s.databaseURL(name), uncached)
}

func connect(t testing.TB, s server, name, address string, mode pgx.QueryExecMode) *DB {
	t.Helper()
	cfg, err := pgxpool.ParseConfig(address)
	check(t, err)
	cfg.MaxConns = 16
	cfg.ConnConfig.DefaultQueryExecMode = mode
	// Tests restart servers, which idle connections do not survive.
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	check(t, err)
	t.Cleanup(pool.Close)
	return &DB{Session: Session{t, pool}, Name: name, URL: address, Pool: pool, server: s}
}

// Config returns the settings of a connection to the database.
func (db *DB) Config() *pgx.ConnConfig { return db.Pool.Config().ConnConfig }

// For returns the same database, with failures reported to a subtest.
func (db *DB) For(t testing.TB) *DB {
	scoped := *db
	scoped.t = t
	return &scoped
}

// Role is a login role. The methods and the URL of its DB act as that role.
type Role struct {
	*DB
	// Name is the role's name, and needs no quoting.
	Name string
}

// Role creates a login role with no rights beyond the options, such as "BYPASSRLS".
func (db *DB) Role(options ...string) *Role {
	db.t.Helper()
	name, password := db.Name+"_"+strings.ToLower(rand.Text()[:6]), rand.Text()
	check(db.t, db.server.exec(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s' %s", name, password, strings.Join(options, " "))))
	login := db.server
	login.url.User = url.UserPassword(name, password)
	return &Role{DB: connect(db.t, db.server, db.Name, login.databaseURL(db.Name), uncached), Name: name}
}

// Tx is an open transaction on a connection of its own.
type Tx struct {
	Session
	Conn *pgx.Conn
	// PID is the server process, as pg_locks and pg_stat_activity name it.
	PID uint32
}

// Begin opens a transaction with the given modes, such as "ISOLATION LEVEL SERIALIZABLE".
// It is rolled back when the test ends.
func (db *DB) Begin(modes ...string) *Tx {
	db.t.Helper()
	conn, err := pgx.ConnectConfig(db.t.Context(), db.Config())
	check(db.t, err)
	db.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	tx := &Tx{Session: Session{db.t, conn}, Conn: conn, PID: conn.PgConn().PID()}
	tx.Exec("BEGIN " + strings.Join(modes, ", "))
	return tx
}

// Commit commits, and fails the test if the transaction had failed.
func (tx *Tx) Commit() {
	tx.t.Helper()
	if tag := tx.Exec("COMMIT"); tag.String() != "COMMIT" {
		tx.t.Fatalf("COMMIT answered %s", tag)
	}
}

// Rollback rolls back.
func (tx *Tx) Rollback() {
	tx.t.Helper()
	tx.Exec("ROLLBACK")
}
