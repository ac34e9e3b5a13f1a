package scheduler_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/migrate"
	"github.com/pgdue/pgdue/internal/pgtest"
)

// member returns a login role with a level of due.allow, or with none.
func (s *shop) member(level string) *pgtest.Role {
	s.t.Helper()
	role := s.Role()
	if level != "" {
		s.Exec(`SELECT due.allow($1, $2)`, role.Name, level)
	}
	return role
}

// withEverySetting gives a value to each setting that pgdue's SQL reads, for the rest of the transaction.
func withEverySetting(t *testing.T, value string) string {
	t.Helper()
	var sql strings.Builder
	for _, name := range settingName.FindAllStringSubmatch(migrationScript(t), -1) {
		fmt.Fprintf(&sql, "SET LOCAL %s = '%s';", name[1], value)
	}
	return sql.String()
}

var settingName = regexp.MustCompile(`current_setting\('(due\.\w+)'`)

var settingValues = []string{"on", "0", "1", "true", "forged"}

func TestBelowAdminOnlyATasksOwnColumnsCanBeWritten(t *testing.T) {
	s := newShop(t)
	const rights = `
		SELECT right_name || ' ' || relname || coalesce(' (' || string_agg(attname, ', ' ORDER BY attname) || ')', '')
		FROM pg_class c CROSS JOIN unnest('{INSERT,UPDATE,REFERENCES,DELETE,TRUNCATE,TRIGGER}'::text[]) AS right_name
		LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND right_name IN ('INSERT', 'UPDATE', 'REFERENCES')
		WHERE relnamespace = 'due'::regnamespace AND relkind IN ('r', 'v', 'S')
		  AND CASE WHEN attnum IS NULL THEN has_table_privilege($1, c.oid, right_name) ELSE has_column_privilege($1, c.oid, attnum, right_name) END
		GROUP BY right_name, relname
		UNION ALL
		SELECT 'EXECUTE ' || proname FROM pg_proc
		WHERE pronamespace = 'due'::regnamespace AND prosecdef AND has_function_privilege($1, oid, 'EXECUTE')
		UNION ALL
		SELECT 'CREATE' WHERE has_schema_privilege($1, 'due', 'CREATE')
		ORDER BY 1`
	s.Exec(`INSERT INTO due.timers (handler) VALUES ('cancel')`)
	s.Want("", rights, s.member("").Name)
	s.Want("", rights, s.member("read").Name)
	s.Want(`DELETE tasks
EXECUTE _publish
EXECUTE _upsert
INSERT tasks (expires_at, handler, idempotency_key, key, payload, priority, run_at, traceparent)
TRUNCATE tasks
UPDATE tasks (expires_at, key, payload, priority, run_at, traceparent)`, rights, s.member("enqueue").Name)

	admin := s.member("admin")
	admin.Refuses("only the owner", `SELECT due.allow($1, 'read')`, admin.Name)
	s.member("read").Refuses("permission denied", `SELECT FROM due.handlers FOR SHARE`)
}

