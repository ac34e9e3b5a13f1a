package scheduler_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/pgdue/pgdue/internal/pgtest"
	"github.com/pgdue/pgdue/scheduler"
)

func (s *shop) startThree(a action) {
	s.t.Helper()
	for range 3 {
		s.start(a)
	}
}

func TestConcurrencyOfDeliveriesHoldsAcrossDaemons(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET concurrency = 10 WHERE name = 'send'`)
	var mu sync.Mutex
	inFlight, most := 0, 0
	count := func(change int) int {
		mu.Lock()
		defer mu.Unlock()
		inFlight += change
		most = max(most, inFlight)
		return most
	}
	for range 3 {
		// No daemon could reach the limit alone.
		s.start(func(ctx context.Context, _ *scheduler.Delivery) ([]byte, error) {
			defer count(-1)
			for count(1); count(0) < 10 && ctx.Err() == nil; {
				time.Sleep(time.Millisecond)
			}
			time.Sleep(5 * time.Millisecond)
			return nil, nil
		}, func(c *scheduler.Config) { c.Workers = 8 })
	}
	s.order(600, "send")
	s.WaitFor("done|600", outcomes)
	if most := count(0); most != 10 {
		t.Errorf("%d deliveries were in flight", most)
	}
}

func TestConcurrencyOfBatchesHoldsAcrossDaemons(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE FUNCTION solo() RETURNS boolean LANGUAGE sql AS 'SELECT pg_sleep(0.001); SELECT pg_try_advisory_xact_lock(1)';
		UPDATE due.handlers SET call = 'solo', concurrency = 1 WHERE name = 'note'`)
	s.startThree(nil)
	s.order(500, "note")
	s.WaitFor("true|500", `SELECT result, count(*) FROM due.history GROUP BY 1`)
}

func TestSlowCallsSpreadOverTheDaemonsConnections(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE FUNCTION company() RETURNS bigint LANGUAGE sql AS $$
			SELECT pg_advisory_xact_lock_shared(1), pg_sleep(0.005);
			SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND (classid, objid) = (0, 1)
			   AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) $$;
		UPDATE due.handlers SET call = 'company' WHERE name = 'note'`)
	s.order(400, "note")
	s.drain(nil, func(c *scheduler.Config) { c.MaxConns = 8 })
	s.Want("5", `SELECT max(result::int) FROM due.history`)
}

func TestOnlyTwoLargeBatchesServeAHandlerAtOnce(t *testing.T) {
	s := newShop(t)
	s.order(1000, "cancel")
	s.Exec(`UPDATE due.handlers SET call = NULL WHERE name = 'cancel'`)
	const batch = `SELECT b.picked, coalesce(b.halt, 'ran') FROM due.handlers,
		due._batch(name, _revision, 0, '-infinity', 0, $1, false, false, false, false) b WHERE name = 'cancel'`
	for _, want := range []string{"100|ran", "100|ran", "0|enough hands"} {
		daemon := s.Begin()
		daemon.Want(want, batch, 100)
	}
	s.Want("10|ran", batch, 10)
}

func TestARateLimitHoldsAcrossDaemonsAndSkipsAreFree(t *testing.T) {
	for name, action := range map[string]string{"inside": `'note', NULL`, "outside": `NULL, 'send'`} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			s.Exec(`INSERT INTO due.handlers (name, kind, target, when_status, call, go_func, rate_limit, rate_period)
				VALUES ('remind', 'remind', 'orders', '{unpaid}', ` + action + `, 20, '1 hour')`)
			s.order(100, "remind")
			s.Exec(`UPDATE orders SET status = 'paid' WHERE id <= 50`)
			s.startThree(succeed)
			s.WaitFor("done|20\nskipped|50", outcomes)
			s.Exec(`SELECT due.enqueue('note')`)
			s.WaitFor("done|21\nskipped|50", outcomes)

			s.Exec(`UPDATE due.handlers SET rate_period = '100 ms' WHERE name = 'remind'`)
			s.WaitFor("done|51\nskipped|50", outcomes)
		})
	}
}

func TestTheBrakePausesAtTheLimit(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET rate_limit = 25, rate_period = '1 minute', pause_at_limit = true WHERE name = 'cancel'`)
	s.startThree(nil)
	s.order(40, "cancel")
	const brake = `SELECT paused, braked_at IS NOT NULL, (SELECT count(*) FROM due.history) FROM due.handlers WHERE name = 'cancel'`
	s.WaitFor("t|t|25", brake)
	s.Exec(`UPDATE due.handlers SET paused = false, rate_limit = 1000 WHERE name = 'cancel'`)
	s.WaitFor("f|f|40", brake)
}

func TestNothingRunsAfterAPauseCommits(t *testing.T) {
	s := newShop(t)
	s.startThree(nil)
	s.Exec(`INSERT INTO due.tasks (handler, payload) SELECT 'note', '{"sleep": 0.001}' FROM generate_series(1, 20000)`)
	s.WaitFor("t", `SELECT count(*) > 50 FROM calls`)
	s.Exec(`UPDATE due.handlers SET paused = true WHERE name = 'note'`)
	ran := s.Text(`SELECT count(*) FROM calls`)

	s.Exec(`SELECT due.enqueue('cancel', 1, now() + '300 ms')`)
	s.WaitFor("skipped", `SELECT outcome FROM due.history WHERE handler = 'cancel'`)
	s.Want(ran, `SELECT count(*) FROM calls`)
	s.Exec(`UPDATE due.handlers SET paused = false`)
	s.WaitFor("t", `SELECT count(*) > $1 FROM calls`, ran)
}

