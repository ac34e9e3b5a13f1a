package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/pgtest"
	"github.com/pgdue/pgdue/scheduler"
)

func TestADeliveryCarriesItsTask(t *testing.T) {
	s, g := newShop(t), newGate()
	s.start(g.deliver)
	s.Exec(`INSERT INTO due.tasks (handler, key, run_at, payload, traceparent) VALUES
		('send', 42, '2020-01-02 03:04:05Z', '{"n": 9007199254740993}', '00-4BF92F3577B34DA6A3CE929D0E0E4736-00f067aa0ba902b7-01')`)

	d := g.next(t)
	got := fmt.Sprintln(d.Handler, d.TaskID, *d.Key, d.Attempt, d.Timestamp.UTC().Format(time.RFC3339), string(d.Data), d.Cause == nil, d.Traceparent)
	if want := `send 1 42 1 2020-01-02T03:04:05Z {"n": 9007199254740993} true 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01` + "\n"; got != want {
		t.Errorf("got  %swant %s", got, want)
	}
	s.Want("running", `SELECT state FROM due.explain(42)`)
	s.Want("0|1", `SELECT waiting, running FROM due.status WHERE handler = 'send'`)
	d.answer <- nil
	s.WaitFor("done|1", `SELECT outcome, attempt FROM due.history`)
}

