package cli_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

// operate starts a command whose arguments have no spaces.
func operate(t *testing.T, db *pgtest.DB, args string) *pgtest.Process {
	t.Helper()
	return pgtest.Start(t, []string{"DATABASE_URL=" + db.URL, "TZ=Asia/Tokyo"}, strings.Fields(args)...)
}

func wantRefusal(t *testing.T, db *pgtest.DB, args string, code int, parts ...string) {
	t.Helper()
	p := operate(t, db, args)
	p.WantExit(code)
	wantText(t, p.Log(), parts...)
}

// addDeadTasks gives the handler ship the dead tasks 1, 2 and 3, of a function that works from then on.
func addDeadTasks(db *pgtest.DB) {
	db.Exec(`
		CREATE FUNCTION ship() RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE E'no courier\x1b[2J'; END $$;
		INSERT INTO due.handlers (name, kind, call, max_attempts) VALUES ('ship', 'run', 'ship', 1);
		INSERT INTO due.tasks (handler, key, payload) SELECT 'ship', 'box-' || i, '{"n": 9007199254740993}' FROM generate_series(1, 3) AS i`)
	db.Run("drain")
	db.Exec(`CREATE OR REPLACE FUNCTION ship() RETURNS void LANGUAGE sql AS ''`)
}

func TestStatus(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	wantText(t, db.Run("status"), "No handlers yet")
	wantText(t, db.Run("status", "--json"), "[]")

	db.Exec(`
		INSERT INTO due.handlers (name, kind, go_func, paused) VALUES ('expire', 'run', 'f', true), ('注文取消', 'run', 'f', false);
		INSERT INTO due.tasks (handler, run_at) SELECT 'expire', now() - interval '72 hours' FROM generate_series(1, 120);
		INSERT INTO due.tasks (handler, run_at) VALUES ('expire', 'infinity'), ('注文取消', 'infinity')`)
	wantText(t, db.Run("status"), ""+
		"HANDLER   WAITING  DUE  RUNNING  DEAD   LAG  STATE\n"+
		"expire        121  120        0     0  3.0d  paused; no daemon\n"+
		"注文取消        1    0        0     0    0s  no daemon\n")
	wantText(t, db.Run("status", "--count-to=100"), "100+  100+")

	var handlers []struct {
		Handler string
		Due     int
		Lag     float64 `json:"lag_seconds"`
		Capped  bool
	}
	must(t, json.Unmarshal([]byte(db.Run("status", "--json", "--count-to=100")), &handlers))
	if h := handlers[0]; h.Handler != "expire" || h.Due != 100 || !h.Capped || h.Lag < 72*3600 {
		t.Errorf("got %+v", h)
	}
}

func TestExplain(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	addDeadTasks(db)
	db.Exec(`INSERT INTO due.tasks (handler, key, run_at) VALUES ('ship', 'box-1', 'infinity'), ('ship', 'box-1', '2100-01-01 00:00Z')`)

	p := operate(t, db, "explain box-1")
	p.WantExit(0)
	lines := strings.Split(p.Stdout(), "\n")
	wantText(t, lines[1], "dead", `no courier\x1b[2J`)
	wantText(t, lines[2], "2100-01-01 09:00:00 JST", "waiting")
	wantText(t, lines[3], "infinity")

	wantText(t, db.Run("explain", " BOX-1 ", "--json"), `"n": 9007199254740993`, `"at": "infinity"`)
	wantText(t, db.Run("explain", "'; DROP TABLE due.tasks; --"), "No task has the key")
	wantText(t, db.Run("explain", "--json", "--", "-1"), "[]")
	p = operate(t, db, "explain box-1 --limit=1")
	p.WantExit(0)
	wantText(t, p.Log(), "stops at 1 finished")
	if want := strings.Join(lines[:3], "\n") + "\n"; p.Stdout() != want {
		t.Errorf("got:\n%swant:\n%s", p.Stdout(), want)
	}

	db.Run("replay", "--id=2")
	db.Run("drain")
	wantText(t, db.Run("explain", "box-2"), "done", "failed earlier: no courier")
}

func TestPausePreviewResume(t *testing.T) {
	t.Parallel()
	direct := pgtest.New(t)
	placeOverdueOrder(direct)
	direct.Exec(`INSERT INTO due.tasks (handler, key) VALUES ('cancel_unpaid', 43)`)
	db := direct.PgBouncer()

	wantText(t, db.Run("pause", " Cancel_Unpaid"), "cancel_unpaid is paused")
	wantText(t, db.Run("pause", "--all"), "was paused already")
	wantText(t, db.Run("drain"), "it is paused")
	wantText(t, db.Run("preview", "cancel_unpaid"), "status was 'unpaid', set to 'cancelled'", "skipped", "no row of orders")
	wantRefusal(t, db, "preview cancel_unpaid --limit=1 --json", 0, `"key": "42"`, "the first 1")
	db.Want("unpaid", orderStatus)

	wantRefusal(t, db, "resume cancel_unpaid cancle", 1, `did you mean "cancel_unpaid"?`)
	db.Want("t", `SELECT paused FROM due.handlers`)
	wantText(t, db.Run("resume", "cancel_unpaid", "--json"), `"paused": false`, `"changed": true`)
	db.Run("drain")
	db.Want("cancelled", orderStatus)
	wantText(t, db.Run("preview", "cancel_unpaid"), "No task")
	db.Run("doctor")
}

