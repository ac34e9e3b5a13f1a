package handlers_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgdue/pgdue/internal/pgtest"
	"github.com/pgdue/pgdue/scheduler"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// runEngine runs a scheduler in this process, until stop or the end of the test.
func runEngine(t *testing.T, db *pgtest.DB, actions scheduler.Actions, log io.Writer) (stop func()) {
	t.Helper()
	engine, err := scheduler.New(scheduler.Config{
		DatabaseURL: db.URL, Actions: actions, ShutdownTimeout: 100 * time.Millisecond,
		Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- engine.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		select {
		case err := <-stopped:
			must(t, err)
		case <-time.After(pgtest.Timeout):
			t.Fatal("the engine did not stop")
		}
	})
	t.Cleanup(stop)
	return stop
}

func newShop(t *testing.T) *pgtest.DB {
	t.Helper()
	db := pgtest.New(t)
	db.Exec(`
		CREATE TABLE orders (id int PRIMARY KEY, status text, total numeric, customer text, email text, phone text);
		INSERT INTO orders VALUES (42, 'unpaid', 19.90, 'Ann & Co', 'ann@example.com', '+15550100')`)
	return db
}

// destination is an action, and the means to make its real server misbehave.
type destination struct {
	columns, values string // The action, as part of an INSERT into due.handlers.
	actions         scheduler.Actions
	refuse, hang    func(*testing.T) (mend func())
	// arrivals returns the delivery ids that reached the server since the last call, refused or not.
	arrivals func(*testing.T) []string
}

// testAction is what every action must pass.
func testAction(t *testing.T, to destination) {
	begin := func(t *testing.T, policy string) *pgtest.DB {
		db := newShop(t)
		db.Exec(`INSERT INTO due.handlers (name, kind, target, when_status, backoff, backoff_factor, max_attempts, ` + to.columns + `)
			VALUES ('remind', 'remind', 'orders', '{unpaid}', '20 ms', 1, 100000, ` + to.values + `);
			UPDATE due.handlers SET ` + policy + `;
			INSERT INTO due.tasks (handler, key) VALUES ('remind', 42)`)
		to.arrivals(t)
		return db
	}

	t.Run("retry", func(t *testing.T) {
		db := begin(t, "timeout = '1 hour'")
		mend := to.refuse(t)
		runEngine(t, db, to.actions, t.Output())
		db.WaitFor("t", `SELECT attempt >= 2 AND last_error LIKE '%refused%' FROM due.tasks`)
		mend()
		db.WaitFor("done|t", `SELECT outcome, jsonb_array_length(errors) >= 1 FROM due.history`)
		db.Exec(`SELECT due.replay(id => id) FROM due.history`)
		db.WaitFor("2", `SELECT count(*) FROM due.history WHERE outcome = 'done'`)
		if ids := to.arrivals(t); len(ids) < 3 || ids[0] == "" || len(slices.Compact(slices.Clone(ids))) != 1 {
			t.Errorf("ids = %q, want the same one for every attempt and the replay", ids)
		}
	})

	t.Run("status check", func(t *testing.T) {
		db := begin(t, "backoff = '1 hour'")
		mend := to.refuse(t)
		runEngine(t, db, to.actions, t.Output())
		db.WaitFor("t", `SELECT last_error IS NOT NULL FROM due.tasks`)
		mend()
		db.Exec(`UPDATE orders SET status = 'paid'; UPDATE due.tasks SET run_at = now()`)
		db.WaitFor("skipped|status is 'paid'", `SELECT outcome, detail FROM due.history`)
		equal(t, "attempts that reached the server", len(to.arrivals(t)), 1)
	})

	// These come last: what they cut off may still reach the server afterwards.
	t.Run("timeout", func(t *testing.T) {
		db := begin(t, "timeout = '200 ms', max_attempts = 2")
		defer to.hang(t)()
		runEngine(t, db, to.actions, t.Output())
		db.WaitFor("dead|2", `SELECT outcome, jsonb_array_length(errors) FROM due.history`)
		contains(t, db.Text(`SELECT detail FROM due.history`), "timed out after 200ms")
	})

	t.Run("stop", func(t *testing.T) {
		db := begin(t, "timeout = '1 hour'")
		mend := sync.OnceFunc(to.hang(t))
		defer mend()
		stop := runEngine(t, db, to.actions, t.Output())
		db.WaitFor("1", `SELECT running FROM due.status`)
		stop()
		db.Want("0|0|", `SELECT running, attempt, last_error FROM due.status, due.tasks`)
		mend()
		runEngine(t, db, to.actions, t.Output())
		db.WaitFor("done|1", `SELECT outcome, attempt FROM due.history`)
	})
}

// moody is the behaviour of a server that runs inside the test.
type moody struct {
	refusing atomic.Bool
	hanging  atomic.Pointer[chan struct{}]
	mu       sync.Mutex
	ids      []string
}

