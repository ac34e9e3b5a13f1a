package scheduler_test

import (
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
	"github.com/pgdue/pgdue/scheduler"
)

func TestEachAnswerOfACall(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET call = 'note', backoff = '1 hour', timeout = '300 ms' WHERE name = 'cancel';
		INSERT INTO orders (id) SELECT generate_series(1, 6);
		INSERT INTO due.tasks (handler, key, payload) VALUES ('cancel', 1, '{"raise": "DUE01"}'), ('cancel', 2, '{"raise": "DUE02"}'),
			('cancel', 3, '{"raise": "DUE03"}'), ('cancel', 4, '{"raise": "P0001"}'), ('cancel', 5, '{"sleep": 60}'), ('cancel', 6, '{}')`)
	s.drain(nil)

	s.Want("1|skipped|1|raised for 1\n2|dead|1|raised for 2\n6|done|1|status was 'unpaid', set to 'cancelled'",
		`SELECT key, outcome, attempt, detail FROM due.history ORDER BY key`)
	s.Want("3|0||1\n4|1|raised for 4|1\n5|1|timed out after 0.3s|1",
		`SELECT key, attempt, last_error, round(extract(epoch FROM run_at - now()) / 3600) FROM due.tasks ORDER BY key`)
	s.Want("6|6", `SELECT id, key FROM orders, calls WHERE status = 'cancelled'`)
}

func TestCallsOfEachShape(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE FUNCTION nothing_of() RETURNS int LANGUAGE sql AS 'SELECT 7';
		CREATE FUNCTION "Twice"(n int) RETURNS int LANGUAGE sql AS 'SELECT 2 * n';
		CREATE FUNCTION "Twice"(n text) RETURNS text LANGUAGE sql AS 'SELECT n || n';
		CREATE FUNCTION both_of(n numeric, data jsonb, extra int DEFAULT 1) RETURNS jsonb LANGUAGE sql AS 'SELECT jsonb_build_array(n, data)';
		INSERT INTO due.handlers (name, kind, call, data) VALUES ('a', 'run', 'nothing_of()', NULL), ('b', ' RUN ', 'public."Twice"(int)', NULL),
			('c', 'run', ' Both_Of ', NULL), ('d', 'run', 'both_of', 'task.payload -> ''x''');
		INSERT INTO due.tasks (handler, key, payload) SELECT unnest('{a,b,c,d}'::text[]), 21, '{"x": 1}';
		SELECT due.enqueue('b', 'twenty')`)
	s.drain(nil)
	s.Want("a|done|7\nb|done|42\nc|done|[21, {\"x\": 1}]\nd|done|[21, 1]\nb|dead|", `SELECT handler, outcome, result FROM due.history ORDER BY id`)
}

func TestOneInTenFailingLeavesTheRestDoneOnce(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET max_attempts = 2, backoff = '0' WHERE name = 'note';
		INSERT INTO due.tasks (handler, key, payload)
		SELECT 'note', i, CASE WHEN i % 10 = 0 THEN '{"raise": "P0001"}' ELSE '{}' END::jsonb FROM generate_series(1, 2000) i`)
	s.drain(nil)
	s.Want("dead|2|200\ndone|1|1800", `SELECT outcome, attempt, count(*) FROM due.history GROUP BY 1, 2 ORDER BY 1`)
	s.Want("1800|1800", `SELECT count(*), count(DISTINCT key) FROM calls`)
}

func TestBesideFailingCallsEachStillSeesWhatThoseBeforeItDid(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE FUNCTION link(n int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO calls (key) VALUES (n);
			IF n % 7 = 0 THEN
				RAISE SQLSTATE 'DUE01';
			ELSIF (SELECT count(*) FROM calls) <> n - n / 7 THEN
				RAISE SQLSTATE 'DUE02';
			END IF;
		END $$;
		UPDATE due.handlers SET call = 'link', concurrency = 1 WHERE name = 'cancel'`)
	s.order(700, "cancel")
	s.drain(nil)
	s.Want("done|600\nskipped|100", outcomes)
	s.Want("cancelled|f|600\nunpaid|t|100", `SELECT status, id % 7 = 0, count(*) FROM orders GROUP BY 1, 2 ORDER BY 1`)
}