func TestEachAnswerOfAnAction(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET backoff = '1 hour', timeout = '300 ms' WHERE name = 'send';
		INSERT INTO due.tasks (handler, key)
		SELECT 'send', unnest('{json,text,nul,long,skip,dead,later,retry-after,fail,dirty,panic,hang}'::text[])`)
	dirty := errors.New("a\x00b\xff\n" + strings.Repeat("é", 50<<20))
	s.drain(func(ctx context.Context, d *scheduler.Delivery) ([]byte, error) {
		switch *d.Key {
		case "json":
			return []byte(`{"ok": 1}`), nil
		case "text":
			return []byte("fine \xff"), nil
		case "nul":
			return []byte(`"\u0000"`), nil
		case "long":
			return []byte(strings.Repeat("x", 5000)), nil
		case "skip":
			return nil, scheduler.Skip("already paid")
		case "dead":
			return nil, fmt.Errorf("wrapped: %w", scheduler.Dead(errors.New("gone")))
		case "later":
			return nil, scheduler.Later(10 * time.Hour)
		case "retry-after":
			return nil, scheduler.RetryAfter(errors.New("busy"), 10*time.Hour)
		case "dirty":
			return nil, dirty
		case "panic":
			panic("boom")
		case "hang":
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return nil, errors.New("refused")
	})

	s.Want(`json|done|1||{"ok": 1}
text|done|1||"fine �"
nul|done|1||"\"\\u0000\""
long|done|1||"xxxxxxxxxxxxxx
skip|skipped|1|already paid|
dead|dead|1|wrapped: gone|`, `SELECT key, outcome, attempt, detail, left(result::text, 15) FROM due.history ORDER BY id`)
	s.Want("4096", `SELECT length(result #>> '{}') FROM due.history WHERE key = 'long'`)
	s.Want(`later|0|10|
retry-after|1|10|busy
fail|1|1|refused
dirty|1|1|a�b� éééééééééééééééé
panic|1|1|panic: boom
hang|1|1|timed out after 300ms`,
		`SELECT key, attempt, round(extract(epoch FROM run_at - now()) / 3600), left(last_error, 21) FROM due.tasks ORDER BY id`)
}

func TestADeliveryIDLastsThroughRetriesAndReplay(t *testing.T) {
	s, g := newShop(t), newGate()
	s.Exec(`UPDATE due.handlers SET backoff = '1 ms', max_attempts = 2 WHERE name = 'send'; SELECT due.enqueue('send', 1)`)
	s.start(g.deliver)

	first := g.next(t)
	first.answer <- errors.New("one")
	second := g.next(t)
	second.answer <- errors.New("two")
	s.WaitFor("dead|2|two|one|two", `SELECT outcome, attempt, detail, errors #>> '{0,message}', errors #>> '{1,message}' FROM due.history`)
	s.Want("1|0", `SELECT due.replay('send'), due.replay('send')`)
	replayed := g.next(t)
	replayed.answer <- nil
	s.WaitFor("done|1", outcomes)

	if first.ID != second.ID || first.ID != replayed.ID || strings.Contains(first.ID, ".") {
		t.Errorf("ids are %s, %s and %s", first.ID, second.ID, replayed.ID)
	}
	if second.Attempt != 2 || replayed.Attempt != 1 || !second.Timestamp.Equal(first.Timestamp) {
		t.Errorf("the retry is %+v, and the replay %+v", second.Delivery, replayed.Delivery)
	}
}

func TestMovingAndWithdrawingDoNotWaitForADelivery(t *testing.T) {
	s, g := newShop(t), newGate()
	s.Exec(`UPDATE due.handlers SET backoff = '1 ms' WHERE name = 'send'; SELECT due.enqueue('send', 'moved')`)
	s.start(g.deliver)

	before := g.next(t)
	s.Exec(`UPDATE due.tasks SET run_at = now()`)
	after := g.next(t)
	if after.ID == before.ID {
		t.Errorf("the moved task kept the delivery id %s", after.ID)
	}
	before.answer <- scheduler.Dead(errors.New("too late to count"))

	s.Exec(`DELETE FROM due.tasks`)
	after.answer <- errors.New("not to be retried")
	s.Exec(`SELECT due.enqueue('send', 'next')`)
	g.next(t).answer <- nil
	s.WaitFor("moved|withdrawn|[]\nnext|done|[]", `SELECT key, outcome, errors FROM due.history ORDER BY id`)
}

func TestAPayloadThatChangesInFlightIsDeliveredToo(t *testing.T) {
	s, g := newShop(t), newGate()
	s.Exec(`SELECT due.enqueue('send', payload => '1')`)
	s.start(g.deliver)
	first := g.next(t)
	s.Exec(`UPDATE due.tasks SET payload = '2'`)
	first.answer <- nil
	second := g.next(t)
	second.answer <- nil
	if string(second.Data) != "2" || second.ID == first.ID {
		t.Errorf("after %+v came %+v", first.Delivery, second.Delivery)
	}
}

func TestAResponseThatTheDatabasesEncodingLacksIsStillRecorded(t *testing.T) {
	t.Parallel()
	db, _ := pgtest.OwnServer(t, nil)
	db.Exec(`CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'`)
	s, latin := shopOn(t, db), db.Config()
	latin.Database = "latin"
	inLatin := func(c *scheduler.Config) {
		c.DatabaseURL = strings.Replace(db.URL, "/"+db.Config().Database, "/latin", 1)
	}
	s.drain(nil, inLatin)
	conn, err := pgx.ConnectConfig(t.Context(), latin)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	if _, err := conn.Exec(t.Context(), shopSchema+`; SELECT due.enqueue('send')`); err != nil {
		t.Fatal(err)
	}

	s.drain(func(context.Context, *scheduler.Delivery) ([]byte, error) { return []byte("ok 好"), nil }, inLatin)
	var result string
	if err := conn.QueryRow(t.Context(), `SELECT result #>> '{}' FROM due.history`).Scan(&result); err != nil || result != "ok ?" {
		t.Errorf("the result is %q, %v", result, err)
	}
}

func TestAnAnswerWaitsForATaskThatTheApplicationHasLocked(t *testing.T) {
	s, g := newShop(t), newGate()
	s.Exec(`INSERT INTO due.tasks (handler, key) VALUES ('send', 1), ('send', 2)`)
	s.start(g.deliver)
	one, two := g.next(t), g.next(t)

	tx := s.Begin()
	tx.Exec(`DELETE FROM due.tasks WHERE key = '1'`)
	one.answer <- nil
	two.answer <- nil
	s.WaitFor("2", `SELECT key FROM due.history`)
	tx.Rollback()
	s.WaitFor("done|2", outcomes)
}

func TestAReminderChecksTheStatusBeforeEveryAttempt(t *testing.T) {
	s, g := newShop(t), newGate()
	s.Exec(`INSERT INTO due.handlers (name, kind, target, when_status, go_func, backoff, data)
		VALUES ('remind', 'remind', 'orders', '{unpaid}', 'send', '1 ms', $$jsonb_build_object('id', id, 'task', task.key,
			'stock', (SELECT returned FROM stock s WHERE s.product = orders.product))$$)`)
	s.order(1, "remind")
	s.start(g.deliver)

	d := g.next(t)
	if want := `{"id": 1, "task": "1", "stock": 0}`; string(d.Data) != want {
		t.Errorf("data is %s, want %s", d.Data, want)
	}
	s.Exec(`UPDATE orders SET status = 'paid'`)
	d.answer <- errors.New("refused")
	s.WaitFor("skipped|1|status is 'paid'", `SELECT outcome, attempt, detail FROM due.history`)
}

func TestBadDataFailsOnlyItsOwnTask(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.handlers (name, kind, target, when_status, go_func, max_attempts, timeout, data)
		VALUES ('remind', 'remind', 'orders', '{unpaid}', 'send', 1, '500 ms',
			'to_jsonb(1 / (id - 7) || pg_sleep(CASE WHEN id = 9 THEN 60 ELSE 0 END)::text)')`)
	s.order(12, "remind")
	s.Exec(`SELECT due.enqueue('remind', 'x')`)
	s.drain(succeed)
	s.Want("7|division by zero\n9|timed out after 0.5s\nx|key 'x' is not a valid bigint",
		`SELECT key, detail FROM due.history WHERE outcome = 'dead' ORDER BY key`)
	s.Want("dead|3\ndone|10", outcomes)
}

func TestEachTaskIsDeliveredOnceByThreeDaemons(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET concurrency = NULL WHERE name = 'send'`)
	var counts [5001]atomic.Int32
	for range 3 {
		s.start(func(_ context.Context, d *scheduler.Delivery) ([]byte, error) {
			counts[d.TaskID].Add(1)
			return nil, nil
		})
	}
	s.order(5000, "send")
	s.WaitFor("done|5000", outcomes)
	for id := 1; id <= 5000; id++ {
		if n := counts[id].Load(); n != 1 {
			t.Fatalf("task %d was delivered %d times", id, n)
		}
	}
}