func TestACallersOwnCodeNeverRunsWithTheOwnersRights(t *testing.T) {
	s := newShop(t)
	web := s.member("enqueue")
	s.Exec(`INSERT INTO due.subscriptions VALUES ('topic', 'note'), ('due.note.withdrawn', 'send');
		INSERT INTO due.timers (handler) VALUES ('cancel');
		GRANT ALL ON orders TO PUBLIC; CREATE SCHEMA own AUTHORIZATION ` + web.Name)
	tx := web.Begin()
	tx.Exec(`
		CREATE FUNCTION own.check_rights() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
			ASSERT current_user = session_user, 'ran as ' || current_user;
			RETURN true;
		END $$;
		CREATE TYPE own.key AS (n int);
		CREATE FUNCTION own.as_text(own.key) RETURNS text LANGUAGE sql AS 'SELECT own.check_rights()::pg_catalog.text';
		CREATE CAST (own.key AS text) WITH FUNCTION own.as_text AS IMPLICIT;
		CREATE FUNCTION own.btrim(text) RETURNS text LANGUAGE sql AS 'SELECT $1 WHERE own.check_rights()';
		CREATE FUNCTION own.now() RETURNS timestamptz LANGUAGE sql AS 'SELECT pg_catalog.now() WHERE own.check_rights()';
		CREATE DOMAIN pg_temp.text AS pg_catalog.text CHECK (own.check_rights());
		CREATE DOMAIN pg_temp.timestamptz AS pg_catalog.timestamptz CHECK (own.check_rights());
		CREATE TEMP VIEW inserted AS SELECT * FROM due.tasks WHERE own.check_rights();
		CREATE TEMP VIEW deleted AS SELECT * FROM due.tasks WHERE own.check_rights();
		SET search_path = own, pg_temp, public, pg_catalog;

		SELECT due.enqueue('note', ROW(1)::own.key, idempotency_key => 'a'), due.schedule('note', ROW(1)::own.key),
		       due.publish('topic', ROW(1)::own.key);
		UPDATE due.tasks SET payload = '1', traceparent = 'x';
		INSERT INTO orders VALUES (1); UPDATE orders SET status = 'paid'; TRUNCATE orders;
		DELETE FROM due.tasks; TRUNCATE due.tasks`)
	tx.Want("note|2\nsend|2", `SELECT handler, count(*) FROM due.history WHERE key = 'true' GROUP BY 1 ORDER BY 1`)
	tx.Refuses("permission denied", `CREATE TEMP TABLE bait (LIKE due.tasks);
		CREATE TRIGGER bait BEFORE INSERT ON bait FOR EACH ROW EXECUTE FUNCTION due._admit_task()`)
}

func TestNoSettingLetsACallerWriteOrHideHistory(t *testing.T) {
	s := newShop(t)
	web := s.member("enqueue")
	for _, value := range settingValues {
		web.Exec(withEverySetting(t, value) + `SELECT due.enqueue('note'); DELETE FROM due.tasks; SELECT due.enqueue('note'); TRUNCATE due.tasks`)
		web.Refuses("priority is 10", withEverySetting(t, value)+`SELECT due.enqueue('note'); UPDATE due.tasks SET priority = 10`)
	}
	s.Want(fmt.Sprintf("deleted by %s|%d", web.Name, 2*len(settingValues)), `SELECT detail, count(*) FROM due.history GROUP BY 1`)
}

func TestNoSettingHidesATimersWithdrawalFromHistory(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.timers (handler, delay) VALUES ('cancel', '1 hour'); GRANT ALL ON orders TO PUBLIC`)
	writer := s.member("")
	for i, value := range settingValues {
		writer.Exec(withEverySetting(t, value) + fmt.Sprintf(`
			INSERT INTO orders VALUES (%d);
			UPDATE orders SET status = 'paid' WHERE id = %[1]d;
			UPDATE orders SET status = 'unpaid' WHERE id = %[1]d`, i))
	}
	s.Want("0", `SELECT last_value - (SELECT count(*) FROM due.tasks) - (SELECT count(*) FROM due.history) FROM due.tasks_id_seq`)
	s.Want("status is 'paid'", `SELECT DISTINCT detail FROM due.history`)
}

func TestACauseCannotBeForged(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.subscriptions VALUES ('due.cancel.done', 'send')`)
	s.order(4, "cancel")
	s.Exec(`SELECT due.run_due()`)
	web := s.member("enqueue")
	web.Refuses("kept for outcomes", `SELECT due.publish(' due.cancel.done', 5)`)
	web.Refuses("permission denied", `INSERT INTO due.tasks (handler, cause) VALUES ('send', '{}')`)

	// A real cause must not come to vouch for another order, or another payload.
	web.Exec(`UPDATE due.tasks SET key = 5 WHERE key = '1'; UPDATE due.tasks SET payload = '{"refund": 100}' WHERE key = '2';
		SELECT due.schedule('send', 3, payload => '{"refund": 100}'); UPDATE due.tasks SET run_at = 'infinity' WHERE key = '4'`)
	s.Want("4", `SELECT key FROM due.tasks WHERE cause IS NOT NULL`)
}