func TestBrakeIsReleasedOnlyByName(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	placeOverdueOrder(db)
	db.Exec(`UPDATE due.handlers SET rate_limit = 1, pause_at_limit = true`)
	db.Run("drain")
	wantText(t, db.Run("status"), "paused by its brake")
	wantRefusal(t, db, "doctor", 1, "its brake paused it", "SET paused = false WHERE name = 'cancel_unpaid';", "found 1 fault")
	wantText(t, db.Run("resume", "--all"), "stays paused by its brake")
	db.Want("t", `SELECT paused FROM due.handlers`)
	wantText(t, db.Run("resume", "cancel_unpaid"), "is resumed")
	db.Want("f", `SELECT paused FROM due.handlers`)
}

func TestReplay(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	addDeadTasks(db)
	wantRefusal(t, db, "replay --id=1,99", 1, "nothing was replayed: task 99 is not in the history")
	db.Want("0", `SELECT count(*) FROM due.tasks`)
	wantRefusal(t, db, "replay 1", 1, "give --id 1")

	wantText(t, db.Run("replay", "ship", "--id=1", "--id=1"), "Replayed 1 task.")
	wantRefusal(t, db, "replay --id=1", 1, "waiting or running already")
	wantText(t, db.Run("replay", "ship", "--json"), `"replayed": 2`)
	db.Run("drain")
	db.Want("done|3", `SELECT outcome, count(*) FROM due.history GROUP BY 1`)
	wantText(t, db.Run("replay", "ship"), "Replayed 0 tasks.")
}

func TestLongCommandShowsProgressAndCanBeInterrupted(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	addDeadTasks(db)
	rival := db.Begin()
	rival.Exec(`SELECT FROM due.history FOR UPDATE`)

	p := operate(t, db, "replay ship")
	p.WaitForLog("still replaying")
	p.Signal(os.Interrupt)
	p.WantExit(1)
	wantText(t, p.Log(), "interrupted")
	db.WaitFor("0", `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgdue command'`)
	rival.Rollback()
	db.Want("0", `SELECT count(*) FROM due.tasks`)
}

func TestOperatorsMistakesAreExplained(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	placeOverdueOrder(db)
	wantRefusal(t, db, "status --jsno", 2, `did you mean "--json"?`)
	wantRefusal(t, db, "status --count-to=0", 2, "give 1 to")
	wantRefusal(t, db, "explain", 2, "<key>")
	wantRefusal(t, db, "preview cancel_unpaid --limit=0", 2, "give 1 to")
	wantRefusal(t, db, "preview cancel", 1, `did you mean "cancel_unpaid"?`)
	wantRefusal(t, db, "replay", 2, "--id 42")
	wantRefusal(t, db, "pause", 2, "or --all")
	wantRefusal(t, db, "resume cancel_unpaid --all", 2, "or --all")
	wantRefusal(t, db, "doctor --patience=-1s", 2, "such as 5m")

	reader := db.Role()
	wantRefusal(t, reader.DB, "status", 1, "due.allow('"+reader.Name)
	db.Exec(`SELECT due.allow($1, 'read')`, reader.Name)
	wantText(t, reader.Run("status"), "cancel_unpaid")
	wantText(t, reader.Run("explain", "42"), "cancel_unpaid")
	wantRefusal(t, reader.DB, "pause cancel_unpaid", 1, "'admin'")
}

func TestCommandsSayWhenTheDatabaseIsMissing(t *testing.T) {
	t.Parallel()
	down, server := pgtest.OwnServer(t, nil)
	must(t, server.Shutdown(t.Context()))
	empty := pgtest.Empty(t)
	for _, args := range []string{"status", "explain 1", "preview h", "replay h", "pause h", "resume --all", "doctor"} {
		wantRefusal(t, down, args, 1, "cannot reach the database")
		wantRefusal(t, empty, args, 1, "run pgdue migrate")
	}
}

func TestExplainFindsAKeyAsTheDashboardDoes(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`
		INSERT INTO due.handlers (name, kind, go_func) VALUES ('ship', 'run', 'ship');
		INSERT INTO due.tasks (handler, key) VALUES ('ship', 'SO-42')`)
	wantText(t, db.Run("explain", " #so-42"), "ship")
}
