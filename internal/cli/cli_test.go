package cli_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgdue/pgdue/internal/migrate"
	"github.com/pgdue/pgdue/internal/pgtest"
)

// These tests are black box: they start the real binary.
func TestMain(m *testing.M) { pgtest.Main(m) }

const checkout = "../.."

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// placeOverdueOrder gives a migrated database one order that a daemon should cancel.
func placeOverdueOrder(db *pgtest.DB) {
	db.Exec(`
		CREATE TABLE public.orders (id bigint PRIMARY KEY, status text);
		INSERT INTO due.handlers (name, kind, target, when_status, set_status)
		VALUES ('cancel_unpaid', 'cancel', 'orders', '{unpaid}', 'cancelled');
		INSERT INTO orders VALUES (42, 'unpaid');
		INSERT INTO due.tasks (handler, key) VALUES ('cancel_unpaid', 42)`)
}

const orderStatus = `SELECT status FROM orders`

func waitForSchema(db *pgtest.DB) {
	db.WaitFor("t", `SELECT count(*) = 1 FROM pg_tables WHERE schemaname = 'due' AND tablename = 'tasks'`)
}

func TestMistakesAreExplained(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	for _, c := range []struct {
		args, env string
		code      int
		want      string
	}{
		{args: "drian", code: 2, want: `did you mean "drain"?`},
		{args: "migrate staus", code: 2, want: `did you mean "status"?`},
		{args: "demo --duration=20", code: 2, want: "--duration"},
		{args: "demo --duration=-1s", code: 2, want: "such as 20s"},
		{args: "migrate sql --from=999", code: 1, want: "no version 999"},
		{env: "PGDUE_WORKERS=many PGDUE_MAX_CONNS=1", code: 1, want: `PGDUE_WORKERS is "many"`},
		{env: "PGDUE_WORKERS=many PGDUE_MAX_CONNS=1", code: 1, want: `PGDUE_MAX_CONNS is "1"`},
		{env: "DATABASE_URL=postgres://shop:x@hunter2@127.0.0.1/shop", code: 1, want: "%40"},
		{args: "healthcheck", code: 1, want: "PGDUE_LISTEN is off"},
	} {
		p := pgtest.Start(t, append([]string{"DATABASE_URL=" + db.URL}, strings.Fields(c.env)...), strings.Fields(c.args)...)
		p.WantExit(c.code)
		wantText(t, p.Log(), c.want)
		if strings.Contains(p.Log(), "hunter2") {
			t.Errorf("%s: the password was printed", c.env)
		}
	}
	db.Want("", `SELECT to_regnamespace('due')`)
}

func TestSomeCommandsNeedNoSettings(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"version":     fmt.Sprint("schema ", migrate.Latest()),
		"--version":   fmt.Sprint("schema ", migrate.Latest()),
		"--help":      "DATABASE_URL",
		"migrate sql": "CREATE SCHEMA due",
	} {
		p := pgtest.Start(t, []string{"DATABASE_URL=not a URL"}, strings.Fields(args)...)
		p.WantExit(0)
		wantText(t, p.Stdout(), want)
	}
}
