package scheduler_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
)

// race runs a statement from eight connections at once, so many times each.
func (s *shop) race(times int, sql string) {
	s.t.Helper()
	var racers sync.WaitGroup
	for range 8 {
		racers.Go(func() {
			for i := range times {
				if err := s.Try(sql, i); err != nil {
					s.t.Error(err)
				}
			}
		})
	}
	racers.Wait()
}

func TestABadTaskIsRefusedWithItsRemedy(t *testing.T) {
	s := newShop(t)
	s.Exec(`SELECT due.enqueue('cancel', 1)`)
	for _, c := range []struct{ column, value, message string }{
		{"handler", `'Cancell'`, `there is no handler "Cancell"; did you mean "cancel"?`},
		{"key", `NULL`, `key is null; give the key of a row of orders`},
		{"key", `repeat('é', 257)`, `is 514 bytes; the most is 512`},
		{"key", `(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 500) i)`, `is 16000 bytes; the most is 512`},
		{"priority", `10`, `priority is 10; give -9 to 9`},
		{"run_at", `'-infinity'`, `give now()`},
		{"payload", `to_jsonb(repeat('x', 1048575))`, `payload is 1048577 bytes; the most is 1 MiB`},
	} {
		values := map[string]string{"handler": `'cancel'`, "key": `'1'`, "priority": "0", "run_at": "now()", "payload": `'{}'`, c.column: c.value}
		s.Refuses(c.message, `INSERT INTO due.tasks (handler, key, priority, run_at, payload) VALUES ('note', NULL, 0, now(), '{}'), (`+
			strings.Join([]string{values["handler"], values["key"], values["priority"], values["run_at"], values["payload"]}, ", ")+`)`)
		s.Refuses(c.message, `UPDATE due.tasks SET `+c.column+` = `+c.value)
	}
	s.Refuses(`null value in column "run_at"`, `SELECT due.enqueue('note', run_at => NULL)`)
	s.Refuses("the most is 512", `SELECT due.enqueue('note', idempotency_key => repeat('x', 513))`)
	s.Exec(`SELECT due.enqueue('note', repeat('é', 256), payload => to_jsonb(repeat('x', 1048574)))`)
	s.Want("2", `SELECT count(*) FROM due.tasks`)
}

func TestCopyIsCheckedAndDeduplicated(t *testing.T) {
	s := newShop(t)
	load := func(rows ...[]any) error {
		_, err := s.Pool.CopyFrom(t.Context(), pgx.Identifier{"due", "tasks"}, []string{"handler", "idempotency_key"}, pgx.CopyFromRows(rows))
		return err
	}
	if err := load([]any{"note", "a"}, []any{"note", "a"}, []any{"note", nil}, []any{"send", "a"}); err != nil {
		t.Fatal(err)
	}
	if err := load([]any{"note", nil}, []any{"nope", nil}); err == nil {
		t.Error("COPY took an unknown handler")
	}
	s.Want("3", `SELECT count(*) FROM due.tasks`)
}

func TestTraceparentComesFromTheSettingAndIsIgnoredIfMalformed(t *testing.T) {
	s := newShop(t)
	const trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	s.Exec(`SET LOCAL due.traceparent = '` + trace + `'; SELECT due.enqueue('note', 'set');
		INSERT INTO due.tasks (handler, key, traceparent) VALUES ('note', 'bad', 'x'), ('note', 'zero', '00-` + strings.Repeat("0", 32) + `-00f067aa0ba902b7-01')`)
	s.Want("set|"+trace+"\nbad|\nzero|", `SELECT key, traceparent FROM due.tasks ORDER BY id`)
}

func TestDeleteAndTruncateLeaveHistory(t *testing.T) {
	s := newShop(t)
	s.order(3, "cancel")
	s.Exec(`DELETE FROM due.tasks WHERE key = '1'`)
	s.Want("withdrawn|1", outcomes)
	s.Exec(`TRUNCATE due.tasks`)
	s.Want("withdrawn|3", outcomes)
}

