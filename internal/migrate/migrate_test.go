package migrate_test

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/pgdue/pgdue/internal/localpg"
	"github.com/pgdue/pgdue/internal/migrate"
	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// contents describes everything in the schema due, and the versions recorded there.
const contents = `
	SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
	WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'due'::regnamespace
	UNION ALL
	SELECT concat_ws(' ', column_name, data_type, is_nullable, is_identity, column_default)
	FROM information_schema.columns WHERE table_schema = 'due'
	UNION ALL
	SELECT 'version ' || version_id FROM due.migrations
	ORDER BY 1`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCurrent(t *testing.T, db *pgtest.DB, want bool) {
	t.Helper()
	if got, err := migrate.Check(t.Context(), db.Config()); got != want || err != nil {
		t.Fatalf("Check = %t, %v; want %t", got, err, want)
	}
}

func TestUpAndDown(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	wantCurrent(t, db, false)
	must(t, migrate.Down(t.Context(), db.Config(), 1))
	db.Want("", `SELECT to_regnamespace('due')`)

	must(t, migrate.Up(t.Context(), db.Config()))
	wantCurrent(t, db, true)
	installed := db.Text(contents)

	must(t, migrate.Down(t.Context(), db.Config(), 1))
	wantCurrent(t, db, false)
	status, err := migrate.Status(t.Context(), db.Config())
	must(t, err)
	for _, m := range status {
		if m.Applied != (m.Version < migrate.Latest()) {
			t.Errorf("one step down: %+v", m)
		}
	}

	must(t, migrate.Down(t.Context(), db.Config(), migrate.All))
	db.Want("sequence due.migrations_id_seq\ntable due.migrations", `
		SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
		WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'due'::regnamespace ORDER BY 1`)

	must(t, migrate.Up(t.Context(), db.Config()))
	db.Want(installed, contents)
}

func TestManyMigrateAtOnce(t *testing.T) {
	t.Parallel()
	routes := map[string]func(*pgtest.DB) *pgtest.DB{
		"direct":    func(db *pgtest.DB) *pgtest.DB { return db },
		"pgbouncer": (*pgtest.DB).PgBouncer,
	}
	for name, route := range routes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Empty(t)
			db.Exec(`ALTER DATABASE ` + db.Name + ` SET default_transaction_isolation = serializable`)
			cfg := route(db).Config()

			// An uncommitted schema of the same name stops the first, so that all find the database empty.
			gate := db.Begin()
			gate.Exec(`CREATE SCHEMA due`)
			var migrators errgroup.Group
			for range 3 {
				migrators.Go(func() error { return migrate.Up(t.Context(), cfg) })
			}
			db.WaitFor("3", `SELECT count(*) FROM pg_stat_activity WHERE datname = $1 AND wait_event_type = 'Lock'`, db.Name)
			gate.Rollback()

			must(t, migrators.Wait())
			db.Want(pgtest.New(t).Text(contents), contents)
			db.Want("0", `SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
				WHERE locktype = 'advisory' AND datname = $1`, db.Name)
		})
	}
}

func TestFailureChangesNothing(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	db.Exec(`
		CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''not today''; END';
		CREATE EVENT TRIGGER refuse ON ddl_command_start WHEN TAG IN ('REVOKE') EXECUTE FUNCTION refuse()`)

	if err := migrate.Up(t.Context(), db.Config()); err == nil || !strings.Contains(err.Error(), "not today") {
		t.Fatalf("Up = %v", err)
	}
	db.Want("", `SELECT to_regnamespace('due')`)
}

func TestNewerSchemaIsLeftAlone(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`INSERT INTO due.migrations (version_id, is_applied) VALUES ($1, true)`, migrate.Latest()+1)
	before := db.Text(contents)

	_, checked := migrate.Check(t.Context(), db.Config())
	for name, err := range map[string]error{
		"Check": checked,
		"Up":    migrate.Up(t.Context(), db.Config()),
		"Down":  migrate.Down(t.Context(), db.Config(), 1),
	} {
		if !errors.Is(err, migrate.ErrNewer) {
			t.Errorf("%s = %v, want ErrNewer", name, err)
		}
	}
	db.Want(before, contents)
}

func TestOwningTheSchemaIsEnough(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	owner := db.Role()

	err := migrate.Up(t.Context(), owner.Config())
	if err == nil {
		t.Fatal("a role with no rights created a schema")
	}
	_, remedy, _ := strings.Cut(err.Error(), "an administrator can run ")
	db.Exec(remedy)

	must(t, migrate.Up(t.Context(), owner.Config()))
	wantCurrent(t, owner.DB, true)
	must(t, migrate.Down(t.Context(), owner.Config(), migrate.All))
}

func TestScriptDoesWhatUpDoes(t *testing.T) {
	t.Parallel()
	db, want := pgtest.Empty(t), pgtest.New(t).Text(contents)
	bin, err := localpg.BinDir()
	must(t, err)
	apply := func(from int64) {
		script, err := migrate.SQL(from)
		must(t, err)
		psql := exec.Command(filepath.Join(bin, "psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", db.URL)
		psql.Stdin = strings.NewReader(script)
		pgtest.StartCommand(t, psql).WantExit(0)
		db.Want(want, contents)
	}

	apply(0)
	must(t, migrate.Down(t.Context(), db.Config(), 1))
	apply(migrate.Latest() - 1)

	if _, err := migrate.SQL(migrate.Latest() + 1); err == nil {
		t.Error("SQL accepted an unknown version")
	}
}

func TestOfSeveralHostsThePrimaryIsMigrated(t *testing.T) {
	t.Parallel()
	db, server := pgtest.OwnServer(t, nil)
	replica, _ := db.Replica(server)
	cfg, primary := replica.Config(), db.Config()
	cfg.Fallbacks = append(cfg.Fallbacks, &pgconn.FallbackConfig{Host: primary.Host, Port: primary.Port})
	if err := migrate.Down(t.Context(), cfg, migrate.All); err != nil {
		t.Fatal(err)
	}
	db.Want("", `SELECT to_regclass('due.tasks')`)
}
