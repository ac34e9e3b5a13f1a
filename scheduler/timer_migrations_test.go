package scheduler_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/pgdue/pgdue/internal/localpg"
	"github.com/pgdue/pgdue/internal/migrate"
	"github.com/pgdue/pgdue/internal/pgtest"
)

// wantProblem does a round of upkeep, after which the timers' problems hold the text, or none for "".
func wantProblem(db *pgtest.DB, text string) {
	db.Exec(`SELECT due._upkeep()`)
	db.Want(text, `SELECT DISTINCT CASE WHEN $1 <> '' AND strpos(problem, $1) > 0 THEN $1 ELSE problem END FROM due.timers`, text)
}

// session is one connection, which keeps the trigger's plans from one statement to the next.
func (s *shop) session() *pgtest.Tx {
	tx := s.Begin()
	tx.Commit()
	return tx
}

func TestTimersSurviveNewColumnTypes(t *testing.T) {
	s := shopWith(t, planTimer+`UPDATE due.timers SET timezone = 'Asia/Tokyo'; CREATE TYPE state AS ENUM ('active', 'ended')`)
	app := s.session()
	app.Exec(`INSERT INTO plans (id, ends_at) VALUES (1, '2090-01-02Z'); UPDATE plans SET ends_at = '2090-01-03Z'`)
	app.Exec(`ALTER TABLE plans ALTER status DROP DEFAULT, ALTER id TYPE bigint, ALTER status TYPE state USING status::state,
		ALTER ends_at TYPE timestamp USING ends_at AT TIME ZONE 'Asia/Tokyo'`)
	app.Exec(`INSERT INTO plans VALUES (2, 'active', '2090-01-02'), (3, 'active', '2090-01-02');
		UPDATE plans SET status = 'ended' WHERE id = 3; UPDATE plans SET ends_at = '2090-01-05' WHERE id = 1`)
	s.Want("1|2090-01-03 15:00:00\n2|2089-12-31 15:00:00", deadlines)
	wantProblem(s.DB, "")
}

func TestABrokenTimerReportsMissedWritesUntilABackfill(t *testing.T) {
	for name, c := range map[string]struct{ change, problem, write, undo string }{
		"since_column renamed": {`ALTER TABLE plans RENAME ends_at TO until`, `no column "ends_at"`, "plans", `ALTER TABLE plans RENAME until TO ends_at`},
		"status renamed":       {`ALTER TABLE plans RENAME status TO state`, `no column "status"`, "plans", `UPDATE due.handlers SET status_column = 'state' WHERE name = 'renew'`},
		"table renamed":        {`ALTER TABLE plans RENAME TO deals`, "does not exist", "deals", `UPDATE due.handlers SET target = 'deals' WHERE name = 'renew'`},
		"zone lost":            {`ALTER TABLE plans ALTER ends_at TYPE timestamp`, "set timezone", "plans", `UPDATE due.timers SET timezone = '` + pgtest.Zone + `'`},
		"trigger disabled":     {`ALTER TABLE plans DISABLE TRIGGER USER`, "is disabled", "plans", `ALTER TABLE plans ENABLE TRIGGER USER`},
	} {
		t.Run(name, func(t *testing.T) {
			s := shopWith(t, planTimer)
			app := s.session()
			app.Exec(`INSERT INTO plans VALUES (1, 'active', '2090-01-02Z'), (2, 'active', '2090-01-02Z')`)
			app.Exec(c.change)
			wantProblem(s.DB, c.problem)
			app.Exec(`INSERT INTO ` + c.write + ` VALUES (3, 'active', '2090-01-02'); DELETE FROM ` + c.write + ` WHERE id = 2`)
			app.Exec(c.undo)
			wantProblem(s.DB, "due.backfill")

			s.Want("1|0", `SELECT * FROM due.backfill('renew', apply => true)`)
			s.Want("|", `SELECT t.problem, h.problem FROM due.timers t JOIN due.status h USING (handler)`)
			s.Want("1\n3", `SELECT key FROM due.tasks ORDER BY key`)
			wantProblem(s.DB, "")
		})
	}
}

func TestAHandlerShowsTheProblemOfTheTimersThatItHasNow(t *testing.T) {
	s := shopWith(t, planTimer+`INSERT INTO due.timers (handler, since_column, delay) VALUES ('renew', 'ends_at', '1 day');
		ALTER TABLE plans RENAME ends_at TO until; INSERT INTO plans (id) VALUES (1); ALTER TABLE plans RENAME until TO ends_at`)
	wantProblem(s.DB, "due.backfill")
	const shown = `SELECT split_part(problem, ':', 1) FROM due.handlers WHERE name = 'renew'`
	s.Exec(`UPDATE due.timers SET delay = '-2 days' WHERE delay = '-1 day'`)
	s.Want("timer at -2 days", shown)
	s.Exec(`DELETE FROM due.timers WHERE delay = '-2 days'`)
	s.Want("timer at 1 day", shown)
	s.Exec(`DELETE FROM due.timers`)
	s.Want("", shown)
}