func TestBesideAFailingCallEachStillFindsItsTaskFinished(t *testing.T) {
	s := shopWith(t, `CREATE FUNCTION debounce(k text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
			ASSERT k <> '1';
			IF EXISTS (SELECT FROM due.tasks WHERE key = k) OR NOT EXISTS (SELECT FROM due.history WHERE key = k AND outcome = 'done') THEN
				RAISE SQLSTATE 'DUE01';
			END IF;
		END $$;
		INSERT INTO due.handlers (name, kind, call, max_attempts) VALUES ('debounce', 'run', 'debounce', 1);
		INSERT INTO due.tasks (handler, key) SELECT 'debounce', generate_series(1, 10)`)
	s.drain(nil)
	s.Want("dead|1\ndone|9", outcomes)
}

func TestACallCreatesTablesWhereItsDefinerWould(t *testing.T) {
	for _, path := range []string{"shop, public", "pg_catalog, shop"} {
		t.Run(path, func(t *testing.T) {
			s := shopWith(t, `CREATE SCHEMA shop;
				CREATE FUNCTION shop.archive() RETURNS void LANGUAGE plpgsql AS $$ BEGIN CREATE TABLE archived (); END $$;
				SET LOCAL search_path = `+path+`;
				INSERT INTO due.handlers (name, kind, call, max_attempts) VALUES ('archive', 'run', 'archive', 1);
				SELECT due.enqueue('archive')`)
			s.drain(nil)
			s.Want("done|shop.archived", `SELECT outcome, to_regclass('shop.archived') FROM due.history`)
		})
	}
}

func TestANewCallFindsTheTablesOfThePathThatNamedIt(t *testing.T) {
	s := shopWith(t, `CREATE SCHEMA eu; CREATE TABLE eu.notes (key text);
		CREATE FUNCTION eu.note_here(key text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN INSERT INTO notes VALUES (key); END $$;
		SET LOCAL search_path = eu;
		UPDATE due.handlers SET call = 'note_here', max_attempts = 1 WHERE name = 'note';
		SELECT due.enqueue('note', 'a')`)
	s.drain(nil)
	s.Want("a", `SELECT key FROM eu.notes`)
}

func TestNoErrorCodeLetsOneTaskBlockItsHandler(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET max_attempts = 1 WHERE name = 'note';
		INSERT INTO due.tasks (handler, payload)
		SELECT 'note', jsonb_build_object('raise', unnest('{P0004,08006,57P01,25006,53300,XX000,42P01}'::text[]));
		INSERT INTO due.tasks (handler) SELECT 'note' FROM generate_series(1, 20)`)
	s.drain(nil)
	s.Want("dead|7\ndone|20", outcomes)
}

func TestATaskThatAnEarlierCallMovesOrWithdrawsDoesNotRun(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE FUNCTION meddle(k text) RETURNS void LANGUAGE sql AS $$
			INSERT INTO calls (key) VALUES (k);
			UPDATE due.tasks SET run_at = 'infinity' WHERE key = '59'; DELETE FROM due.tasks WHERE key = '60' $$;
		UPDATE due.handlers SET call = 'meddle' WHERE name = 'note';
		INSERT INTO due.tasks (handler, key) SELECT 'note', generate_series(1, 60); SELECT due.run_due()`)
	s.Want("58|58", `SELECT count(*), max(key::int) FROM calls`)
	s.Want("done|58\nwithdrawn|1", outcomes)
}

func TestHangingCallsLeaveRoomForAnotherHandlersSlowOne(t *testing.T) {
	s := newShop(t)
	stalled := s.stall(`call = 'stall'`)
	s.order(20, "cancel")
	s.start(nil, func(c *scheduler.Config) { c.MaxConns = 8 })
	s.WaitFor("t", stalledAlone+` HAVING count(*) >= 2`)
	s.Exec(`SELECT due.enqueue('note', payload => '{"sleep": 1}'); SELECT due.enqueue('note', payload => '{"sleep": 1}')`)
	s.WaitFor("done|2", outcomes)
	stalled.Commit()
}

