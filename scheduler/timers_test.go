package scheduler_test

import (
	"strings"
	"testing"
)

const (
	// armed lists each task with how long after its "since" it is due.
	armed = `SELECT handler, key, run_at - _since FROM due.tasks ORDER BY key, run_at, handler`
	// deadlines lists each task's time in UTC.
	deadlines = `SELECT key, run_at AT TIME ZONE 'UTC' FROM due.tasks ORDER BY key, run_at`
	endings   = `SELECT handler, key, outcome, detail FROM due.history ORDER BY finished_at, id`
	taskCount = `SELECT count(*) FROM due.tasks`

	orderTimers = `
		INSERT INTO due.handlers (name, kind, target, when_status, call) VALUES ('remind', 'remind', 'orders', '{unpaid,failed}', 'note');
		INSERT INTO due.timers (handler, delay) VALUES ('remind', '15 minutes'), ('cancel', '30 minutes');`
	planTimer = `
		CREATE TABLE plans (id int PRIMARY KEY, status text DEFAULT 'active', ends_at timestamptz);
		INSERT INTO due.handlers (name, kind, target, when_status, call) VALUES ('renew', 'remind', 'plans', '{active}', 'note');
		INSERT INTO due.timers (handler, since_column, delay) VALUES ('renew', 'ends_at', '-1 day');`
)

func shopWith(t *testing.T, definitions string) *shop {
	t.Helper()
	s := newShop(t)
	s.Exec(definitions)
	return s
}

func TestTimersRemindAndCancel(t *testing.T) {
	s := shopWith(t, orderTimers)
	s.Exec(`UPDATE due.timers SET delay = '1 second' WHERE handler = 'cancel'; UPDATE due.timers SET delay = '0' WHERE handler = 'remind';
		UPDATE due.handlers SET paused = true WHERE name = 'cancel'`)
	s.start(nil)
	s.Exec(`INSERT INTO orders (id) VALUES (1), (2)`)
	s.WaitFor("1\n2", `SELECT key FROM calls ORDER BY key`)
	s.Exec(`UPDATE orders SET status = 'paid' WHERE id = 2; UPDATE due.handlers SET paused = false`)
	s.WaitFor("1|cancelled\n2|paid", `SELECT id, status FROM orders ORDER BY id`)
	s.Want("1|done\n2|withdrawn", `SELECT key, outcome FROM due.history WHERE handler = 'cancel' ORDER BY key`)
}

func TestTimersFollowTheStatus(t *testing.T) {
	s := shopWith(t, orderTimers)
	s.Exec(`INSERT INTO orders (id, status) VALUES (1, 'unpaid'), (2, 'paid')`)
	s.Want("remind|1|00:15:00\ncancel|1|00:30:00", armed)
	const reminder = `SELECT id, run_at FROM due.tasks WHERE handler = 'remind'`
	first := s.Text(reminder)

	s.Exec(`UPDATE orders SET product = 2; UPDATE orders SET status = 'failed' WHERE id = 1; UPDATE orders SET id = 3 WHERE id = 1`)
	s.Want(first, reminder)
	s.Want("remind|3|00:15:00", armed)

	s.Exec(`UPDATE orders SET status = 'paid'`)
	s.Exec(`INSERT INTO orders (id) VALUES (3) ON CONFLICT (id) DO UPDATE SET status = 'failed'`)
	s.Exec(`INSERT INTO orders (id) VALUES (3) ON CONFLICT DO NOTHING`)
	s.Want("t", `SELECT run_at > $1::timestamptz FROM due.tasks`, strings.Split(first, "|")[1])

	s.Exec(`DELETE FROM orders`)
	tx := s.Begin()
	if _, err := tx.Conn.PgConn().CopyFrom(t.Context(), strings.NewReader("4\tfailed\n5\tpaid\n"), "COPY orders (id, status) FROM STDIN"); err != nil {
		t.Fatal(err)
	}
	tx.Commit()
	s.Exec(`TRUNCATE orders`)
	s.Want(`cancel|1|withdrawn|status is 'failed'
remind|3|withdrawn|status is 'paid'
remind|3|withdrawn|the row was deleted
remind|4|withdrawn|the table was truncated`, endings)
	s.Want("0", taskCount)
}

