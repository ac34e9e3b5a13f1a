package scheduler_test

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgdue/pgdue/scheduler"
)

func TestAWrongDefinitionIsRefusedWithItsRemedy(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE TYPE state AS ENUM ('open', 'void'); CREATE TABLE carts (id int PRIMARY KEY, status state);
		CREATE TABLE logs (id int, status text); CREATE VIEW open_orders AS TABLE orders;
		ALTER TABLE orders ADD CONSTRAINT known CHECK (status IN ('unpaid', 'paid', 'cancelled'));
		CREATE FUNCTION two(a int, b int) RETURNS void LANGUAGE sql AS '';
		CREATE FUNCTION twin(int) RETURNS void LANGUAGE sql AS ''; CREATE FUNCTION twin(text) RETURNS void LANGUAGE sql AS ''`)

	for _, c := range []struct{ handler, change, message string }{
		{"cancel", `kind = 'cancle'`, `handler "cancel": kind is 'cancle'; give cancel, remind or run`},
		{"cancel", `target = 'order'`, `there is no table order; did you mean "orders"?`},
		{"cancel", `target = 'open_orders'`, `must be a table`},
		{"cancel", `target = NULL`, `needs a target`},
		{"cancel", `target = 'logs'`, `no one-column primary key; set key_column`},
		{"cancel", `target = 'logs', key_column = 'id'`, `run CREATE INDEX ON public.logs (id)`},
		{"cancel", `key_column = 'ID'`, `orders has no column "ID"; did you mean "id"?`},
		{"cancel", `status_column = 'state'`, `orders has no column "state"; did you mean "status"?`},
		{"cancel", `target = 'carts', set_status = 'void'`, `invalid input value for enum state: "unpaid"`},
		{"cancel", `when_status = NULL`, `needs when_status`},
		{"cancel", `when_status = '{unpaid,NULL}'`, `no null`},
		{"cancel", `set_status = 'unpaid'`, `is one of when_status`},
		{"cancel", `set_status = 'canceled'`, `set_status 'canceled' breaks the constraint known`},
		{"cancel", `condition = 'prodct = 1'`, `column "prodct" does not exist`},
		{"cancel", `condition = 'product'`, `must be type boolean`},
		{"cancel", `also_set = 'nothing = 1'`, `column "nothing" of relation "orders" does not exist`},
		{"cancel", `call = 'relase_stock'`, `did you mean "release_stock"?`},
		{"cancel", `call = 'two'`, `takes (), (key) or (key, payload jsonb)`},
		{"cancel", `call = 'jsonb_pretty'`, `takes (), (key) or (key, payload jsonb)`},
		{"send", `go_func = NULL, url = 'amqp://me:12/ss@host'`, `url holds a password`},
		{"send", `go_func = NULL, url = 'https://me:pa#ss@host', secret = 'none'`, `url holds a password`},
		{"cancel", `call = 'twin'`, `add the argument types`},
		{"cancel", `data = 'task.payload'`, `does not take (key, payload jsonb)`},
		{"cancel", `go_func = 'f'`, `subscribe another handler to due.cancel.done`},
		{"cancel", `kind = 'remind', set_status = NULL, when_status = NULL`, `set when_status`},
		{"note", `target = 'orders'`, `use kind remind`},
		{"note", `go_func = 'f'`, `exactly one of`},
		{"note", `name = 'a,b'`, `no comma`},
		{"note", `data = 'total'`, `data: column "total" does not exist`},
		{"note", `fallback = 'sent'`, `there is no handler "sent"; did you mean "send"?`},
		{"note", `fallback = 'note'`, `loop note -> note`},
		{"note", `max_attempts = 0`, `max_attempts is 0; give 1 or more`},
		{"note", `backoff = '-1 s'`, `backoff is -00:00:01`},
		{"note", `backoff_factor = 'NaN'`, `backoff_factor is NaN`},
		{"note", `max_backoff = '1 s'`, `at least backoff`},
		{"note", `timeout = '0'`, `timeout is 00:00:00`},
		{"note", `concurrency = 0`, `set paused`},
		{"note", `pause_at_limit = true`, `a rate_limit`},
		{"send", `go_func = NULL, url = 'ftp://host'`, `url must start with`},
		{"send", `go_func = NULL, url = 'https://host'`, `needs secret`},
		{"send", `go_func = NULL, url = 'amqp://me:hunter2@host'`, `url holds a password`},
		{"send", `go_func = NULL, url = 'https://host', secret = 'whsec_aGVsbG8'`, `not the secret itself`},
		{"send", `go_func = NULL, url = 'https://host', secret = 'none', headers = '{"A": 1}'`, `header "A"`},
		{"send", `go_func = NULL, url = 'https://host', secret = 'none', headers = '[]'`, `headers must be an object`},
		{"send", `go_func = NULL, email_to = 'a@example.com'`, `needs email_subject`},
	} {
		s.Refuses(c.message, `UPDATE due.handlers SET `+c.change+` WHERE name = '`+c.handler+`'`)
	}
	s.Exec(`UPDATE due.handlers SET go_func = NULL, url = 'amqp://me:${MQ}@host:5672/?exchange=a@b' WHERE name = 'send'`)
	s.Exec(`UPDATE due.handlers SET url = 'https://host:8443/to/me@example.com?cc=you@example.com', secret = 'none' WHERE name = 'send'`)
}

func TestDefinitionsCanBeUpserted(t *testing.T) {
	s := newShop(t)
	s.Want("cancel|00:00:02\nnote|00:00:30\nsend|00:00:30", `SELECT name, timeout FROM due.handlers ORDER BY 1`)
	for range 2 {
		s.Exec(`INSERT INTO due.handlers (name, kind, target, when_status, set_status, fallback)
			VALUES ('cancel', 'Cancel', 'ORDERS', '{unpaid}', 'void', 'last'), ('last', 'cancel', 'orders', '{unpaid}', 'lost', NULL)
			ON CONFLICT (name) DO UPDATE SET set_status = excluded.set_status, fallback = excluded.fallback`)
	}
	s.order(1, "cancel")
	s.drain(nil)
	s.Want("void", `SELECT status FROM orders`)
}

func TestANoticeNamesColumnsThatACancelLeavesStale(t *testing.T) {
	s := newShop(t)
	s.Exec(`ALTER TABLE orders ADD "updatedAt" timestamptz, ADD version int`)
	var notices []string
	config := s.Config()
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { notices = append(notices, n.Message) }
	conn, err := pgx.ConnectConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	if _, err := conn.Exec(t.Context(), `UPDATE due.handlers SET also_set = 'version = version + 1' WHERE name = 'cancel'`); err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(notices, "\n"); got != `handler "cancel": a cancel will not change "updatedAt" of orders` {
		t.Errorf("notices: %s", got)
	}
}

func TestAHandlerWithTasksCannotGo(t *testing.T) {
	s := newShop(t)
	s.Exec(`SELECT due.enqueue('note', run_at => 'infinity')`)
	for _, statement := range []string{`DELETE FROM due.handlers`, `UPDATE due.handlers SET name = 'n' WHERE name = 'note'`, `TRUNCATE due.handlers CASCADE`} {
		s.Refuses(`handler "note" has unfinished tasks`, statement)
	}
}

func TestATaskThatOutracesItsHandlersDeletionEndsDead(t *testing.T) {
	s := newShop(t)
	insert := s.Begin()
	insert.Exec(`SELECT due.enqueue('note')`)
	s.Exec(`DELETE FROM due.handlers WHERE name = 'note'`)
	insert.Commit()
	s.start(nil)
	s.WaitFor("dead|its handler was deleted", `SELECT outcome, detail FROM due.history`)
}

const problemOfCancel = `SELECT problem FROM due.status WHERE handler = 'cancel'`

func TestABrokenHandlerWaitsUnchargedUntilItIsMended(t *testing.T) {
	for _, c := range []struct{ name, harm, problem, mend string }{
		{"column", `ALTER TABLE orders RENAME status TO state`, `status check: orders has no column "status"; did you mean "state"?`,
			`UPDATE due.handlers SET status_column = 'state' WHERE name = 'cancel'`},
		{"table", `ALTER TABLE orders RENAME TO old`, `status check: table public.orders does not exist`, `ALTER TABLE old RENAME TO orders`},
		{"function", `ALTER FUNCTION release_stock RENAME TO release`, `call: function public.release_stock does not exist; did you mean "release"?`,
			`ALTER FUNCTION release RENAME TO release_stock`},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newShop(t)
			s.Exec(`INSERT INTO orders (id) SELECT generate_series(1, 3)`)
			s.start(nil)
			s.WaitFor("t", `SELECT last_seen IS NOT NULL FROM due.status WHERE handler = 'cancel'`)
			s.Exec(c.harm + `; INSERT INTO due.tasks (handler, key) SELECT 'cancel', generate_series(1, 3)`)
			s.WaitFor(c.problem, problemOfCancel)
			s.Exec(`UPDATE due.handlers SET paused = true WHERE name = 'cancel'; UPDATE due.handlers SET paused = false`)

			s.Exec(c.mend)
			s.WaitFor("done|1|3", `SELECT outcome, attempt, count(*) FROM due.history GROUP BY 1, 2`)
			s.WaitFor("", problemOfCancel)
		})
	}
}

func TestLostRightsAndHiddenRowsAreProblems(t *testing.T) {
	s := newShop(t)
	daemon := s.Role()
	s.Exec(`SELECT due.allow($1, 'admin')`, daemon.Name)
	s.order(1, "cancel")
	s.start(nil, func(c *scheduler.Config) { c.DatabaseURL = daemon.URL })
	s.WaitFor("status check: permission denied for table orders", problemOfCancel)

	s.Exec(`ALTER TABLE orders ENABLE ROW LEVEL SECURITY; GRANT SELECT, UPDATE ON orders, stock TO ` + daemon.Name)
	s.WaitFor("t", `SELECT problem LIKE '%row-level security%' FROM due.handlers WHERE name = 'cancel'`)
	s.Exec(`ALTER TABLE orders DISABLE ROW LEVEL SECURITY`)
	s.WaitFor("done|1", `SELECT outcome, attempt FROM due.history`)
}

func TestAHandlerHasAProblemOnlyWhenNoDaemonCanRunIt(t *testing.T) {
	s := newShop(t)
	const problem = `SELECT problem FROM due.handlers WHERE name = 'send'`
	s.Exec(`SELECT due.enqueue('send')`)
	s.start(nil)
	s.WaitFor("no such function here", problem)

	stopAble := s.start(succeed)
	s.WaitFor("done|1", outcomes)
	s.WaitFor("", problem)
	stopAble()
	s.WaitFor("no such function here", problem)
}

func TestAnActionsOwnProblemCostsNoAttempt(t *testing.T) {
	s := newShop(t)
	var mended atomic.Bool
	s.order(10, "send")
	s.start(func(context.Context, *scheduler.Delivery) ([]byte, error) {
		if mended.Load() {
			return nil, nil
		}
		return nil, scheduler.Problem(errors.New("login refused"))
	})
	s.WaitFor("login refused", `SELECT problem FROM due.handlers WHERE name = 'send'`)
	mended.Store(true)
	s.WaitFor("10|1", `SELECT count(*), max(attempt) FROM due.history`)
	s.WaitFor("", `SELECT problem FROM due.handlers WHERE name = 'send'`)
}

func TestAHandlerCanChangeLanesWhileItRuns(t *testing.T) {
	s, g := newShop(t), newGate()
	s.Exec(`SELECT due.enqueue('send', 'outside')`)
	s.start(g.deliver)
	inFlight := g.next(t)
	s.Exec(`UPDATE due.handlers SET go_func = NULL, call = 'note' WHERE name = 'send'; SELECT due.enqueue('send', 'inside')`)
	s.WaitFor("inside", `SELECT key FROM calls`)
	inFlight.answer <- nil
	s.WaitFor("done|2", outcomes)
	s.Want("inside", `SELECT key FROM calls`)
}

func TestDrainNamesWhatItLeaves(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE due.handlers SET paused = true WHERE name = 'note';
		INSERT INTO due.tasks (handler, key) SELECT name, 1 FROM due.handlers`)
	left := s.drain(nil, func(c *scheduler.Config) { c.Handlers = []string{"note", "send"} })
	want := []scheduler.Waiting{
		{Handler: "cancel", Reason: "it is not among this daemon's handlers"},
		{Handler: "note", Reason: "it is paused"},
		{Handler: "send", Reason: "no such function here"},
	}
	if !reflect.DeepEqual(left, want) {
		t.Errorf("left %v, want %v", left, want)
	}
	s.Want("3|no such function here", `SELECT sum(due), max(problem) FROM due.status`)
}

func TestAnEditFromAnotherPathLeavesTheOtherNamesTheirMeaning(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE SCHEMA eu; CREATE TABLE eu.payments AS SELECT 1 AS paid, 5 AS shelf; CREATE TABLE payments AS SELECT 2 AS paid, 7 AS shelf`)
	s.Exec(`SET LOCAL search_path = eu, public;
		UPDATE due.handlers SET condition = 'id NOT IN (SELECT paid FROM payments)' WHERE name = 'cancel'`)
	s.Exec(`UPDATE due.handlers SET also_set = 'product = (SELECT shelf FROM payments)' WHERE name = 'cancel'`)
	s.order(2, "cancel")
	s.drain(nil)
	s.Want("1|unpaid|1\n2|cancelled|7", `SELECT * FROM orders ORDER BY id`)
}
