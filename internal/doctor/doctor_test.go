package doctor_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/doctor"
	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func examine(t *testing.T, db *pgtest.DB, patience time.Duration) (findings []doctor.Finding) {
	t.Helper()
	must(t, pgx.BeginFunc(t.Context(), db.Pool, func(tx pgx.Tx) (err error) {
		findings, err = doctor.Examine(t.Context(), tx, doctor.Limits{Patience: patience, Try: 3})
		return err
	}))
	return findings
}

// patient is a database as one role sees it, and a superuser to mend it.
type patient struct {
	t         *testing.T
	db, admin *pgtest.DB
	patience  time.Duration
}

func newPatient(t *testing.T, db *pgtest.DB) patient {
	db.Exec(`
		CREATE SCHEMA "Shop";
		CREATE TABLE "Shop".orders (id bigint PRIMARY KEY, "orderNo" text CONSTRAINT numbered UNIQUE, status text);
		CREATE FUNCTION "Shop".release(id bigint) RETURNS void LANGUAGE sql AS '';
		INSERT INTO due.handlers (name, kind, target, key_column, when_status, set_status, call)
		VALUES ('o''clock', 'cancel', '"Shop".orders', 'orderNo', '{unpaid}', 'cancelled', '"Shop".release')`)
	return patient{t: t, db: db, admin: db, patience: time.Hour}
}

func (p patient) find(level doctor.Level, words string) (doctor.Finding, bool) {
	p.t.Helper()
	for _, f := range examine(p.t, p.db, p.patience) {
		if f.Level == level && strings.Contains(f.Message, words) {
			return f, true
		}
	}
	return doctor.Finding{}, false
}

func (p patient) waitFor(level doctor.Level, words string) (finding doctor.Finding) {
	p.t.Helper()
	pgtest.Eventually(p.t, string(level)+": "+words, func() (found bool) {
		finding, found = p.find(level, words)
		return found
	})
	return finding
}

// cure waits for a finding, runs the SQL that comes with it, and waits for it to go.
func (p patient) cure(level doctor.Level, words string) {
	p.t.Helper()
	finding := p.waitFor(level, words)
	for statement := range strings.Lines(finding.SQL) {
		p.admin.Exec(statement)
	}
	pgtest.Eventually(p.t, "the cure by "+finding.SQL, func() bool {
		_, found := p.find(level, words)
		return !found
	})
}

func (p patient) wantNoFault() {
	p.t.Helper()
	findings := examine(p.t, p.db, p.patience)
	if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Level == doctor.Fault }) {
		p.t.Errorf("a fault among %+v", findings)
	}
}

func TestEachMendWorks(t *testing.T) {
	t.Parallel()
	p := newPatient(t, pgtest.New(t))
	p.wantNoFault()
	for _, c := range []struct {
		harm  string
		level doctor.Level
		words string
	}{
		{`DROP INDEX due.tasks_key`, doctor.Fault, "due.tasks_key is missing"},
		{`DROP INDEX due.tasks_upserted`, doctor.Fault, "due.tasks_upserted is missing"},
		{`UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'due.history_key'::regclass`, doctor.Fault, "history_key is not valid"},
		{`ALTER TABLE "Shop".orders DROP CONSTRAINT numbered`, doctor.Fault, `"orderNo" has no index`},
		{`ALTER TABLE due.handlers DISABLE TRIGGER define`, doctor.Fault, "define on due.handlers is disabled"},
		{`ALTER TABLE due.tasks SET (autovacuum_enabled = off)`, doctor.Fault, "autovacuum is off for due.tasks"},
		{`GRANT UPDATE ON due.handlers TO PUBLIC`, doctor.Fault, "every role may write"},
		{`UPDATE due.handlers SET paused = true`, doctor.Warning, "o'clock is paused"},
		{`INSERT INTO due.tasks (handler, key) VALUES ('o''clock', 'x'); INSERT INTO "Shop".orders VALUES (1, 'x', 'unpaid');
		  SELECT due.run_due()`, doctor.Warning, "key 'x' is not a valid bigint"},
	} {
		p.db.Exec(c.harm)
		p.cure(c.level, c.words)
	}
}