func TestTimersThatReadARowAlikeKeepTheirOwnTasks(t *testing.T) {
	s := shopWith(t, orderTimers+`INSERT INTO due.timers (handler, delay) VALUES ('remind', '45 minutes');
		INSERT INTO orders (id) VALUES (1), (2), (3); UPDATE orders SET id = 4, status = 'failed' WHERE id = 1;
		UPDATE orders SET status = 'paid' WHERE id = 2; DELETE FROM orders WHERE id = 3`)
	s.Want("remind|4|00:15:00\nremind|4|00:45:00", armed)
	s.Exec(`ALTER TABLE orders RENAME status TO state; INSERT INTO orders (id) VALUES (5); ALTER TABLE orders RENAME state TO status`)
	s.Exec(`SELECT due._upkeep()`)
	s.Want("3", `SELECT count(*) FROM due.timers WHERE problem LIKE '%due.backfill%'`)
}

func TestTimersFollowAColumn(t *testing.T) {
	s := shopWith(t, planTimer)
	s.Exec(`INSERT INTO plans (id, ends_at) VALUES (1, '2020-03-10Z'), (2, NULL), (3, 'infinity'), (4, '294276-12-31Z')`)
	s.Want("1|2020-03-09 00:00:00", deadlines)
	id := s.Text(`SELECT id FROM due.tasks`)
	s.Exec(`UPDATE plans SET ends_at = '2020-04-10Z' WHERE id = 1`)
	s.Want("1|2020-04-09 00:00:00", deadlines)
	s.Want(id, `SELECT id FROM due.tasks`)

	s.Want("1", `SELECT due.run_due()`)
	s.Exec(`UPDATE plans SET id = 5 WHERE id = 1`)
	s.Want("0", taskCount)
	s.Exec(`UPDATE plans SET ends_at = '2090-01-02Z' WHERE id = 5; UPDATE plans SET ends_at = '-infinity' WHERE id = 2`)
	s.Want("2|0001-01-02 00:00:00\n5|2090-01-01 00:00:00", deadlines)

	s.Exec(`UPDATE plans SET ends_at = NULL WHERE id = 2; UPDATE due.tasks SET run_at = now()`)
	s.drain(nil)
	s.Want("renew|1|done|\nrenew|2|withdrawn|ends_at holds no deadline\nrenew|5|done|", endings)
	s.Want("1", `SELECT due.replay(id => max(id)) FROM due.history WHERE key = '5'`)
	s.drain(nil)
	s.Want("1\n5\n5", `SELECT key FROM calls ORDER BY n`)
}

func TestTimersCountInTheirOwnZone(t *testing.T) {
	for name, c := range map[string]struct{ column, value, zone, delay, want string }{
		"date":                     {"date", "2027-07-01", "asia/tokyo", "9 hours", "2027-07-01 00:00:00"},
		"timestamp":                {"timestamp(0)", "2027-07-01 12:00", "CET", "0", "2027-07-01 10:00:00"},
		"a day over a change":      {"timestamptz", "2027-03-14 12:00-04", "America/New_York", "-1 day", "2027-03-13 17:00:00"},
		"hours over a change":      {"timestamptz", "2027-03-14 12:00-04", "America/New_York", "-24 hours", "2027-03-13 16:00:00"},
		"a month less 30 days":     {"timestamptz", "2027-02-01 12:00Z", "", "1 month -30 days", "2027-01-30 12:00:00"},
		"a day in no zone, domain": {"moment", "2027-04-04 00:00Z", "", "-1 day", "2027-04-03 00:00:00"},
	} {
		t.Run(name, func(t *testing.T) {
			s := shopWith(t, `CREATE DOMAIN moment AS timestamptz; CREATE TABLE events (id int PRIMARY KEY, "startsAt" `+c.column+`);
				INSERT INTO due.handlers (name, kind, target, call) VALUES ('soon', 'remind', 'events', 'note')`)
			s.Exec(`INSERT INTO due.timers (handler, since_column, timezone, delay) VALUES ('soon', 'startsAt', $1, $2::text::interval)`, c.zone, c.delay)
			s.Exec(`SET LOCAL datestyle = 'SQL, DMY'; INSERT INTO events VALUES (1, '` + c.value + `'), (2, 'infinity')`)
			s.Want("1|"+c.want, deadlines)
		})
	}
}

