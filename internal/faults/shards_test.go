package faults

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

// newShards returns a shop in two databases, which have the same definitions and one receiver.
func newShards(t *testing.T, first, second *pgtest.DB) [2]*shop {
	t.Helper()
	shards := [2]*shop{shopOn(t, first, nil), shopOn(t, second, nil)}
	shards[1].receiver = shards[0].receiver
	shards[1].Exec(`UPDATE due.handlers SET url = $1 WHERE name = 'notify'`, shards[0].receiver.URL)
	return shards
}

func TestAShardedShopGoesOnWhileOneShardIsDown(t *testing.T) {
	t.Parallel()
	db, server := pgtest.OwnServer(t, nil)
	shards := newShards(t, pgtest.New(t), db)
	even, odd := shards[0], shards[1]
	for i, s := range shards {
		s.Exec(`
			INSERT INTO due.timers (handler, delay) VALUES ('cancel', '1 ms');
			INSERT INTO due.subscriptions (topic, handler) VALUES ('due.cancel.done', 'notify')`)
		s.Exec(`INSERT INTO orders (id) SELECT generate_series($1::int, 199, 2)`, i)
		s.Exec(`UPDATE orders SET status = 'paid' WHERE id < 40`)
	}
	const drained = "cancel|done|80\ncancel|withdrawn|20\nnotify|done|80"

	must(t, server.Shutdown(t.Context()))
	waiting := odd.launch("odd")
	even.start("even")
	even.WaitFor(drained, outcomes)
	even.wantDeliveries(80)
	waiting.waitForReadiness(http.StatusServiceUnavailable)

	must(t, server.Resume(t.Context()))
	for _, s := range shards {
		s.WaitFor(drained, outcomes)
		s.Want("cancelled|80|t\npaid|20|f", `SELECT status, count(*), min(id) >= 40 FROM orders GROUP BY 1 ORDER BY 1`)
		s.Want("", stockErrors)
		s.Want("", charged)
	}

	// Both shards number their tasks from 1, and the receiver must take none for a repeat.
	even.wantDeliveries(160)
	keys, deliveries, tasks := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, hook := range even.receiver.Log() {
		keys[hook.Key], deliveries[hook.ID], tasks[hook.TaskID] = true, true, true
	}
	if len(keys) != 160 || len(deliveries) != 160 || len(tasks) == 160 {
		t.Errorf("got %d orders, %d delivery ids and %d task ids; want 160, 160 and fewer", len(keys), len(deliveries), len(tasks))
	}
}

func TestLimitsIdempotencyAndSchedulesHoldForEachShard(t *testing.T) {
	t.Parallel()
	shards := newShards(t, pgtest.New(t), pgtest.New(t))
	for i, s := range shards {
		s.Exec(`
			UPDATE due.handlers SET rate_limit = 3, rate_period = '1 hour', pause_at_limit = true WHERE name = 'cancel';
			SELECT due.enqueue('notify', 'welcome', idempotency_key => 'once') FROM generate_series(1, 2);
			INSERT INTO due.schedules (name, cron, handler, key) VALUES ('report', '@every 1s', 'notify', 'report')`)
		s.order(10*i, 10*i+9)
		s.start(fmt.Sprint("shard ", i))
	}
	for _, s := range shards {
		s.WaitFor("t", `SELECT paused FROM due.handlers WHERE name = 'cancel'`)
		s.Want("3", `SELECT count(*) FROM orders WHERE status = 'cancelled'`)
		s.WaitFor("done", `SELECT state FROM due.explain('welcome')`)
		s.WaitFor("t", `SELECT count(*) > 0 FROM due.history WHERE key = 'report' AND outcome = 'done'`)
	}
}