func TestExtremeTasksHoldUpNoOther(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET max_attempts = 1, max_lateness = '100 years';
		INSERT INTO due.subscriptions VALUES ('due.dead', 'send'), ('due.note.done', 'send')`)
	web := s.member("enqueue")
	for _, values := range [][2]string{
		{"run_at", `'0001-01-01 00:00+15'`}, {"run_at", `'294276-12-31 23:59:59+00'`},
		{"expires_at", `'4713-01-01 BC'`}, {"expires_at", `'-infinity'`}, {"expires_at", `'294276-12-31 23:59:59+00'`},
		{"payload", `'null'`}, {"payload", `'1e131071'`}, {"payload", `(repeat('[', 10001) || repeat(']', 10001))::jsonb`},
		{"priority", `-9`}, {"idempotency_key", `repeat('é', 256)`}, {"traceparent", `repeat('0', 100000)`},
	} {
		web.Exec(fmt.Sprintf(`INSERT INTO due.tasks (handler, key, %s) SELECT name, 0, %s FROM due.handlers`, values[0], values[1]))
	}
	web.Exec(`INSERT INTO due.tasks (handler, key) SELECT name, key FROM due.handlers,
		unnest(ARRAY['', E'\n', '%s %1$I', $$'); DROP TABLE orders; --$$, '1e999999', repeat('9', 512)]) AS key`)
	s.order(1, "cancel")
	web.Exec(`SELECT due.enqueue('note', 1), due.enqueue('send', 1)`)
	s.drain(succeed)
	s.Want("cancel|done\nnote|done\nsend|done\nsend|done", `SELECT handler, outcome FROM due.history WHERE key = '1' ORDER BY 1`)
	s.Want("3|294276", `SELECT count(*), extract(year FROM min(run_at) AT TIME ZONE 'UTC') FROM due.tasks`)
}

func TestNamesAndStatusesStayTextInEveryStatement(t *testing.T) {
	s := newShop(t)
	for i, odd := range []string{`'; SELECT 1/0; --`, `"); %s %1$I %`, `$$ $sql$ \' \`, "a.b(c)\n-- é", `{"x",NULL}`} {
		name := func(prefix string) string { return pgx.Identifier{prefix + odd}.Sanitize() }
		table, call, handler := name("s")+"."+name("t"), name("s")+"."+name("f"), fmt.Sprint(i, strings.NewReplacer("\n", "", ",", "").Replace(odd))
		s.Exec(fmt.Sprintf(`CREATE SCHEMA %[1]s; CREATE DOMAIN %[1]s.%[2]s AS text;
			CREATE TABLE %[3]s (%[4]s %[1]s.%[2]s PRIMARY KEY, %[5]s text, %[6]s timestamptz DEFAULT now());
			CREATE FUNCTION %[7]s(text) RETURNS text LANGUAGE sql AS 'SELECT $1'`, name("s"), name("d"), table, name("k"), name("c"), name("w"), call))
		s.Exec(`INSERT INTO due.handlers (name, kind, target, key_column, status_column, when_status, set_status, call)
			VALUES ($1, 'cancel', $2, 'k' || $3, 'c' || $3, ARRAY[$3], 'x' || $3, $4)`, handler, table, odd, call)
		s.Exec(`INSERT INTO `+table+` VALUES ('old' || $1::text, $1)`, odd)
		s.Exec(`INSERT INTO due.timers (handler, since_column) VALUES ($1, 'w' || $2)`, handler, odd)
		s.Exec(`INSERT INTO `+table+` VALUES ($1::text, $1)`, odd)
		s.Want("1", `SELECT would_arm FROM due.backfill($1, apply => true)`, handler)
		s.Want("2", `SELECT due.run_due()`)
		s.Want("2", `SELECT count(*) FROM `+table+` WHERE `+name("c")+` = 'x' || $1`, odd)
		s.Want("done|t", `SELECT outcome, result #>> '{}' = key FROM due.history WHERE key = $1`, odd)
	}
}
func migrationScript(t *testing.T) string {
	t.Helper()
	script, err := migrate.SQL(0)
	if err != nil {
		t.Fatal(err)
	}
	return script
}

func TestTwoSnapshotsCannotEachAddHalfOfALoop(t *testing.T) {
	s := newShop(t)
	late := s.Begin("ISOLATION LEVEL REPEATABLE READ")
	late.Want("0", `SELECT count(*) FROM due.subscriptions`)
	s.Exec(`INSERT INTO due.subscriptions VALUES ('due.note.done', 'send')`)
	late.Refuses("40001", `INSERT INTO due.subscriptions VALUES ('due.send.done', 'note')`)
}