func TestRights(t *testing.T) {
	t.Parallel()
	p := newPatient(t, pgtest.New(t))
	p.admin.Exec(`ALTER TABLE "Shop".orders ENABLE ROW LEVEL SECURITY; REVOKE ALL ON FUNCTION "Shop".release FROM PUBLIC`)
	p.db = p.admin.Role().DB
	p.cure(doctor.Fault, "lacks rights")
	p.cure(doctor.Fault, "o'clock cannot run")
	p.wantNoFault()
}

func TestDaemons(t *testing.T) {
	t.Parallel()
	p := newPatient(t, pgtest.New(t))
	p.waitFor(doctor.Warning, "no daemon is running")
	p.db.Exec(`
		INSERT INTO due.handlers (name, kind, url, secret) VALUES ('unsigned', 'run', 'http://127.0.0.1/', 'ABSENT');
		INSERT INTO due.tasks (handler, key, run_at) VALUES ('o''clock', 1, now() - interval '2 hours')`)
	p.waitFor(doctor.Fault, "no daemon is running")

	p.db.Daemon("PGDUE_HANDLERS=unsigned")
	p.waitFor(doctor.Fault, "no daemon runs o'clock")
	p.waitFor(doctor.Fault, "PGDUE_SECRET_ABSENT")

	p.db.Begin().Exec(`SELECT FROM due.tasks FOR UPDATE`)
	p.db.Daemon()
	p.waitFor(doctor.OK, "every handler has a live daemon")
	p.waitFor(doctor.Fault, "o'clock is 02:0")
}

func TestTimersAndSchedules(t *testing.T) {
	t.Parallel()
	p := newPatient(t, pgtest.New(t))
	p.db.Exec(`INSERT INTO due.timers (handler, delay) VALUES ('o''clock', '1 hour')`)
	p.wantNoFault()
	p.db.Exec(`ALTER TABLE "Shop".orders RENAME status TO state`)
	p.waitFor(doctor.Fault, "o'clock, timer at")

	p.db.Exec(`INSERT INTO "Shop".orders VALUES (1, '1', 'unpaid'); ALTER TABLE "Shop".orders RENAME state TO status`)
	p.db.Daemon()
	p.cure(doctor.Fault, "were missed")
	p.db.Want("1", `SELECT key FROM due.tasks`)

	p.db.Exec(`INSERT INTO due.schedules (name, cron, handler, key) VALUES ('leap', '0 0 30 2 *', 'o''clock', 1)`)
	p.waitFor(doctor.Fault, "leap makes no tasks")
}

func TestVacuum(t *testing.T) {
	t.Parallel()
	db, _ := pgtest.OwnServer(t, map[string]string{"autovacuum": "off"})
	p := newPatient(t, db)
	db.Exec(`
		INSERT INTO due.history (id, run_at, created_at, finished_at, handler, outcome)
		SELECT i, now(), now(), now(), 'gone', 'done' FROM generate_series(1, 60000) AS i;
		DELETE FROM due.history`)
	db.Pool.Reset() // a session reports its counts when it ends
	p.cure(doctor.Warning, "due.history has about 60000 dead rows")
	p.cure(doctor.Fault, "autovacuum is off")
	p.waitFor(doctor.Warning, "fsync is off")
}

func TestOnlySomeOfManyHandlersAreTried(t *testing.T) {
	t.Parallel()
	p := newPatient(t, pgtest.New(t))
	p.db.Exec(`
		CREATE FUNCTION gone() RETURNS void LANGUAGE sql AS '';
		INSERT INTO due.handlers (name, kind, call) SELECT 'work' || n, 'run', 'gone' FROM generate_series(1, 9) AS n;
		INSERT INTO due.tasks (handler) VALUES ('work9');
		DROP FUNCTION gone`)
	p.waitFor(doctor.Warning, "3 of 10 were tried afresh, and no daemon watches 7 of the rest; --try 10")
	p.waitFor(doctor.Fault, "work9 cannot run")
	if _, tried := p.find(doctor.Fault, "work8 cannot run"); tried {
		t.Error("a handler beyond the limit was tried")
	}

	p.db.Daemon()
	p.waitFor(doctor.OK, "3 of 10 were tried afresh, and the daemons answer for the rest")
	p.waitFor(doctor.Fault, "work8 cannot run")
}
