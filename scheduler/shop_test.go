package scheduler_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
	"github.com/pgdue/pgdue/scheduler"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const shopSchema = `
	CREATE TABLE stock (product int PRIMARY KEY, returned int NOT NULL DEFAULT 0);
	CREATE TABLE orders (id bigint PRIMARY KEY, status text NOT NULL DEFAULT 'unpaid', product int NOT NULL DEFAULT 1);
	CREATE TABLE calls (n bigint GENERATED ALWAYS AS IDENTITY, key text, payload jsonb, at timestamptz DEFAULT clock_timestamp());
	INSERT INTO stock SELECT generate_series(1, 10);

	CREATE FUNCTION release_stock(order_id bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
		UPDATE stock SET returned = returned + 1 WHERE product = (SELECT product FROM orders WHERE id = order_id);
	END $$;
	CREATE FUNCTION note(key text, payload jsonb) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
		INSERT INTO calls (key, payload) VALUES (key, payload);
		PERFORM pg_sleep((payload ->> 'sleep')::float);
		IF payload ? 'raise' THEN
			RAISE USING ERRCODE = payload ->> 'raise', MESSAGE = 'raised for ' || key;
		END IF;
	END $$;

	INSERT INTO due.handlers (name, kind, target, when_status, set_status, call)
	VALUES ('cancel', 'cancel', 'orders', '{unpaid}', 'cancelled', 'release_stock');
	INSERT INTO due.handlers (name, kind, call) VALUES ('note', 'run', 'note');
	INSERT INTO due.handlers (name, kind, go_func) VALUES ('send', 'run', 'send');`

// shop is a database with three handlers: "cancel"; "note", a call that logs itself, and sleeps
// or raises as its payload says; and "send", an action outside the database.
type shop struct {
	*pgtest.DB
	t testing.TB
}

func newShop(t *testing.T) *shop {
	t.Helper()
	t.Parallel()
	return shopOn(t, pgtest.New(t))
}

func shopOn(t testing.TB, db *pgtest.DB) *shop {
	t.Helper()
	db.Exec(shopSchema)
	return &shop{DB: db, t: t}
}

// action is every go_func of a test, except those named "missing".
type action func(context.Context, *scheduler.Delivery) ([]byte, error)

func (a action) Open(h scheduler.Handler) (scheduler.Action, error) {
	if a == nil || h.GoFunc == "missing" {
		return nil, errors.New("no such function here")
	}
	return a, nil
}

func (a action) Deliver(ctx context.Context, d *scheduler.Delivery) ([]byte, error) { return a(ctx, d) }
func (action) Close()                                                               {}

func succeed(context.Context, *scheduler.Delivery) ([]byte, error) { return nil, nil }

func (s *shop) scheduler(a action, options ...func(*scheduler.Config)) *scheduler.Scheduler {
	s.t.Helper()
	config := scheduler.Config{DatabaseURL: s.URL, Actions: a, MaxConns: 6, Logger: slog.New(slog.NewTextHandler(s.t.Output(), nil))}
	for _, option := range options {
		option(&config)
	}
	engine, err := scheduler.New(config)
	if err != nil {
		s.t.Fatal(err)
	}
	return engine
}

// start runs a scheduler until stop is called or the test ends.
func (s *shop) start(a action, options ...func(*scheduler.Config)) (stop func()) {
	s.t.Helper()
	engine := s.scheduler(a, options...)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- engine.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			s.t.Errorf("Run: %v", err)
		}
	})
	s.t.Cleanup(stop)
	pgtest.Eventually(s.t, "the scheduler to be ready", func() bool { return engine.Ready() == nil })
	return stop
}

func (s *shop) drain(a action, options ...func(*scheduler.Config)) []scheduler.Waiting {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), pgtest.Timeout)
	defer cancel()
	left, err := s.scheduler(a, options...).Drain(ctx)
	if err != nil {
		s.t.Fatalf("Drain: %v; tasks left:\n%s", err, s.Text(`SELECT * FROM due.tasks LIMIT 5`))
	}
	return left
}

// order adds unpaid orders 1 to n, each with a task that is due.
func (s *shop) order(n int, handler string) {
	s.t.Helper()
	s.Exec(`WITH placed AS (INSERT INTO orders (id) SELECT generate_series(1, $1::int) RETURNING id)
	        INSERT INTO due.tasks (handler, key) SELECT $2, id FROM placed`, n, handler)
}

const outcomes = `SELECT outcome, count(*) FROM due.history GROUP BY 1 ORDER BY 1`

// gate is an action that holds each delivery until the test gives its answer.
type gate chan held

type held struct {
	*scheduler.Delivery
	answer chan<- error
}

func (g gate) deliver(ctx context.Context, d *scheduler.Delivery) ([]byte, error) {
	answer := make(chan error, 1)
	g <- held{d, answer}
	select {
	case err := <-answer:
		return nil, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func newGate() gate { return make(gate, 10_000) }

func (g gate) next(t testing.TB) held {
	t.Helper()
	pgtest.Eventually(t, "a delivery", func() bool { return len(g) > 0 })
	return <-g
}