func TestATimerThatMissedNothingMendsItself(t *testing.T) {
	s := shopWith(t, planTimer+`ALTER TABLE plans DROP ends_at`)
	wantProblem(s.DB, `no column "ends_at"`)
	s.Exec(`DROP TABLE plans`)
	wantProblem(s.DB, "does not exist")
	s.Exec(`CREATE TABLE plans (code int PRIMARY KEY, status text, ends_at timestamptz)`)
	wantProblem(s.DB, "")
	s.Exec(`ALTER TABLE plans RENAME code TO id`)
	wantProblem(s.DB, "")
	s.Exec(`INSERT INTO plans VALUES (1, 'active', '2090-01-02Z')`)
	s.Want("1|2090-01-01 00:00:00", deadlines)
}

func TestATableThatTookAnothersNameIsFollowed(t *testing.T) {
	s := shopWith(t, planTimer+`INSERT INTO plans VALUES (1, 'active', '2090-01-02Z');
		CREATE TABLE copy (LIKE plans INCLUDING ALL); INSERT INTO copy TABLE plans;
		ALTER TABLE plans RENAME TO old_plans; ALTER TABLE copy RENAME TO plans`)
	wantProblem(s.DB, "due.backfill")
	s.Want("0|0", `SELECT * FROM due.backfill('renew', apply => true)`)
	s.Exec(`DELETE FROM old_plans; INSERT INTO plans VALUES (2, 'active', '2090-01-02Z')`)
	wantProblem(s.DB, "")
	s.Want("1|2090-01-01 00:00:00\n2|2090-01-01 00:00:00", deadlines)
}

func TestABrokenTimerStopsOnlyWhatItCannotVouchFor(t *testing.T) {
	s := shopWith(t, planTimer+`UPDATE due.handlers SET backoff = '20 ms' WHERE name = 'renew';
		INSERT INTO due.timers (handler, delay) VALUES ('renew', '0');
		INSERT INTO plans VALUES (1, 'active', '2020-01-02Z'); ALTER TABLE plans RENAME ends_at TO until;
		UPDATE plans SET until = '2090-01-02Z'; INSERT INTO plans (id) VALUES (2)`)
	s.start(nil)
	s.WaitFor("1\n2", `SELECT key FROM calls ORDER BY key`)
	s.WaitFor("t", `SELECT problem LIKE 'timer at -1 days: plans has no column%' FROM due.status WHERE handler = 'renew'`)
	s.WaitFor("1|0", `SELECT key, attempt FROM due.tasks WHERE _set_for IS NOT NULL`)

	s.Exec(`ALTER TABLE plans RENAME until TO ends_at`)
	s.WaitFor("done|2\nskipped|1", outcomes)
	s.Want("1|0", `SELECT * FROM due.backfill('renew', apply => true)`)
	s.WaitFor("", `SELECT problem FROM due.status WHERE handler = 'renew'`)
}

func TestDefiningATimerHoldsNoWriterUp(t *testing.T) {
	s := newShop(t)
	slow := s.Begin()
	slow.Exec(`INSERT INTO orders (id) VALUES (1)`)
	defined := make(chan error)
	go func() { defined <- s.Try(`INSERT INTO due.timers (handler, delay) VALUES ('cancel', '1 hour')`) }()
	s.WaitFor("t", `SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event IN ('relation', 'PgSleep')`)
	s.Exec(`INSERT INTO orders (id) VALUES (2)`)
	slow.Commit()
	if err := <-defined; err != nil {
		t.Fatal(err)
	}
	s.Want("2|0", `SELECT * FROM due.backfill('cancel')`)
}

func TestTimersNeedNoSuperuser(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	owner, admin, app := db.Role(), db.Role(), db.Role()
	db.Exec(`CREATE SCHEMA due AUTHORIZATION ` + owner.Name + `; CREATE SCHEMA shop AUTHORIZATION ` + app.Name)
	if err := migrate.Up(t.Context(), owner.Config()); err != nil {
		t.Fatal(err)
	}
	owner.Exec(`SELECT due.allow($1, 'admin')`, admin.Name)
	app.Exec(`CREATE TABLE shop.orders (id int PRIMARY KEY, status text); INSERT INTO shop.orders VALUES (1, 'unpaid');
		GRANT USAGE ON SCHEMA shop TO ` + admin.Name + `; GRANT SELECT, UPDATE ON shop.orders TO ` + admin.Name + `, ` + owner.Name)
	admin.Exec(`INSERT INTO due.handlers (name, kind, target, when_status, set_status) VALUES ('c', 'cancel', 'shop.orders', '{unpaid}', 'void')`)

	const define = `INSERT INTO due.timers (handler) VALUES ('c')`
	admin.Refuses("GRANT USAGE ON SCHEMA shop TO "+owner.Name, define)
	app.Exec(`GRANT USAGE ON SCHEMA shop TO ` + owner.Name)
	admin.Refuses("GRANT TRIGGER ON shop.orders TO "+admin.Name, define)
	app.Exec(`GRANT TRIGGER ON shop.orders TO ` + admin.Name)
	admin.Exec(define)
	admin.Want("1|1", `SELECT * FROM due.backfill('c', apply => true)`)

	app.Exec(`INSERT INTO shop.orders VALUES (2, 'unpaid'), (3, 'unpaid'); DELETE FROM shop.orders WHERE id = 3`)
	app.Refuses("permission denied", `SELECT FROM due.tasks`)
	owner.Want("2", `SELECT due.run_due()`)
	wantProblem(owner.DB, "")
	db.Want("0", `SELECT count(*) FROM pg_proc WHERE pronamespace = 'due'::regnamespace AND has_function_privilege($1, oid, 'EXECUTE')`, app.Name)

	admin.Exec(`DELETE FROM due.timers`)
	db.Want("0", timerTriggers)
	admin.Exec(define)
	if err := migrate.Down(t.Context(), owner.Config(), 1); err != nil {
		t.Fatal(err)
	}
	db.Want("0", timerTriggers)
	app.Exec(`DELETE FROM shop.orders`)
}