func TestADeferredConstraintFailsOnlyItsOwnTask(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE TABLE refunds (order_id bigint REFERENCES orders DEFERRABLE INITIALLY DEFERRED);
		CREATE FUNCTION refund(n bigint) RETURNS void LANGUAGE sql AS
			'INSERT INTO refunds VALUES (n); INSERT INTO orders SELECT n WHERE n <> 13';
		UPDATE due.handlers SET call = 'refund', max_attempts = 1 WHERE name = 'note';
		INSERT INTO due.tasks (handler, key) SELECT 'note', generate_series(1, 30)`)
	s.drain(nil)
	s.Want("dead|1\ndone|29", outcomes)
	s.Want("13", `SELECT key FROM due.history WHERE detail LIKE '%violates foreign key%'`)
}

func TestASlowCallGetsItsWholeTimeoutAndHoldsUpNoOther(t *testing.T) {
	s := newShop(t)
	stalled := s.stall(`call = 'stall'`)
	s.order(20, "cancel")
	s.start(nil)
	s.WaitFor("t", stalledAlone)
	s.Exec(`INSERT INTO due.tasks (handler) SELECT 'note' FROM generate_series(1, 100)`)
	s.WaitFor("done|100", outcomes)

	stalled.Commit()
	s.WaitFor("120|1", `SELECT count(*), max(attempt) FROM due.history`)
}

func TestARemindersCallIsCheckedAgainForEachTaskOfARow(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE FUNCTION mark(n bigint) RETURNS void LANGUAGE sql AS $$UPDATE orders SET status = 'reminded' WHERE id = n$$;
		INSERT INTO due.handlers (name, kind, target, when_status, call) VALUES ('remind', 'remind', 'orders', '{unpaid}', 'mark')`)
	s.order(1, "remind")
	s.Exec(`SELECT due.enqueue('remind', 1) FROM generate_series(1, 3)`)
	s.drain(nil)
	s.Want("done|1\nskipped|3", outcomes)
}

func TestHigherPriorityThenEarlierTime(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET concurrency = 1 WHERE name = 'note';
		INSERT INTO due.tasks (handler, key, priority, run_at) VALUES
			('note', 'e', -9, now() - interval '9 days'), ('note', 'd', 0, now()), ('note', 'c', 0, '0001-01-01Z'),
			('note', 'b', 9, now()), ('note', 'a', 9, now() - interval '1 hour'),
			('note', 'future', 9, now() + interval '1 hour'), ('note', 'parked', 5, 'infinity')`)
	s.drain(nil)
	s.Want("a,b,c,d,e", `SELECT string_agg(key, ',' ORDER BY n) FROM calls`)
}

func TestALargeInsertIsRunFromItsStart(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET rate_limit = 10, rate_period = '1 hour' WHERE name = 'note'`)
	s.Exec(`INSERT INTO due.tasks (handler, key, run_at) SELECT 'note', i, now() - (3000 - i) * interval '1 s' FROM generate_series(1, 3000) i`)
	s.start(nil)
	s.WaitFor("10|10", `SELECT count(*), max(key::int) FROM calls`)
}

func TestNothingStartsEarlyAndMovesAreSeen(t *testing.T) {
	s := newShop(t)
	s.start(nil)
	s.Exec(`INSERT INTO due.tasks (handler, key, run_at) SELECT 'note', i, now() + i * interval '3 ms' FROM generate_series(1, 200) i;
		SELECT due.enqueue('note', 'moved', now() + interval '1 day')`)
	late := s.Begin()
	late.Exec(`SELECT due.enqueue('note', 'late', now() - interval '1 day')`)
	s.WaitFor("done|200", outcomes)

	s.Exec(`INSERT INTO due.tasks (handler, run_at) SELECT 'send', 'infinity' FROM generate_series(1, 2000);
		UPDATE due.tasks SET run_at = now() - interval '1 hour' WHERE key = 'moved'`)
	late.Commit()
	s.WaitFor("done|202", outcomes)
	s.Want("0", `SELECT count(*) FROM calls JOIN due.history h ON h.key = calls.key COLLATE "C" WHERE at < run_at`)
}