func TestKeysMayBeTextNumbersOrUUIDs(t *testing.T) {
	s := newShop(t)
	for _, key := range []string{`'a'`, `42`, `9007199254740993`, `gen_random_uuid()`, `'b'::varchar`} {
		s.Want("due", `WITH k AS (SELECT `+key+` AS key), t AS MATERIALIZED (SELECT key, due.enqueue('note', key), due.schedule('note', key) FROM k)
			SELECT 'due' FROM t WHERE enqueue = schedule`)
	}
	s.Want("1|1|1", `SELECT (SELECT count(*) FROM due.explain('a')), (SELECT count(*) FROM due.explain(42)), (SELECT count(*) FROM due.explain('42'))`)
}

func TestAnIdempotencyKeyHoldsWhileUnfinishedAndForItsWindow(t *testing.T) {
	s := newShop(t)
	const enqueue = `SELECT due.enqueue('note', idempotency_key => 'once')`
	s.Exec(`UPDATE due.handlers SET record_done = false, idempotency_window = '1 hour' WHERE name = 'note'`)
	first := s.Text(enqueue)
	s.Want(first, enqueue)
	s.Want("1", `SELECT due.run_due()`)
	s.Want(first, enqueue)
	s.Want("0|0", `SELECT (SELECT count(*) FROM due.tasks), (SELECT count(*) FROM due.history)`)

	s.Exec(`UPDATE due.handlers SET idempotency_window = '0' WHERE name = 'note'`)
	s.Exec(`SELECT due.enqueue('note', idempotency_key => 'brief'); DELETE FROM due.tasks`)
	s.Exec(`SELECT due.enqueue('note', idempotency_key => 'brief') FROM generate_series(1, 2)`)
	s.Want("1", `SELECT count(*) FROM due.tasks`)
}

func TestABlankIdempotencyKeyIsNone(t *testing.T) {
	s := newShop(t)
	s.Exec(`SELECT due.enqueue('note', idempotency_key => unnest('{"",""," "," "}'::text[]))`)
	s.Want("4|0", `SELECT count(*), count(idempotency_key) FROM due.tasks`)
}

func TestARepeatThatTheSnapshotCannotSeeIsNoError(t *testing.T) {
	s := newShop(t)
	tx := s.Begin("ISOLATION LEVEL REPEATABLE READ")
	tx.Exec(`SELECT 1`)
	s.Exec(`SELECT due.enqueue('note', idempotency_key => 'once')`)
	tx.Want("", `SELECT due.enqueue('note', idempotency_key => 'once')`)
	tx.Commit()
	s.Want("1", `SELECT count(*) FROM due.tasks`)
}

func TestRacingRepeatsMakeOneTask(t *testing.T) {
	s := newShop(t)
	s.start(nil)
	s.race(100, `SELECT due.enqueue('note', $1::int, idempotency_key => $1::text)`)
	s.WaitFor("0", `SELECT count(*) FROM due.tasks`)
	s.Want("100|100", `SELECT count(*), count(DISTINCT key) FROM calls`)
}

func TestScheduleKeepsOneWaitingTask(t *testing.T) {
	s, g := newShop(t), newGate()
	s.race(50, `SELECT due.schedule('note', $1::int, now() + interval '1 day')`)
	s.Want("50", `SELECT count(*) FROM due.tasks`)

	s.Exec(`SELECT due.schedule('note', 1, 'infinity', '1'), due.schedule('note', 1, now(), '2', on_existing => ' KEEP')`)
	s.Want("infinity|1", `SELECT run_at, payload FROM due.tasks WHERE key = '1'`)
	s.Refuses(`give 'replace' or 'keep'`, `SELECT due.schedule('note', 1, on_existing => 'skip')`)

	s.start(g.deliver)
	running := s.Text(`SELECT due.schedule('send', 1)`)
	g.next(t).answer <- nil
	s.WaitFor("done|1", outcomes)
	s.Exec(`SELECT due.schedule('send', 1)`)
	inFlight := g.next(t)
	s.Want("f", `SELECT due.schedule('send', 1, 'infinity') IN ($1::bigint, $2::bigint)`, inFlight.TaskID, running)
	inFlight.answer <- nil
	s.WaitFor("done|2", outcomes)
}