func TestTimersTakeAnyKeyAndStatusType(t *testing.T) {
	for name, c := range map[string]struct{ keyType, key, statusType, listed, written, cancelled string }{
		"uuid and enum":       {"uuid", "0b0e7a3c-1111-4222-8333-444455556666", "state", "open", "open", "void"},
		"text and integer":    {"text", `it's "x"; --%s $1`, "smallint", "00", "0", "9"},
		"varchar and boolean": {"varchar(3)", "", "boolean", "yes", "true", "false"},
		"char and char":       {"char(5)", "ab", "char(6)", "open", "open", "void"},
		"numeric and numeric": {"numeric(30)", "9007199254740993", "numeric(3,1)", "1", "1", "2"},
		"trailing zeros":      {"numeric", "100", "numeric(6,3)", "10.05", "10.05", "2"},
		"bigint and odd text": {"bigint", "-1", "text", `$sql$'%s\`, `$sql$'%s\`, "100%"},
	} {
		t.Run(name, func(t *testing.T) {
			s := shopWith(t, `CREATE TYPE state AS ENUM ('open', 'void'); CREATE SCHEMA shop;
				CREATE TABLE shop."Order %s" ("order'Id" `+c.keyType+` PRIMARY KEY, "loop" `+c.statusType+`)`)
			s.Exec(`INSERT INTO due.handlers (name, kind, target, status_column, when_status, set_status)
				VALUES ('it''s %s', 'cancel', 'shop."Order %s"', 'loop', ARRAY[$1], $2)`, c.listed, c.cancelled)
			s.Exec(`INSERT INTO due.timers (handler) VALUES ('it''s %s')`)
			s.Exec(`INSERT INTO shop."Order %s" VALUES ($1::text::`+c.keyType+`, $2::text::`+c.statusType+`)`, c.key, c.written)
			s.drain(nil)
			s.Want(c.key+"|done", `SELECT key, outcome FROM due.history`)
		})
	}
}

func TestTimersFollowAGeneratedColumnOnlyIfItIsStored(t *testing.T) {
	s := shopWith(t, `ALTER TABLE orders ADD placed date DEFAULT '2100-01-01', ADD ends date GENERATED ALWAYS AS (placed + 7) STORED;
		INSERT INTO due.timers (handler, since_column, timezone) VALUES ('cancel', 'ends', 'UTC');
		INSERT INTO orders (id) VALUES (1)`)
	s.Want("t", `SELECT run_at = '2100-01-08 00:00+00' FROM due.tasks`)

	if hasVirtualColumns := s.Text(`SELECT current_setting('server_version_num')::int >= 180000`) == "t"; hasVirtualColumns {
		s.Exec(`ALTER TABLE orders ADD closes date GENERATED ALWAYS AS (placed + 9)`)
		s.Refuses(`"closes" is a virtual generated column`, `UPDATE due.timers SET since_column = 'closes'`)
	}
}

func TestBadTimersAreRefused(t *testing.T) {
	s := shopWith(t, orderTimers+planTimer+`ALTER TABLE plans ADD ends_on date, ADD local timestamp;
		CREATE TABLE days (day date PRIMARY KEY); CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent);
		CREATE TABLE ratios (ratio float8 PRIMARY KEY); CREATE TABLE prices (price money PRIMARY KEY);
		INSERT INTO due.handlers (name, kind, target, call) VALUES ('ratio', 'remind', 'ratios', 'note'), ('price', 'remind', 'prices', 'note');
		INSERT INTO due.handlers (name, kind, target, call) VALUES ('daily', 'remind', 'days', 'note'), ('kin', 'remind', 'parent', 'note')`)
	for values, want := range map[string]string{
		`'cancle', '1 hour', NULL, NULL`:           `did you mean "cancel"`,
		`'cancel', '1 hour', NULL, NULL`:           "only one timer",
		`'note', '1 hour', NULL, NULL`:             "no target",
		`'daily', '1 hour', NULL, NULL`:            "of type date",
		`'ratio', '1 hour', NULL, NULL`:            "of type double precision",
		`'price', '1 hour', NULL, NULL`:            "of type money",
		`'kin', '1 hour', NULL, NULL`:              "use partitions",
		`'remind', '-1 hour', NULL, NULL`:          "since_column",
		`'remind', '1000 years', NULL, NULL`:       "within 100 years",
		`'remind', NULL, NULL, NULL`:               "delay is NULL",
		`'renew', '0', 'end_at', NULL`:             `did you mean "ends_at"`,
		`'renew', '0', 'status', NULL`:             "of type text",
		`'renew', '0', 'ends_on', NULL`:            "set timezone",
		`'renew', '0', 'local', NULL`:              "set timezone",
		`'renew', '0', 'local', 'Europe/Pariss'`:   `did you mean "Europe/Paris"`,
		`'renew', '0', 'local', 'UTC+8'`:           "not an IANA name",
		`'renew', '0', 'local', 'posix/Asia/Aden'`: "not an IANA name",
	} {
		s.Refuses(want, `INSERT INTO due.timers (handler, delay, since_column, timezone) VALUES (`+values+`)`)
	}
	s.Refuses(`no column "ends_at"`, `UPDATE due.handlers SET target = 'orders' WHERE name = 'renew'`)
	s.Refuses("no target", `UPDATE due.handlers SET kind = 'run', target = NULL, when_status = NULL WHERE name = 'renew'`)
	s.Refuses("no timer", `SELECT due.backfill('note')`)
}

const timerTriggers = `SELECT count(*) FROM pg_trigger WHERE tgname LIKE '%due_timers%'`

func TestChangingTimersChangesTheirTasks(t *testing.T) {
	s := shopWith(t, orderTimers+`INSERT INTO orders (id) VALUES (1)`)
	s.Exec(`UPDATE due.timers SET delay = '1 hour' WHERE handler = 'cancel'; INSERT INTO orders (id) VALUES (2)`)
	s.Want("remind|1|00:15:00\ncancel|1|01:00:00\nremind|2|00:15:00\ncancel|2|01:00:00", armed)

	// A migration that is run again changes nothing, and so waits for no writer.
	writer := s.Begin()
	writer.Exec(`UPDATE orders SET product = 2`)
	s.Exec(`INSERT INTO due.timers (handler, delay) VALUES ('cancel', '60 minutes')
		ON CONFLICT (handler, delay) DO UPDATE SET since_column = excluded.since_column`)
	writer.Commit()

	s.Exec(`DELETE FROM due.timers WHERE handler = 'remind'; INSERT INTO orders (id) VALUES (3)`)
	s.Want("cancel|1|01:00:00\ncancel|2|01:00:00\ncancel|3|01:00:00", armed)
	s.Want("its timer was deleted", `SELECT DISTINCT detail FROM due.history`)
	s.Exec(`TRUNCATE due.timers`)
	s.Want("0", taskCount)
	s.Want("0", timerTriggers)
}

func TestChangingASinceColumnMovesTasks(t *testing.T) {
	s := shopWith(t, planTimer+`ALTER TABLE plans ADD ends_on date;
		INSERT INTO plans VALUES (1, 'active', '2090-01-02Z', '2091-01-02'), (2, 'active', '2090-01-02Z', NULL)`)
	s.Exec(`UPDATE due.timers SET since_column = 'ends_on', timezone = 'UTC'`)
	s.Want("1|2091-01-01 00:00:00", deadlines)
	s.Exec(`UPDATE due.timers SET timezone = 'Asia/Tokyo'`)
	s.Want("1|2090-12-31 15:00:00", deadlines)
	s.Exec(`UPDATE due.timers SET since_column = NULL, delay = '1 hour'`)
	s.Want("1|01:00:00", `SELECT key, run_at - created_at FROM due.tasks`)
}

func TestTimersFollowTheirHandler(t *testing.T) {
	s := shopWith(t, orderTimers+`DELETE FROM due.timers WHERE handler = 'cancel'; CREATE TABLE carts (LIKE orders INCLUDING ALL)`)
	s.Exec(`UPDATE due.handlers SET name = 'nudge', when_status = '{new}' WHERE name = 'remind';
		INSERT INTO orders (id, status) VALUES (1, 'new'), (2, 'unpaid')`)
	s.Want("nudge|1|00:15:00", armed)
	s.Exec(`UPDATE due.handlers SET target = 'carts' WHERE name = 'nudge';
		INSERT INTO orders (id, status) VALUES (3, 'new'); INSERT INTO carts (id, status) VALUES (4, 'new')`)
	s.Want("nudge|4|00:15:00", armed)
	s.Exec(`DELETE FROM carts; DELETE FROM due.handlers WHERE name = 'nudge'`)
	s.Want("0", timerTriggers)
}

func TestACancelArmsMovesAndWithdrawsOtherTimers(t *testing.T) {
	for name, alsoSet := range map[string]string{"as a set": "now()", "row by row": "touch()"} {
		t.Run(name, func(t *testing.T) {
			s := shopWith(t, orderTimers+`
				ALTER TABLE orders ADD touched_at timestamptz DEFAULT '2090-01-01Z';
				CREATE FUNCTION touch() RETURNS timestamptz LANGUAGE sql AS 'SELECT now()';
				UPDATE due.handlers SET also_set = 'touched_at = `+alsoSet+`' WHERE name = 'cancel';
				INSERT INTO due.handlers (name, kind, target, when_status, call) VALUES
					('win back', 'remind', 'orders', '{cancelled}', 'note'), ('archive', 'remind', 'orders', '{unpaid,cancelled}', 'note');
				INSERT INTO due.timers (handler, delay, since_column) VALUES
					('win back', '2 hours', NULL), ('archive', '3 hours', NULL), ('archive', '4 hours', 'touched_at');

				CREATE FUNCTION reorder() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
					INSERT INTO orders (id, status) VALUES (2, 'failed'); RETURN NULL; END $$;
				CREATE TRIGGER reorder AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION reorder();
				CREATE OR REPLACE FUNCTION release_stock(order_id bigint) RETURNS void LANGUAGE sql AS $$
					INSERT INTO orders (id, status) VALUES (3, 'failed') $$;
				INSERT INTO orders (id) VALUES (1)`)
			const kept = `SELECT id, run_at FROM due.tasks WHERE run_at - _since = '3 hours'`
			before := s.Text(kept)
			s.Exec(`INSERT INTO due.tasks (handler, key) VALUES ('cancel', 1)`)
			s.drain(nil)

			s.Want("win back|1|02:00:00\narchive|1|03:00:00\narchive|1|04:00:00\nremind|2|00:15:00\nremind|3|00:15:00", armed)
			s.Want(before, kept)
			s.Want("t", `SELECT max(run_at) < '2090-01-01' FROM due.tasks`)
			s.Want("cancel|status is 'cancelled'\nremind|status is 'cancelled'",
				`SELECT handler, detail FROM due.history WHERE outcome = 'withdrawn' ORDER BY 1`)
		})
	}
}

func TestTimersOnPartitions(t *testing.T) {
	s := newShop(t)
	owner := s.Role()
	s.Exec(`GRANT CREATE ON SCHEMA public TO ` + owner.Name)
	owner.Exec(`CREATE TABLE sales (id int, region text, status text DEFAULT 'unpaid', PRIMARY KEY (id, region)) PARTITION BY LIST (region);
		CREATE TABLE east PARTITION OF sales FOR VALUES IN ('east')`)
	s.Exec(`INSERT INTO due.handlers (name, kind, target, key_column, when_status, set_status, also_set)
		VALUES ('close', 'cancel', 'sales', 'id', '{unpaid}', 'closed', 'region = ''west''');
		INSERT INTO due.timers (handler, delay) VALUES ('close', '1 hour')`)
	owner.Exec(`CREATE TABLE west PARTITION OF sales FOR VALUES IN ('west');
		INSERT INTO west VALUES (1, 'west'); INSERT INTO sales VALUES (2, 'east'), (3, 'east'), (4, 'east')`)
	const kept = `SELECT id, run_at FROM due.tasks WHERE key IN ('1', '2') ORDER BY id`
	before := s.Text(kept)

	owner.Exec(`UPDATE sales SET region = 'west', status = CASE id WHEN 2 THEN status ELSE 'paid' END WHERE id IN (2, 3)`)
	s.Want(before, kept)
	owner.Exec(`TRUNCATE east; INSERT INTO east VALUES (4, 'east'); DELETE FROM west WHERE id = 1`)
	s.Want("close|2|01:00:00\nclose|4|01:00:00", armed)
	s.Want("close|3|withdrawn|status is 'paid'\nclose|1|withdrawn|the row was deleted", endings)

	s.Want("2", `SELECT due.run_due(now() + '2 hours')`)
	s.Want("2|closed\n3|paid\n4|closed", `SELECT id, status FROM west ORDER BY id`)
	s.Exec(`DELETE FROM due.timers`)
	s.Want("0", timerTriggers)
}

// putOff changes every task as the daemon does when it finds the row locked.
const putOff = `SET LOCAL due.settling = on; UPDATE due.tasks SET _blocked = true`

func TestTimersFailNoWriteThatMeetsAChangedTask(t *testing.T) {
	for _, level := range []string{"REPEATABLE READ", "SERIALIZABLE"} {
		t.Run(level, func(t *testing.T) {
			s := shopWith(t, orderTimers+planTimer+`DELETE FROM due.timers WHERE handler = 'remind';
				INSERT INTO orders (id) VALUES (1), (2), (3); INSERT INTO plans (id, ends_at) VALUES (7, '2020-01-01Z');
				UPDATE due.tasks SET run_at = now()`)
			app := s.Begin("ISOLATION LEVEL " + level)
			app.Exec(`SELECT 1`)
			s.Exec(putOff)
			app.Exec(`UPDATE orders SET status = 'paid' WHERE id < 3; UPDATE orders SET status = 'unpaid' WHERE id = 2;
				UPDATE orders SET id = 4 WHERE id = 3; UPDATE plans SET ends_at = '2090-01-02Z'`)
			app.Commit()

			s.Want("4", `SELECT due.run_due()`)
			s.Want("skipped|4", outcomes)
			s.Want("cancel|2|00:30:00\ncancel|4|00:30:00\nrenew|7|-1 days", armed)
		})
	}
}

func TestATaskThatWasLockedIsWithdrawnLater(t *testing.T) {
	s := shopWith(t, orderTimers+`INSERT INTO orders (id) VALUES (1)`)
	other := s.Begin()
	other.Exec(`SELECT FROM due.tasks FOR UPDATE`)
	s.Exec(`SET LOCAL lock_timeout = '50ms'; UPDATE orders SET status = 'paid'; UPDATE orders SET status = 'failed'`)
	other.Commit()
	s.start(nil)
	s.WaitFor("remind|1|00:15:00", armed)
	s.Want("withdrawn|status is 'paid'|2", `SELECT outcome, detail, count(*) FROM due.history GROUP BY 1, 2`)
	s.WaitFor("0", `SELECT count(*) FROM due._recalls`)
}

func TestARowThatTakesTheKeyOfALockedTaskKeepsItsDeadline(t *testing.T) {
	s := shopWith(t, `INSERT INTO due.timers (handler, delay) VALUES ('cancel', '1 hour'); INSERT INTO orders (id) VALUES (1), (2)`)
	deadline := s.Text(`SELECT run_at FROM due.tasks WHERE key = '2'`)
	other := s.Begin()
	other.Exec(`SELECT FROM due.tasks WHERE key = '1' FOR UPDATE`)
	s.Exec(`SET LOCAL lock_timeout = '50ms'; DELETE FROM orders WHERE id = 1`)
	other.Commit()
	s.Exec(`UPDATE orders SET id = 1`)
	s.Exec(`SELECT due._upkeep()`)
	s.Want("1|"+deadline, `SELECT key, run_at FROM due.tasks`)
}

func TestAnOldSnapshotSeesNewTimersAndTruncatesUnseenRows(t *testing.T) {
	s := newShop(t)
	app := s.Begin("ISOLATION LEVEL REPEATABLE READ")
	app.Exec(`SELECT 1`)
	s.Exec(`INSERT INTO due.timers (handler, delay) VALUES ('cancel', '1 hour'); INSERT INTO orders (id) VALUES (1);
		UPDATE due.tasks SET run_at = now()`)
	app.Exec(`TRUNCATE orders; INSERT INTO orders (id) VALUES (1); PREPARE TRANSACTION '` + s.Name + `'`)
	s.Exec(`COMMIT PREPARED '` + s.Name + `'`)
	s.drain(nil)
	s.Want("unpaid", `SELECT status FROM orders`)
	s.Want("cancel|1|01:00:00", armed)
}

func TestBackfill(t *testing.T) {
	s := shopWith(t, `CREATE TABLE plans (id int PRIMARY KEY, status text DEFAULT 'active', ends_at timestamptz);
		INSERT INTO plans (id, ends_at) VALUES (1, '2020-01-02Z'), (2, '2090-01-02Z'), (3, NULL), (4, '2090-01-02Z');
		INSERT INTO plans VALUES (5, 'ended', '2020-01-01Z');`+strings.Replace(planTimer, "CREATE TABLE", "CREATE TABLE IF NOT EXISTS", 1))
	s.Exec(`INSERT INTO due.tasks (handler, key, run_at) VALUES ('renew', 4, '2089-01-01Z')`)
	s.Want("2|1", `SELECT would_arm, already_due FROM due.backfill('renew')`)
	s.Want("1", taskCount)
	s.Want("2|1", `SELECT * FROM due.backfill('renew', apply => true)`)
	s.Want("1|2020-01-01 00:00:00\n2|2090-01-01 00:00:00\n4|2089-01-01 00:00:00", deadlines)
	s.drain(nil)
	s.Want("0|0", `SELECT * FROM due.backfill('renew', apply => true)`)
	s.Want("1", `SELECT key FROM calls`)
}

func TestABackfillThatRacesAWriteActsOnce(t *testing.T) {
	s := shopWith(t, `INSERT INTO orders (id) VALUES (1), (2);`+orderTimers)
	backfill := s.Begin()
	backfill.Want("2|0", `SELECT * FROM due.backfill('remind', apply => true)`)
	s.Exec(`UPDATE orders SET status = 'paid' WHERE id = 1; UPDATE orders SET status = 'failed' WHERE id = 1`)
	backfill.Commit()
	s.Want("3", `SELECT due.run_due(now() + '1 hour')`)
	s.Want("1\n2", `SELECT key FROM calls ORDER BY key`)
}

func TestALongKeyIsReportedAndTheWriteGoesOn(t *testing.T) {
	s := shopWith(t, `CREATE TABLE links (url text PRIMARY KEY);
		INSERT INTO due.handlers (name, kind, target, call, max_backlog) VALUES ('visit', 'remind', 'links', 'note', 1);
		INSERT INTO due.timers (handler) VALUES ('visit')`)
	s.Exec(`INSERT INTO links VALUES (repeat('x', 513)), ('a'), ('b'), ('c'); UPDATE links SET url = repeat('y', 513) WHERE url = 'c'`)
	s.Want("a\nb", `SELECT key FROM due.tasks ORDER BY key`)
	wantProblem(s.DB, "longer than 512 bytes")
}

// A scan here would make a bulk write quadratic, and one that the planner was told to avoid would be compiled each time.
func TestTimersScanNoTableOnStatisticsOfEmptyOnes(t *testing.T) {
	s := shopWith(t, orderTimers)
	s.Exec(`VACUUM ANALYZE`)
	app := s.Begin()
	app.Exec(`INSERT INTO orders (id) SELECT generate_series(1, 300); UPDATE orders SET id = -id;
		UPDATE orders SET status = 'paid'; UPDATE orders SET status = 'unpaid'; DELETE FROM orders`)
	app.Want("", `SELECT relname FROM pg_stat_xact_user_tables
		WHERE relname IN ('tasks', 'history', '_recalls') AND (seq_scan > 0 OR idx_tup_fetch > 10000)`)
}
