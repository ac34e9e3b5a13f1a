package cli_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/pgdue/pgdue/internal/migrate"
	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestMigrateCommands(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	pending := func(args ...string) int { return strings.Count(db.Run(args...), "pending") }
	files, err := filepath.Glob(checkout + "/sql/migrations/*.sql")
	must(t, err)

	for _, step := range []struct {
		args string
		want int
	}{
		{"migrate status", len(files)},
		{"migrate", 0},
		{"migrate down", 1},
		{"migrate up", 0},
		{"migrate down --all", len(files)},
	} {
		if got := pending(strings.Fields(step.args)...); got != step.want {
			t.Fatalf("%s left %d migrations pending, want %d", step.args, got, step.want)
		}
	}
}

func TestOneStepDownAndUpKeepsTheTasks(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	placeOverdueOrder(db)

	db.Run("migrate", "down")
	db.Run("drain")
	db.Want("cancelled", orderStatus)
}

// The goose CLI is a flag parser around these same calls.
func TestDaemonAcceptsWhatGooseApplied(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	db.Exec(`CREATE SCHEMA due`)
	conn := stdlib.OpenDB(*db.Config())
	defer conn.Close()
	goose.SetTableName("due.migrations")
	goose.SetLogger(goose.NopLogger())
	run := func(command string, args ...string) {
		must(t, goose.RunContext(t.Context(), command, conn, checkout+"/sql/migrations", args...))
	}

	run("up")
	run("down-to", "0")
	db.Want("migrations", `SELECT tablename FROM pg_tables WHERE schemaname = 'due'`)
	run("up")

	placeOverdueOrder(db)
	db.Daemon("PGDUE_MIGRATE=false")
	db.WaitFor("cancelled", orderStatus)
}

func TestDaemonsStartTogetherOnAnEmptyDatabase(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	pooled := db.PgBouncer()
	var daemons []listening
	for _, route := range []*pgtest.DB{db, pooled, db, pooled} {
		daemons = append(daemons, startListening(t, route))
	}
	for _, daemon := range daemons {
		daemon.waitFor("/readyz", 200)
	}
	db.Want("t", `SELECT count(*) = count(DISTINCT version_id) FROM due.migrations`)
	placeOverdueOrder(db)
	db.WaitFor("cancelled", orderStatus)
}

func TestDaemonWaitsForSomeoneElseToMigrate(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	daemon := startListening(t, db, "PGDUE_MIGRATE=false")
	daemon.WaitForLog("migrat")
	daemon.waitFor("/readyz", 503)
	db.Want("", `SELECT to_regnamespace('due')`)

	db.Run("migrate")
	daemon.waitFor("/readyz", 200)
}

func TestOlderDaemonStopsAndHarmsNothing(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	placeOverdueOrder(db)
	db.Exec(`INSERT INTO due.migrations (version_id, is_applied) VALUES ($1, true)`, migrate.Latest()+1)

	for _, setting := range []string{"PGDUE_MIGRATE=true", "PGDUE_MIGRATE=false"} {
		daemon := db.Daemon(setting)
		daemon.WantExit(1)
		wantText(t, daemon.Log(), "newer", "upgrade pgdue")
	}
	db.Want("unpaid", orderStatus)
}

func TestPlainOwnerInstallsAndRuns(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	owner := db.Role()
	db.Exec(`CREATE SCHEMA due AUTHORIZATION ` + owner.Name + `; GRANT CREATE ON SCHEMA public TO ` + owner.Name)

	owner.Daemon()
	waitForSchema(db)
	placeOverdueOrder(owner.DB)
	db.WaitFor("cancelled", orderStatus)
}
