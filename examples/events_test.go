package examples_test

import (
	"strings"
	"testing"
)

func TestSignUp(t *testing.T) {
	e := load(t, "sign-up")
	e.Exec(`ALTER TABLE coupons ADD CONSTRAINT out_of_coupons CHECK (false); INSERT INTO answers VALUES ('/welcome', '7', 503)`)
	e.startDaemons()

	abandoned := e.Begin()
	abandoned.Exec(`INSERT INTO users VALUES (8, 'bob@example.com'); SELECT signed_up(8, '{}')`)
	abandoned.Rollback()
	e.Exec(`INSERT INTO users VALUES (7, 'ann@example.com'); SELECT signed_up(7, '{"source": "ad"}')`)

	const effects = `SELECT points, ARRAY(SELECT percent FROM coupons), ARRAY(SELECT details ->> 'source' FROM sign_up_log) FROM users`
	e.WaitFor("issue_coupon|t\nwelcome|t", `SELECT handler, attempt > 0 FROM due.tasks ORDER BY 1`)
	e.Want("100|{}|{ad}", effects)
	e.Want("0", `SELECT signed_up(7, '{}')`)

	e.Exec(`ALTER TABLE coupons DROP CONSTRAINT out_of_coupons; DELETE FROM answers`)
	e.hurry("issue_coupon")
	e.hurry("welcome")
	e.finish()
	e.Want("0", `SELECT signed_up(7, '{}')`)
	e.Want("100|{10}|{ad}", effects)
	e.Want("ann@example.com", `SELECT DISTINCT body #>> '{data,email}' FROM received`)
	e.Want("7|done|4", `SELECT key, outcome, count(*) FROM due.history GROUP BY 1, 2`)
}

func TestRewards(t *testing.T) {
	e := load(t, "rewards")
	// The first user's third login keeps failing, and the rest of that user's events must wait for it.
	e.Exec(`ALTER TABLE progress ADD CONSTRAINT stuck CHECK (user_id <> 1 OR login_days < 3);
	        UPDATE due.handlers SET backoff = '50 ms', backoff_factor = 1, max_attempts = 10000`)
	e.startDaemons()

	const forAll = `SELECT record_event(n, $1, n || '-' || $2::int, date '2030-01-01' + $3::int) FROM generate_series(1, 20) AS n`
	for id, day := range []int{0, 1, 2, 3, 5, 6, 7, 7, 8, 9, 9, 10} {
		e.Exec(forAll, "login", id, day)
	}
	for id, day := range []int{9, 9, 10, 10, 10, 10, 11, 11} {
		e.Exec(forAll, "order", id, day)
		e.Exec(forAll, "order", id, day)
	}
	const bonuses = `SELECT reason, day, count(*), count(DISTINCT user_id) FROM bonuses GROUP BY 1, 2 ORDER BY 1, 2`
	e.WaitFor("1|18", `SELECT key, count(*) FROM due.tasks GROUP BY key`)
	e.Want("five-day streak|2030-01-10|19|19\nthird order|2030-01-11|19|19", bonuses)

	e.Exec(`ALTER TABLE progress DROP CONSTRAINT stuck`)
	e.finish()
	e.Want("five-day streak|2030-01-10|20|20\nthird order|2030-01-11|20|20", bonuses)
	e.Want("0", `SELECT count(*) FROM due.history`)
}

func TestBroadcast(t *testing.T) {
	e := load(t, "broadcast")
	// A period that outlasts the test makes the limit exact.
	e.Exec(`UPDATE due.handlers SET rate_period = '1 hour';
	        INSERT INTO users SELECT n, 'token' || n, n > 200000 FROM generate_series(1, 200100) AS n;
	        SELECT broadcast('sale');
	        UPDATE users SET online = true WHERE id <= 10`)
	e.startDaemons()
	const outcomes = `SELECT outcome, count(*) FROM due.history GROUP BY 1 ORDER BY 1`
	e.WaitFor("done|500\nskipped|10", outcomes)

	e.Exec(`SELECT push_urgent(200000, 'urgent')`)
	e.Exec(`UPDATE due.handlers SET rate_limit = 501`)
	e.WaitFor("done|501\nskipped|10", outcomes)
	e.Want(`501|Bearer gateway-token|{"to": "token200000", "text": "urgent"}`, `SELECT n, bearer, body FROM received ORDER BY n DESC LIMIT 1`)
	e.Want("501|199490", `SELECT count(DISTINCT body ->> 'to'), (SELECT waiting FROM due.status) FROM received`)
}

func TestPaymentTiers(t *testing.T) {
	e := load(t, "payment-tiers")
	e.Exec(`UPDATE due.handlers SET backoff = '10 ms';
	        INSERT INTO answers VALUES ('/charge', 'declined', 200, 'skipped', '{"reason": "no funds"}'),
	                                   ('/charge', 'stuck', 503, NULL, NULL), ('/notice', 'unheard', 503, NULL, NULL);
	        SELECT due.enqueue('charge', key, idempotency_key => key) FROM unnest('{paid,paid,declined,stuck,unheard}'::text[]) AS key;
	        SELECT due.enqueue('charge', 'late', now() - interval '11 minutes')`)
	e.startDaemons()
	e.finish()
	e.Want(`declined|charge|1
declined|notice|1
late|charge_slow|1
late|notice|1
paid|charge|1
paid|notice|1
stuck|charge|3
stuck|charge_slow|6
unheard|charge|1
unheard|notice|5
unheard|notice_slow|6`, `SELECT key, body ->> 'type' COLLATE "C", count(*) FROM received WHERE signed GROUP BY 1, 2 ORDER BY 1, 2`)

	// The person mends both endpoints, and does as the messages say.
	e.Exec(`DELETE FROM answers`)
	e.Want("2", `SELECT count(*) FROM received WHERE path = '/chat'`)
	for advice := range strings.Lines(e.Text(`SELECT substring(body ->> 'text' FROM 'SELECT.*') FROM received WHERE path = '/chat'`)) {
		e.Want("1", advice)
	}
	e.finish()
	e.Want("declined|skipped|no funds\nlate|done|\npaid|done|\nstuck|done|\nunheard|done|", `
		SELECT DISTINCT key, body #>> '{cause,outcome}', body #>> '{cause,result,reason}' FROM received WHERE path = '/notice' ORDER BY 1`)
	e.Want("1", `SELECT count(DISTINCT delivery) FROM received WHERE path = '/charge' AND key = 'stuck'`)
	e.Want("0", `SELECT sum(dead) FROM due.status`)
}