func TestAHangingEndpointLeavesWorkersForOthers(t *testing.T) {
	s, g := newShop(t), newGate()
	s.Exec(`UPDATE due.handlers SET concurrency = NULL, timeout = '1 hour' WHERE name = 'send';
		INSERT INTO due.handlers (name, kind, go_func) VALUES ('quick', 'run', 'quick')`)
	s.order(100, "send")
	s.start(func(ctx context.Context, d *scheduler.Delivery) ([]byte, error) {
		if d.Handler == "quick" {
			return nil, nil
		}
		return g.deliver(ctx, d)
	}, func(c *scheduler.Config) { c.Workers, c.ShutdownTimeout = 16, time.Millisecond })
	pgtest.Eventually(t, "most workers to hang", func() bool { return len(g) >= 14 })

	s.Exec(`INSERT INTO due.tasks (handler) SELECT 'quick' FROM generate_series(1, 50)`)
	s.WaitFor("done|50", outcomes)
	if len(g) >= 16 {
		t.Errorf("%d deliveries hang on 16 workers", len(g))
	}
}

func TestAStopLetsDeliveriesFinishAndChargesNoneThatItCuts(t *testing.T) {
	s, g := newShop(t), newGate()
	s.Exec(`INSERT INTO due.tasks (handler, key) VALUES ('send', 1), ('send', 2)`)
	stop := s.start(g.deliver, func(c *scheduler.Config) { c.ShutdownTimeout = 2 * time.Second })
	finishing, _ := g.next(t), g.next(t)

	time.AfterFunc(100*time.Millisecond, func() { finishing.answer <- nil })
	stop()
	s.Want(*finishing.Key+"|done", `SELECT key, outcome FROM due.history`)
	s.Want("0|", `SELECT attempt, last_error FROM due.tasks`)
	s.Want("1|0", `SELECT due, running FROM due.status WHERE handler = 'send'`)
}
