package scheduler_test

import (
	"testing"
)

func TestCancelsOnlyUnpaidOrders(t *testing.T) {
	s := newShop(t)
	s.order(3, "cancel")
	s.Exec(`UPDATE orders SET status = 'paid' WHERE id = 2; DELETE FROM orders WHERE id = 3`)
	s.drain(nil)

	s.Want("1|cancelled\n2|paid", `SELECT id, status FROM orders ORDER BY id`)
	s.Want("1", `SELECT sum(returned) FROM stock`)
	s.Want(`1|done|1|status was 'unpaid', set to 'cancelled'
2|skipped|0|status is 'paid'
3|skipped|0|no row of orders has id '3'`, `SELECT key, outcome, attempt, detail FROM due.history ORDER BY key`)
	s.Want("0", `SELECT count(*) FROM due.tasks`)
}

func TestCancelsOnAnyKeyAndStatusType(t *testing.T) {
	for name, c := range map[string]struct{ keyType, key1, key2, statusType, waiting, other, cancelled string }{
		"uuid and enum":       {"uuid", "0B0E7A3C-1111-4222-8333-444455556666", "0b0e7a3c-1111-4222-8333-444455556667", "state", "open", "paid", "void"},
		"text and integer":    {"text", `it's "x"; --%s $1`, "ü", "smallint", "0", "1", "9"},
		"varchar and boolean": {"varchar(3)", "abc", "abd", "boolean", "true", "false", "false"},
		"char and char":       {"char(5)", "ab", "ac", "char(6)", "open", "paid", "void"},
		"domains":             {"code", "7", "8", "label", "open", "paid", "void"},
		"numeric and varchar": {"numeric(30)", "9007199254740993", "9007199254740992", "varchar(8)", "a'b", "paid", "100%"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			s.Exec(`CREATE TYPE state AS ENUM ('open', 'paid', 'void');
				CREATE DOMAIN code AS int CHECK (VALUE > 0); CREATE DOMAIN label AS varchar(4); CREATE SCHEMA shop;
				CREATE TABLE shop."Order" ("orderId" ` + c.keyType + ` PRIMARY KEY, "payState" ` + c.statusType + `)`)
			s.Exec(`INSERT INTO shop."Order" SELECT k::`+c.keyType+`, s::`+c.statusType+` FROM (VALUES ($1, $2), ($3, $4)) v (k, s)`,
				c.key1, c.waiting, c.key2, c.other)
			s.Exec(`INSERT INTO due.handlers (name, kind, target, status_column, when_status, set_status)
				VALUES ('c', 'cancel', 'shop."Order"', 'payState', ARRAY[$1], $2)`, c.waiting, c.cancelled)
			s.Exec(`INSERT INTO due.tasks (handler, key) VALUES ('c', $1), ('c', $2)`, c.key1, c.key2)
			s.drain(nil)

			s.Want("done\nskipped", `SELECT outcome FROM due.history ORDER BY id`)
			s.Want(c.cancelled, `SELECT "payState"::text FROM shop."Order" WHERE "orderId" = $1::text::`+c.keyType, c.key1)
		})
	}
}

func TestTextKeysAreLookedUpThroughTheirIndex(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE TABLE coupons (code text PRIMARY KEY, posix text COLLATE "POSIX" UNIQUE, status text DEFAULT 'open', ends timestamptz);
		INSERT INTO coupons SELECT i, i FROM generate_series(1, 5000) i; ANALYZE coupons;
		CREATE FUNCTION look(k text, data jsonb) RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT status FROM coupons WHERE code = k); END';
		INSERT INTO due.handlers (name, kind, target, key_column, when_status, set_status, call, data)
		SELECT name, 'cancel', 'coupons', name, '{open}', 'void', 'look', '(SELECT to_jsonb(c) FROM coupons c WHERE c.code = task.key)'
		FROM unnest('{code,posix}'::text[]) name;
		INSERT INTO due.timers (handler, delay, since_column) VALUES ('code', '0', 'ends')`)
	const scans = `SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'coupons'`
	tx := s.Begin()
	before := tx.Text(scans)
	tx.Exec(`UPDATE coupons SET ends = now() WHERE code = '1'; SELECT due.enqueue('posix', 2), due.run_due()`)
	tx.Want("done|2", outcomes)
	tx.Want(before, scans)
}

func TestALongKeyIsNotCutToMatchAnotherRow(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE TABLE coupons (code varchar(3) PRIMARY KEY, status text); INSERT INTO coupons VALUES ('abc', 'open');
		INSERT INTO due.handlers (name, kind, target, when_status, set_status) VALUES ('c', 'cancel', 'coupons', '{open}', 'void');
		INSERT INTO due.tasks (handler, key) VALUES ('c', 'abcd')`)
	s.drain(nil)
	s.Want("open|skipped", `SELECT status, outcome FROM coupons, due.history`)
}

