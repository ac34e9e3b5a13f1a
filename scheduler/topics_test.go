package scheduler_test

import (
	"context"
	"errors"
	"testing"

	"github.com/pgdue/pgdue/scheduler"
)

func TestPublishMakesOneTaskForEachSubscriber(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.subscriptions VALUES ('signed_up', 'note', '0'), (' signed_up ', 'send', '1 day')`)
	s.Want("2|0|0", `SELECT due.publish('signed_up', 7, '{"a": 1}', 'u7'), due.publish('signed_up', 7, idempotency_key => 'u7'), due.publish('other')`)
	s.Want("note|7|{\"a\": 1}|00:00:00|signed_up\nsend|7|{\"a\": 1}|1 day|signed_up",
		`SELECT handler, key, payload, justify_hours(date_trunc('day', run_at - created_at + '1 hour')), cause ->> 'topic' FROM due.tasks ORDER BY 1`)
	s.Refuses("kept for outcomes", `SELECT due.publish('due.note.done')`)
}

func TestOutcomesSetOffFollowUpsWithTheirCause(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE FUNCTION answer() RETURNS int LANGUAGE sql AS 'SELECT 42';
		UPDATE due.handlers SET call = 'answer', record_done = false WHERE name = 'cancel';
		INSERT INTO due.subscriptions (topic, handler) SELECT 'due.cancel.' || unnest('{done,skipped,withdrawn}'::text[]), 'send'`)
	s.order(3, "cancel")
	s.Exec(`UPDATE orders SET status = 'paid' WHERE id = 2; UPDATE due.tasks SET payload = '[1]'; DELETE FROM due.tasks WHERE key = '3'`)
	s.drain(func(_ context.Context, d *scheduler.Delivery) ([]byte, error) { return d.Cause, nil })

	s.Want("1|[1]|due.cancel.done|1|done|42\n2|[1]|due.cancel.skipped|2|skipped|\n3|[1]|due.cancel.withdrawn|3|withdrawn|",
		`SELECT key, payload, result ->> 'topic', result ->> 'task_id', result ->> 'outcome', result ->> 'result'
		 FROM due.history WHERE handler = 'send' ORDER BY key`)
	s.Want("skipped,withdrawn", `SELECT string_agg(outcome, ',' ORDER BY id) FROM due.history WHERE handler = 'cancel'`)
}

func TestWhatADeadTaskSetsOffCannotSetItselfOff(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.subscriptions (topic, handler) VALUES ('due.dead', 'send'), ('due.send.dead', 'cancel');
		SELECT due.enqueue('note', 'x', payload => '{"raise": "DUE02"}')`)
	s.drain(func(context.Context, *scheduler.Delivery) ([]byte, error) {
		return nil, scheduler.Dead(errors.New("no"))
	})
	s.Want("note|raised for x\nsend|no\ncancel|key 'x' is not a valid bigint",
		`SELECT handler, detail FROM due.history WHERE outcome = 'dead' ORDER BY id`)
}

func TestAFollowUpThatLacksAKeyIsDeadAndBlocksNothing(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.subscriptions VALUES ('due.note.done', 'cancel'); SELECT due.enqueue('note')`)
	s.drain(nil)
	s.Want("note|done|\ncancel|dead|the task has no key", `SELECT handler, outcome, detail FROM due.history ORDER BY id`)
}

func TestOutcomeTopicsFollowARenamedHandler(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.subscriptions VALUES ('due.note.dead', 'send'); UPDATE due.handlers SET name = 'my.note' WHERE name = 'note'`)
	s.Want("due.my.note.dead|send", `SELECT topic, handler FROM due.subscriptions`)
}

func TestLoopsAndUnknownTopicsAreRefused(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.subscriptions VALUES ('due.cancel.done', 'note'); UPDATE due.handlers SET fallback = 'send' WHERE name = 'note'`)
	s.Refuses("loop cancel -> note -> send -> cancel", `INSERT INTO due.subscriptions VALUES ('due.send.skipped', 'cancel')`)
	s.Refuses("loop send -> cancel -> note -> send", `UPDATE due.handlers SET fallback = 'cancel' WHERE name = 'send'`)
	s.Refuses(`did you mean "due.cancel.done"?`, `INSERT INTO due.subscriptions VALUES ('due.cancel.don', 'send')`)
	s.Refuses(`did you mean "send"?`, `INSERT INTO due.subscriptions VALUES ('a', 'sned')`)
	s.Refuses(`delay is -1 days`, `INSERT INTO due.subscriptions VALUES ('a', 'send', '-1 day')`)
}

func TestAFallbackTakesOverWithFreshAttempts(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET fallback = 'send', max_attempts = 2, backoff = '0' WHERE name = 'note';
		UPDATE due.handlers SET max_lateness = '1 hour' WHERE name = 'send';
		INSERT INTO due.tasks (handler, key, payload, run_at, expires_at) VALUES
			('note', 'a', '{"raise": "P0001"}', now(), NULL), ('note', 'b', '{}', '2020-01-01', '2020-01-02')`)
	s.drain(succeed)
	s.Want("1|send|done|1||2\n2|send|done|1||1", `SELECT id, handler, outcome, attempt, expires_at, jsonb_array_length(errors) FROM due.history ORDER BY id`)
}