func TestOrderedDeliveriesKeepEachKeysOrderThroughRetries(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET ordered = true, backoff = '1 ms', backoff_factor = 1 WHERE name = 'send';
		INSERT INTO due.tasks (handler, key, payload, priority, run_at)
		SELECT 'send', i % 10, to_jsonb(i / 10), i % 3, now() - (1000 - i) * interval '1 s' FROM generate_series(0, 299) i ORDER BY md5(i::text)`)
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	next := map[string]int{}
	s.startThree(func(_ context.Context, d *scheduler.Delivery) ([]byte, error) {
		time.Sleep(time.Millisecond)
		mu.Lock()
		defer mu.Unlock()
		if want := strconv.Itoa(next[*d.Key]); string(d.Data) != want {
			t.Errorf("key %s got step %s before %s", *d.Key, d.Data, want)
		}
		if random.IntN(10) == 0 {
			return nil, errors.New("try again")
		}
		next[*d.Key]++
		return nil, nil
	})
	s.WaitFor("done|300", outcomes)
}

func TestOtherKeysPassALongLineOfOneKey(t *testing.T) {
	for _, handler := range []string{"note", "send"} {
		t.Run(handler, func(t *testing.T) {
			s := newShop(t)
			// Parking a task leaves a mark among the calls, so that the order of the two can be seen.
			s.Exec(`UPDATE due.handlers SET ordered = true;
				CREATE FUNCTION mark() RETURNS trigger LANGUAGE plpgsql AS $$
					BEGIN INSERT INTO public.calls (key) VALUES ('last is held'); RETURN NULL; END $$;
				CREATE TRIGGER mark AFTER UPDATE OF _held ON due.tasks FOR EACH ROW WHEN (new.id = 30000) EXECUTE FUNCTION mark()`)
			s.Exec(`INSERT INTO due.tasks (handler, key) SELECT $1, CASE WHEN i <= 30000 THEN 'hot' ELSE 'other' END
				FROM generate_series(1, 30002) i`, handler)
			s.start(succeed)

			s.WaitFor("1", `SELECT count(*) FROM calls WHERE key = 'last is held'`)
			s.Want("30001", `SELECT min(id) FROM due.history WHERE key = 'other' AND finished_at < (SELECT at FROM calls WHERE key = 'last is held')`)
			s.WaitFor("t", `SELECT count(*) FILTER (WHERE key = 'other') = 2 AND count(*) > 100 FROM due.history`)
			s.Want("0", `SELECT count(*) FROM (SELECT id, lag(id) OVER (PARTITION BY key ORDER BY finished_at) AS before FROM due.history) AS turns
				WHERE id <> before + 1`)
		})
	}
}

func TestARetryHoldsBackOnlyItsKey(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET ordered = true, backoff = '1 hour' WHERE name = 'note';
		SELECT due.enqueue('note', 'a', payload => '{"raise": "P0001"}');
		INSERT INTO due.tasks (handler, key, payload) SELECT 'note', key, to_jsonb(i) FROM generate_series(1, 20) i, unnest('{a,b}'::text[]) key ORDER BY i`)
	s.startThree(nil)
	s.WaitFor("b|20", `SELECT key, count(*) FROM calls GROUP BY 1`)
	s.Want("21|0", `SELECT waiting, due FROM due.status WHERE handler = 'note'`)

	s.Exec(`DELETE FROM due.tasks WHERE attempt > 0`)
	s.WaitFor("40|0", `SELECT count(*), count(*) FILTER (WHERE payload <> to_jsonb(turn))
		FROM (SELECT payload, row_number() OVER (PARTITION BY key ORDER BY n) AS turn FROM calls) c`)
}

func TestAnEarlierTaskWaitsForTheOneOfItsKeyThatRuns(t *testing.T) {
	s, g := newShop(t), newGate()
	s.Exec(`UPDATE due.handlers SET ordered = true WHERE name = 'send'; SELECT due.enqueue('send', 'a')`)
	s.start(g.deliver)
	running := g.next(t)
	s.Exec(`SELECT due.enqueue('send', 'a', now() - interval '1 day')`)
	s.WaitFor("behind an earlier task of this key", `SELECT max(detail) FROM due.explain('a')`)

	s.Exec(`UPDATE due.handlers SET ordered = false`)
	pgtest.Eventually(t, "the held task to be let go", func() bool { return len(g) == 1 })
	running.answer <- nil
	g.next(t).answer <- nil
}

func TestAHandOverLetsTheKeysNextTaskGo(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET ordered = true, fallback = 'send' WHERE name = 'note';
		SELECT due.enqueue('note', 'a', payload => '{"raise": "DUE02"}') FROM generate_series(1, 10)`)
	s.drain(succeed)
	s.Want("done|10", outcomes)
}

func TestMaxBacklogRefusesOnlyDirectInserts(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET max_backlog = 5 WHERE name = 'send'; INSERT INTO due.subscriptions VALUES ('due.note.done', 'send');
		INSERT INTO due.tasks (handler, run_at) SELECT 'send', now() + '1 day' FROM generate_series(1, 50)`)
	s.Exec(`INSERT INTO due.tasks (handler) SELECT 'send' FROM generate_series(1, 4)`)
	s.Exec(`SELECT due.enqueue('send')`)
	s.Refuses("53400", `SELECT due.enqueue('send')`)
	s.Exec(`SELECT due.enqueue('note'), due.run_due()`)
	s.Want("6", `SELECT due FROM due.status WHERE handler = 'send'`)
}