func TestConditionAndAlsoSet(t *testing.T) {
	s := newShop(t)
	s.Exec(`ALTER TABLE orders ADD version int DEFAULT 1; CREATE TABLE payments (order_id bigint); INSERT INTO payments VALUES (2);
		UPDATE due.handlers SET also_set = 'version = version + 1 -- for the ORM',
			condition = 'NOT EXISTS (SELECT FROM payments WHERE order_id = orders.id) -- 100%' WHERE name = 'cancel'`)
	s.order(2, "cancel")
	s.drain(nil)
	s.Want("1|cancelled|2\n2|unpaid|1", `SELECT id, status, version FROM orders ORDER BY id`)
	s.Want("t", `SELECT detail LIKE 'condition is not true: NOT EXISTS%' FROM due.history WHERE key = '2'`)
}

func TestPartitionedTargetAndAKeyThatMatchesSeveralRows(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE TABLE carts (id int, region int, status text, PRIMARY KEY (id, region)) PARTITION BY LIST (region);
		CREATE TABLE carts_1 PARTITION OF carts FOR VALUES IN (1); CREATE TABLE carts_2 PARTITION OF carts FOR VALUES IN (2);
		INSERT INTO carts VALUES (1, 1, 'open'), (2, 2, 'paid'), (3, 1, 'open'), (3, 2, 'open');
		INSERT INTO due.handlers (name, kind, target, key_column, when_status, set_status) VALUES ('c', 'cancel', 'carts', 'id', '{open}', 'void');
		INSERT INTO due.tasks (handler, key) SELECT 'c', generate_series(1, 3)`)
	s.drain(nil)
	s.Want("void,paid,open,open", `SELECT string_agg(status, ',' ORDER BY id) FROM carts`)
	s.Want("dead|several rows of carts have id '3'", `SELECT outcome, detail FROM due.history WHERE key = '3'`)
}

func TestTasksThatShareARowCancelItOnce(t *testing.T) {
	s := newShop(t)
	s.order(2, "cancel")
	s.Exec(`INSERT INTO due.tasks (handler, key) VALUES ('cancel', '1'), ('cancel', '1'), ('cancel', '002'), ('cancel', ' 2')`)
	s.drain(nil)
	s.Want("done|2\nskipped|4", outcomes)
	s.Want("2|0", `SELECT sum(returned), (SELECT count(*) FROM due.history WHERE errors <> '[]') FROM stock`)
}

func TestABadKeyOrRowAffectsOnlyItsOwnTask(t *testing.T) {
	s := newShop(t)
	s.order(300, "cancel")
	s.Exec(`UPDATE due.tasks SET key = 'seventy' WHERE key = '70'; UPDATE due.tasks SET key = '99999999999999999999' WHERE key = '71';
		UPDATE due.handlers SET condition = '1 / (id - 150) < 2', max_attempts = 1 WHERE name = 'cancel';
		CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER veto BEFORE UPDATE ON orders FOR EACH ROW WHEN (old.id = 200) EXECUTE FUNCTION veto()`)
	s.drain(nil)
	s.Want(`key 'seventy' is not a valid bigint
key '99999999999999999999' is not a valid bigint
division by zero
the row of orders was not updated; a trigger on it may have returned null`, `SELECT detail FROM due.history WHERE outcome = 'dead' ORDER BY id`)
	s.Want("296|296", `SELECT count(*), (SELECT sum(returned) FROM stock) FROM orders WHERE status = 'cancelled'`)
}

func TestNamesKeepTheMeaningTheyWereDefinedWith(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE SCHEMA eu; CREATE TABLE eu.orders (LIKE orders INCLUDING ALL); CREATE TABLE eu.stock AS TABLE stock;
		INSERT INTO orders VALUES (1); INSERT INTO eu.orders VALUES (1);
		SET LOCAL search_path = eu, public;
		INSERT INTO due.handlers (name, kind, target, when_status, set_status, call)
		VALUES ('eu', 'cancel', 'orders', '{unpaid}', 'cancelled', 'release_stock')`)
	s.Exec(`UPDATE due.handlers SET set_status = 'void', target = target WHERE name = 'eu'; SELECT due.enqueue('eu', 1)`)
	s.drain(nil)
	s.Want("unpaid|void", `SELECT (SELECT status FROM orders), (SELECT status FROM eu.orders)`)
	s.Want("0|1", `SELECT (SELECT sum(returned) FROM stock), (SELECT sum(returned) FROM eu.stock)`)
}

func TestTheApplicationMayTouchTasksFromItsCallAndTriggers(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE FUNCTION tidy(id bigint) RETURNS text LANGUAGE sql AS $$
			DELETE FROM due.tasks WHERE key = id::text;
			SELECT due.schedule('cancel', id, 'infinity');
			SELECT 'tidied' $$;
		UPDATE due.handlers SET call = 'tidy' WHERE name = 'cancel';
		SELECT due.enqueue('note', 1, 'infinity')`)
	s.order(1, "cancel")
	s.drain(nil)
	s.Want("cancel|done|\"tidied\"\nnote|withdrawn|", `SELECT handler, outcome, result FROM due.history ORDER BY 1`)
	s.Want("cancel|infinity", `SELECT handler, run_at FROM due.tasks`)
}