func TestReplay(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.tasks (handler, key, payload, idempotency_key, expires_at)
		SELECT 'note', i, CASE WHEN i > 1 THEN '{"raise": "DUE02"}' ELSE '{}' END::jsonb, i, 'infinity' FROM generate_series(1, 200) i`)
	s.drain(nil)
	s.Exec(`CREATE TABLE replayed (n bigint)`)
	s.race(2, `INSERT INTO replayed SELECT due.replay('note') + due.replay(id => 1) + 0 * $1`)

	s.Want("200", `SELECT sum(n) FROM replayed`)
	s.Want("200|0|0", `SELECT count(*), max(attempt), count(expires_at) FROM due.tasks`)
	s.Want("done|1", outcomes)
	s.drain(nil)
	s.Want("dead|199\ndone|2", outcomes)
	s.Refuses("needs a handler or a task id", `SELECT due.replay()`)
	s.Refuses(`did you mean "note"?`, `SELECT due.replay('notes')`)
	s.Want("0", `SELECT due.replay(id => 999)`)
}

func TestExplainAndStatus(t *testing.T) {
	s := newShop(t)
	s.Exec(`SELECT due.enqueue('note', 7, payload => '{"raise": "DUE02"}'), due.run_due()`)
	s.Exec(`SELECT due.enqueue('send', 7, now() + '1 day'), due.enqueue('send', 7, now() - interval '1 hour'), due.enqueue('send', 8, 'infinity')`)
	s.Want("send|due\nnote|dead\nsend|waiting", `SELECT handler, state FROM due.explain(7)`)
	s.Want("cancel|0|0|0|0|00:00:00|f\nnote|0|0|0|1|00:00:00|f\nsend|3|1|0|0|01:00:00|f",
		`SELECT handler, waiting, due, running, dead, date_trunc('hour', lag), capped FROM due.status`)
	s.Want("2|t", `SELECT waiting, capped FROM due._status(2) WHERE handler = 'send'`)
}

func TestPreviewChangesNothing(t *testing.T) {
	s := newShop(t)
	s.order(4, "cancel")
	s.Exec(`UPDATE orders SET status = 'paid' WHERE id = 2; UPDATE due.tasks SET expires_at = '2020-01-01' WHERE key = '3';
		UPDATE due.tasks SET key = 'x', priority = 1 WHERE key = '4'; SELECT due.enqueue('cancel', 1, 'infinity')`)
	tx := s.Begin("READ ONLY")
	tx.Want("x|dead\n1|done\n2|skipped\n3|expired", `SELECT key, outcome FROM due.preview('cancel')`)
	tx.Want("x\n1", `SELECT key FROM due.preview('cancel', 2)`)
}

func TestRunDueWorksInTheCallersTransaction(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.handlers (name, kind, target, when_status, call, max_lateness) VALUES ('remind', 'remind', 'orders', '{unpaid}', 'note', '1 minute');
		INSERT INTO due.subscriptions VALUES ('due.cancel.done', 'note', '20 minutes')`)
	tx := s.Begin()
	tx.Exec(`INSERT INTO orders VALUES (1);
		SELECT due.enqueue('cancel', 1, now() + '30 min'), due.enqueue('remind', 1, now() + '15 min'), due.enqueue('send', 1),
			due.enqueue('note', 'failing', now() + '20 min', '{"raise": "DUE03"}'), due.enqueue('note', 'far', now() + '2 hours')`)
	tx.Want("0", `SELECT due.run_due()`)
	tx.Want("3", `SELECT due.run_due(now() + '49 minutes')`)
	tx.Want("2", `SELECT due.run_due(now() + '1 hour')`)
	tx.Want("remind|done\ncancel|done\nnote|done", `SELECT handler, outcome FROM due.history ORDER BY finished_at`)
	tx.Want(`"$user", public`, `SHOW search_path`)
	tx.Rollback()
	s.Want("0", `SELECT count(*) FROM due.history`)
}
