package examples_test

import "testing"

func TestUnpaidOrder(t *testing.T) {
	e := load(t, "unpaid-order")
	e.startDaemons()
	// Three checkouts, which have each reserved 2 items and 5.50 of balance. Two have used a coupon.
	e.Exec(`INSERT INTO products VALUES (1, 4); INSERT INTO users VALUES (7, 0); INSERT INTO coupons VALUES (1, true), (3, true);
	        INSERT INTO orders (id, user_id, product_id, quantity, coupon_id, balance_used)
	        VALUES (1, 7, 1, 2, 1, 5.50), (2, 7, 1, 2, NULL, 5.50), (3, 7, 1, 2, 3, 5.50)`)
	const waits = `SELECT handler, date_trunc('minute', run_at - created_at + '1 second'), count(*) FROM due.tasks GROUP BY 1, 2 ORDER BY 2`
	e.Want("remind_unpaid|00:15:00|3\ncancel_unpaid|00:30:00|3", waits)

	e.Want("t", `SELECT pay_order(1)`)
	e.Exec(`UPDATE due.timers SET delay = '0' WHERE handler = 'remind_unpaid'`)
	e.WaitFor("cancel_unpaid|00:30:00|3", waits)
	e.Want("2|7|t\n3|7|t", `SELECT key, body #>> '{data,user_id}', signed FROM received ORDER BY key`)

	e.Exec(`UPDATE due.timers SET delay = '2 hours' WHERE handler = 'cancel_unpaid'`)
	e.Want("cancel_unpaid|02:00:00|3", waits)

	e.Want("t", `SELECT pay_order(2)`)
	e.Exec(`UPDATE due.timers SET delay = '0' WHERE handler = 'cancel_unpaid'`)
	e.finish()
	e.Want("f", `SELECT pay_order(3)`)
	e.Want("1|1|0|f\n2|1|0|f\n3|0|2|t", `SELECT id, pay_status, order_status, cancelled_at IS NOT NULL FROM orders ORDER BY id`)
	e.Want("6|5.50|{t,f}", `SELECT stock, balance, ARRAY(SELECT used FROM coupons ORDER BY id) FROM products, users`)
}

func TestCloseAtProvider(t *testing.T) {
	e := load(t, "close-at-provider")
	e.startDaemons()
	// The provider closes 1, has been paid for 2, and is down for 3. Order 4 is paid in time.
	e.Exec(`INSERT INTO answers VALUES ('/close-payment', '2', 200, 'skipped'), ('/close-payment', '3', 503, NULL);
	        INSERT INTO orders SELECT n, 'pay_' || n FROM generate_series(1, 4) AS n;
	        UPDATE orders SET status = 'paid' WHERE id = 4;
	        UPDATE due.handlers SET backoff = '50 ms', backoff_factor = 1, max_attempts = 10000;
	        UPDATE due.timers SET delay = '0'`)
	const statuses = `SELECT string_agg(status, ' ' ORDER BY id) FROM orders`
	e.WaitFor("3|t", `SELECT key, attempt > 1 FROM due.tasks`)
	e.Want("cancelled unpaid unpaid paid", statuses)

	e.Exec(`DELETE FROM answers`)
	e.finish()
	e.Want("cancelled unpaid cancelled paid", statuses)
	e.Want("pay_1\npay_2\npay_3", `SELECT DISTINCT body #>> '{data,payment_id}' FROM received WHERE path = '/close-payment' ORDER BY 1`)
	e.Want("1\n3", `SELECT key FROM received WHERE path = '/warehouse' ORDER BY n`)
}

func TestExpiry(t *testing.T) {
	e := load(t, "expiry")
	e.startDaemons()
	e.Exec(`INSERT INTO coupons VALUES ('KEPT'), ('SPENT');
	        UPDATE coupons SET status = 'used' WHERE code = 'SPENT';
	        INSERT INTO promotions (id, ends_at) VALUES (1, now() + '1 hour'), (2, now() + '1 hour'), (3, NULL);
	        SELECT add_to_cart(1, 'tea'), add_to_cart(2, 'tea');
	        UPDATE carts SET touched_at = now() - interval '90 minutes'`)
	e.Exec(`SELECT add_to_cart(2, 'milk')`)
	const state = `SELECT ARRAY(SELECT status FROM coupons ORDER BY code), ARRAY(SELECT id FROM promotions WHERE active ORDER BY id),
	                      ARRAY(SELECT cart_id || product FROM cart_items ORDER BY 1)`

	e.Exec(`UPDATE promotions SET ends_at = now() + '100 ms' WHERE id = 1; UPDATE due.timers SET delay = '1 hour' WHERE handler = 'empty_cart'`)
	e.WaitFor("{unused,used}|{2,3}|{2milk,2tea}", state)

	// A cart that was emptied starts again.
	e.Exec(`SELECT add_to_cart(1, 'jam')`)
	e.Want("{unused,used}|{2,3}|{1jam,2milk,2tea}", state)
	e.Exec(`SELECT due.run_due(now() + '6 days')`)
	e.Want("{unused,used}|{3}|{}", state)
	e.Exec(`SELECT due.run_due(now() + '7 days 2 hours')`)
	e.Want("{lapsed,used}|{3}|{}", state)
}

func TestMeeting(t *testing.T) {
	e := load(t, "meeting")
	e.Exec(`INSERT INTO meetings VALUES (1, 'soon', now() + '10 minutes'), (2, 'moved', now() + '10 minutes'),
	                                    (3, 'cancelled', now() + '10 minutes'), (4, 'began in an outage', now() + '1 ms');
	        UPDATE meetings SET starts_at = now() + '1 day' WHERE id = 2;
	        UPDATE meetings SET status = 'cancelled' WHERE id = 3`)
	e.startDaemons()
	e.WaitFor("moved|00:15:00", `SELECT title, starts_at - run_at FROM due.tasks JOIN meetings m ON m.id::text = key`)
	const sent = `SELECT body #>> '{data,title}', count(DISTINCT delivery) FROM received GROUP BY 1 ORDER BY 1`
	e.Want("soon|1", sent)

	e.Exec(`UPDATE meetings SET starts_at = now() + '14 minutes' WHERE id IN (1, 2)`)
	e.finish()
	e.Want("moved|1\nsoon|2", sent)
	e.Want("skipped", `SELECT outcome FROM due.history WHERE key = '4'`)
}

func TestNightly(t *testing.T) {
	e := load(t, "nightly")
	e.Exec(`INSERT INTO sales SELECT generate_series(now() - interval '400 days', now(), '1 hour'), 2`)
	e.startDaemons()
	e.WaitFor("t", `SELECT next_run_at > now() FROM due.schedules`)

	// As after an outage of over a year, which holds both clock changes.
	e.Exec(`UPDATE due.schedules SET next_run_at = (current_date - 375 + time '02:30') AT TIME ZONE timezone`)
	e.WaitFor("t", `SELECT next_run_at > now() FROM due.schedules`)
	e.finish()
	e.Want("t|t", `SELECT count(*) > 370, count(*) = max(day) - min(day) + 1 FROM daily_reports`)
	e.Want("done|02:30\ndone|03:00", `SELECT DISTINCT outcome, to_char(run_at AT TIME ZONE key, 'HH24:MI') FROM due.history ORDER BY 2`)
	e.Want("0", `SELECT count(*) FROM due.history a JOIN due.history b ON a.id < b.id AND b.created_at < a.finished_at`)
	e.Want("23|46\n24|48\n25|50", `SELECT DISTINCT sales, revenue FROM daily_reports ORDER BY 1`)
}