func (m *moody) receive(ctx context.Context, id string) error {
	m.mu.Lock()
	m.ids = append(m.ids, id)
	m.mu.Unlock()
	if mended := m.hanging.Load(); mended != nil {
		select {
		case <-*mended:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if m.refusing.Load() {
		return errors.New("refused")
	}
	return nil
}

func (m *moody) destination(columns, values string, actions scheduler.Actions) destination {
	return destination{
		columns: columns, values: values, actions: actions,
		refuse: func(*testing.T) func() {
			m.refusing.Store(true)
			return func() { m.refusing.Store(false) }
		},
		hang: func(*testing.T) func() {
			mended := make(chan struct{})
			m.hanging.Store(&mended)
			return func() { close(mended) }
		},
		arrivals: func(*testing.T) (ids []string) {
			m.mu.Lock()
			defer m.mu.Unlock()
			ids, m.ids = m.ids, nil
			return ids
		},
	}
}

func TestWebhookUnderTheEngine(t *testing.T) {
	t.Parallel()
	var m moody
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if err := errors.Join(verify(t, shopKey, received{r, string(body)}), m.receive(r.Context(), r.Header.Get("Webhook-Id"))); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	testAction(t, m.destination("url, secret", "'"+url+"', 'SHOP'", newActions(t, "PGDUE_SECRET_SHOP="+shopKey)))
}

func TestEmailUnderTheEngine(t *testing.T) {
	t.Parallel()
	var m moody
	server := (&mailServer{refuse: func(step, id string) error {
		if step == "DATA" && m.receive(t.Context(), id) != nil {
			return reply(451, "refused")
		}
		return nil
	}}).start(t)
	testAction(t, m.destination("email_to, email_subject, email_text", "'ann@example.com', 'Order {{.key}}', 'Hello'",
		newActions(t, server.environ()...)))
}

func TestGoFuncUnderTheEngine(t *testing.T) {
	t.Parallel()
	var m moody
	actions := newActions(t)
	actions.Register("remind", func(ctx context.Context, d *scheduler.Delivery) (any, error) { return nil, m.receive(ctx, d.ID) })
	testAction(t, m.destination("go_func", "'remind'", actions))
}

func (b *broker) testUnderTheEngine(t *testing.T) {
	b.declare(t, "engine", nil)
	b.declare(t, "no room", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	must(t, b.channel(t).QueueBind("engine", "", "amq.fanout", false, nil))
	testAction(t, destination{
		columns: "url", values: "'" + b.url("exchange=amq.fanout") + "'", actions: newActions(t, brokerSecret),
		// A full queue makes the broker refuse a message that the other queue still gets.
		refuse: func(t *testing.T) func() {
			channel := b.channel(t)
			must(t, channel.QueueBind("no room", "", "amq.fanout", false, nil))
			return func() { must(t, channel.QueueUnbind("no room", "", "amq.fanout", nil)) }
		},
		hang: func(*testing.T) func() { return b.freeze() },
		arrivals: func(t *testing.T) (ids []string) {
			for _, message := range b.take(t, "engine") {
				ids = append(ids, message.MessageId)
			}
			return ids
		},
	})
}

func TestDaemonWithoutAFunctionLeavesItsTasks(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`INSERT INTO due.handlers (name, kind, go_func, max_attempts) VALUES ('double', 'run', 'double', 1);
		INSERT INTO due.tasks (handler, key) SELECT 'double', n FROM generate_series(1, 100) n`)
	runEngine(t, db, newActions(t), t.Output())
	db.WaitFor("t|100", `SELECT problem LIKE '%"double" is not registered%', due FROM due.status`)

	actions := newActions(t)
	actions.Register("double", func(_ context.Context, d *scheduler.Delivery) (any, error) {
		if *d.Key == "13" {
			panic("unlucky")
		}
		return strings.Repeat(*d.Key, 2), nil
	})
	runEngine(t, db, actions, t.Output())
	db.WaitFor("99", `SELECT count(*) FROM due.history WHERE outcome = 'done' AND attempt = 1 AND result = to_jsonb(key || key)`)
	db.WaitFor("13|t", `SELECT key, detail LIKE '%unlucky%' FROM due.history WHERE outcome = 'dead'`)
	db.WaitFor("", `SELECT problem FROM due.status`)
}

func TestBadTemplateCostsNoAttempt(t *testing.T) {
	t.Parallel()
	db, server := pgtest.New(t), new(mailServer).start(t)
	db.Exec(`INSERT INTO due.handlers (name, kind, email_to, email_subject, email_text, max_attempts)
		VALUES ('mail', 'run', '{{.data.to', 'Hello', 'Hello', 1);
		INSERT INTO due.tasks (handler, key, payload) VALUES ('mail', 1, '{"to": "ann@example.com"}'), ('mail', 2, '{}')`)
	runEngine(t, db, newActions(t, server.environ()...), t.Output())
	db.WaitFor("t|2", `SELECT problem LIKE '%email_to%unclosed action%', due FROM due.status`)

	db.Exec(`UPDATE due.handlers SET email_to = '{{.data.to}}'`)
	db.WaitFor("1|done|f\n2|dead|t", `SELECT key, outcome, coalesce(detail, '') LIKE '%.data.to%' FROM due.history ORDER BY key`)
}