func TestExpiry(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET max_lateness = '1 hour', backoff = '1 hour' WHERE name IN ('note', 'send');
		INSERT INTO due.tasks (handler, key, run_at, expires_at) SELECT unnest('{note,send}'::text[]), * FROM (VALUES
			('expires', now(), now() - interval '1 s'), ('late', now() - interval '2 hours', NULL), ('fine', now(), 'infinity')) v`)
	s.start(succeed)
	s.WaitFor("expires|expired|2\nfine|done|2\nlate|expired|2", `SELECT key, outcome, count(*) FROM due.history GROUP BY 1, 2 ORDER BY 1`)

	// The retry would come after the task's end, so it ends then.
	s.Exec(`INSERT INTO due.tasks (handler, key, payload, expires_at) VALUES ('note', 'retried', '{"raise": "P0001"}', now() + '2 s')`)
	s.WaitFor("expired|1", `SELECT outcome, attempt FROM due.history WHERE key = 'retried'`)
}

func TestBackoffGrowsToItsLimitAndNeverOverflows(t *testing.T) {
	s := newShop(t)
	const delay = `SELECT bool_and(extract(epoch FROM due._backoff(h, $1)) BETWEEN 0.899 * $2::float AND 1.101 * $2::float)
		FROM due.handlers h, generate_series(1, 50) WHERE name = 'note'`
	for attempt, seconds := range map[int]float64{1: 5, 2: 10, 5: 80, 14: 6 * 3600, 5000: 6 * 3600, 1<<31 - 1: 6 * 3600} {
		s.Want("t", delay, attempt, seconds)
	}
	s.Exec(`UPDATE due.handlers SET backoff = '1 day', backoff_factor = 1 WHERE name = 'note'`)
	s.Want("t", delay, 5000, 86400)
	s.Exec(`UPDATE due.handlers SET backoff = '1 ms', backoff_factor = 1000, max_backoff = '3650 days' WHERE name = 'note'`)
	s.Want("t", delay, 5000, 3650*86400)
}

func TestHistoryIsPrunedButDeadTasksStay(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.history (id, run_at, created_at, finished_at, handler, outcome)
		SELECT i, now(), now(), now() - CASE i WHEN 1 THEN interval '29 days' ELSE '31 days' END, 'note', CASE i WHEN 2 THEN 'dead' ELSE 'done' END
		FROM generate_series(1, 12000) i`)
	s.start(nil)
	s.WaitFor("1,2", `SELECT string_agg(id::text, ',' ORDER BY id) FROM (SELECT id FROM due.history LIMIT 3) h`)
	s.Refuses("must keep its one row", `DELETE FROM due.settings`)
}

func BenchmarkCancelBacklog(b *testing.B) {
	const orders = 200_000
	db, _ := pgtest.OwnServer(b, map[string]string{"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on",
		"shared_buffers": "1GB", "max_wal_size": "8GB"})
	s := shopOn(b, db)
	s.Exec(`UPDATE due.handlers SET call = NULL WHERE name = 'cancel'`)
	for b.Loop() {
		b.StopTimer()
		s.Exec(`TRUNCATE orders, due.history`)
		s.order(orders, "cancel")
		s.Exec(`UPDATE orders SET status = 'paid' WHERE id % 10 < 3`)
		s.Exec(`VACUUM ANALYZE`)
		b.StartTimer()
		s.drain(nil)
	}
	s.Want("done|140000\nskipped|60000", outcomes)
	b.ReportMetric(float64(b.N*orders)/b.Elapsed().Seconds(), "tasks/s")
}