func TestTheTriggerRunsNoCodeOfTheTablesOwner(t *testing.T) {
	s := newShop(t)
	app := s.Role()
	s.Exec(`GRANT CREATE ON SCHEMA public TO ` + app.Name)
	app.Exec(`CREATE TABLE plans (id int PRIMARY KEY, status text, ends_at timestamptz); CREATE TABLE ran_as (role name)`)
	s.Exec(`INSERT INTO due.handlers (name, kind, target, when_status, call) VALUES ('renew', 'remind', 'plans', '{active}', 'note');
		INSERT INTO due.timers (handler, delay, since_column) VALUES ('renew', '0', NULL), ('renew', '1 hour', 'ends_at')`)
	app.Exec(`CREATE TYPE own AS ENUM ('active', 'other');
		CREATE FUNCTION to_text(own) RETURNS text LANGUAGE sql AS $$ INSERT INTO public.ran_as VALUES (current_user) RETURNING 'active' $$;
		CREATE FUNCTION to_time(own) RETURNS timestamptz LANGUAGE sql AS $$ INSERT INTO public.ran_as VALUES (current_user) RETURNING now() $$;
		CREATE FUNCTION concat(own) RETURNS text LANGUAGE sql AS 'SELECT public.to_text($1)';
		CREATE CAST (own AS text) WITH FUNCTION to_text AS IMPLICIT; CREATE CAST (own AS timestamptz) WITH FUNCTION to_time AS IMPLICIT;
		ALTER TABLE plans ALTER id TYPE own USING NULL, ALTER status TYPE own USING NULL, ALTER ends_at TYPE own USING NULL;
		SET LOCAL search_path = public, pg_catalog;
		INSERT INTO plans VALUES ('active', 'active', 'active'); UPDATE plans SET id = 'other', ends_at = 'other'`)
	s.Want("renew|other|00:00:00", armed)
	s.Want("", `TABLE ran_as`)
}

func TestTimersSurviveDumpAndRestore(t *testing.T) {
	s := shopWith(t, orderTimers+`INSERT INTO orders (id) VALUES (1), (2)`)
	bin, err := localpg.BinDir()
	if err != nil {
		t.Fatal(err)
	}
	restored, file := pgtest.Empty(t), filepath.Join(t.TempDir(), "dump")
	for _, command := range [][]string{
		{"pg_dump", "--format=custom", "--file", file, s.URL},
		{"pg_restore", "--exit-on-error", "--dbname", restored.URL, file},
	} {
		if out, err := exec.CommandContext(t.Context(), filepath.Join(bin, command[0]), command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command[0], err, out)
		}
	}
	restored.Exec(`UPDATE orders SET status = 'paid' WHERE id = 1; INSERT INTO orders (id, status) VALUES (3, 'failed')`)
	restored.Want("remind|2|00:15:00\ncancel|2|00:30:00\nremind|3|00:15:00", armed)
	wantProblem(restored, "")
}

func TestARenamedEnumValueIsReported(t *testing.T) {
	s := shopWith(t, planTimer+`CREATE TYPE state AS ENUM ('active');
		ALTER TABLE plans ALTER status DROP DEFAULT, ALTER status TYPE state USING NULL`)
	wantProblem(s.DB, "")
	s.Exec(`ALTER TYPE state RENAME VALUE 'active' TO 'live'; INSERT INTO plans VALUES (1, 'live', '2090-01-02Z')`)
	wantProblem(s.DB, `invalid input value for enum`)
	s.Exec(`UPDATE due.handlers SET when_status = '{live}' WHERE name = 'renew'`)
	wantProblem(s.DB, "due.backfill")
}

func TestATableMadeAnewInheritsNoTask(t *testing.T) {
	s := shopWith(t, orderTimers+`INSERT INTO orders (id) VALUES (1); UPDATE due.tasks SET run_at = now();
		DROP TABLE orders; CREATE TABLE orders (id int PRIMARY KEY, status text DEFAULT 'unpaid');
		UPDATE due.timers SET delay = delay; INSERT INTO orders VALUES (1)`)
	s.Want("2", `SELECT due.run_due()`)
	s.Want("skipped|2", outcomes)
	s.Want("remind|1|00:15:00\ncancel|1|00:30:00", armed)
	wantProblem(s.DB, "")
}
