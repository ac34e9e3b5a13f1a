package faults

import (
	"flag"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestMain(m *testing.M) {
	// Most of these tests spend their time waiting for a lease to end.
	if err := flag.Set("test.parallel", "10"); err != nil {
		panic(err)
	}
	pgtest.Main(m)
}

const (
	// pastTheLease is long enough for a silent daemon to be given up.
	pastTheLease = 13 * time.Second
	// recovery is how soon work must go on after a daemon or a connection is lost.
	recovery = 15 * time.Second
)

const shopSchema = `
	CREATE TABLE orders (id bigint PRIMARY KEY, status text NOT NULL DEFAULT 'unpaid');
	CREATE TABLE stock (product int PRIMARY KEY, returned int NOT NULL DEFAULT 0);
	INSERT INTO stock SELECT generate_series(0, 99);
	CREATE FUNCTION release_stock(order_id bigint) RETURNS void LANGUAGE sql AS
		'UPDATE stock SET returned = returned + 1 WHERE product = order_id % 100';

	INSERT INTO due.handlers (name, kind, target, when_status, set_status, call)
	VALUES ('cancel', 'cancel', 'orders', '{unpaid}', 'cancelled', 'release_stock');`

const (
	outcomes   = `SELECT handler, outcome, count(*) FROM due.history GROUP BY 1, 2 ORDER BY 1, 2`
	unfinished = `SELECT count(*) FROM due.tasks`
	// charged lists the finished tasks that used more than their one attempt.
	charged = `SELECT handler, key, attempt, errors FROM due.history WHERE attempt > 1 OR errors <> '[]'`
	// stockErrors lists the products that did not get one item back for each cancelled order.
	stockErrors = `
		SELECT product, returned, cancelled FROM stock
		LEFT JOIN (SELECT id % 100 AS product, count(*) AS cancelled FROM orders WHERE status = 'cancelled' GROUP BY 1) o USING (product)
		WHERE returned <> coalesce(cancelled, 0)`
)

// shop is a database with two handlers: "cancel", which returns an order's stock, and "notify",
// a signed webhook.
type shop struct {
	*pgtest.DB
	t        *testing.T
	receiver *pgtest.Receiver
}

func newShop(t *testing.T, answer pgtest.Answer) *shop {
	t.Helper()
	t.Parallel()
	return shopOn(t, pgtest.New(t), answer)
}

func shopOn(t *testing.T, db *pgtest.DB, answer pgtest.Answer) *shop {
	t.Helper()
	s := &shop{DB: db, t: t, receiver: pgtest.NewReceiver(t, answer)}
	s.Exec(shopSchema)
	s.Exec(`INSERT INTO due.handlers (name, kind, url, secret, timeout) VALUES ('notify', 'run', $1, 'SHOP', '10 minutes')`, s.receiver.URL)
	return s
}

// order places unpaid orders, each with a cancel that is due.
func (s *shop) order(first, last int) {
	s.t.Helper()
	s.Exec(`WITH placed AS (INSERT INTO orders (id) SELECT generate_series($1::int, $2::int) RETURNING id)
	        INSERT INTO due.tasks (handler, key) SELECT 'cancel', id FROM placed`, first, last)
}

func (s *shop) notify(keys ...string) {
	s.t.Helper()
	s.Exec(`INSERT INTO due.tasks (handler, key) SELECT 'notify', unnest($1::text[])`, keys)
}

func (s *shop) wantDeliveries(count int) {
	s.t.Helper()
	if log := s.receiver.Log(); len(log) != count {
		s.t.Fatalf("got %d deliveries, want %d: %+v", len(log), count, log[:min(len(log), 20)])
	}
}

// outliveTheLease waits until every daemon has sent heartbeats for longer than a lease.
func (s *shop) outliveTheLease() {
	s.t.Helper()
	s.WaitFor("t", `SELECT every(seen_at > $1::text::timestamptz + $2::interval) FROM due._daemons`, s.Text(`SELECT now()`), pastTheLease)
}

// daemon is `pgdue run`, with its HTTP port open.
type daemon struct {
	*pgtest.Process
	t       *testing.T
	address string
}

var loggedAddress = regexp.MustCompile(`"msg":"listening","address":"([^"]+)"`)

// launch starts a daemon, whose connections have its name as their application_name.
func (s *shop) launch(name string, env ...string) daemon {
	s.t.Helper()
	process := s.Daemon(append([]string{s.receiver.Secret, "PGAPPNAME=" + name, "PGDUE_LISTEN=127.0.0.1:0"}, env...)...)
	process.WaitForLog(`"listening"`)
	return daemon{process, s.t, loggedAddress.FindStringSubmatch(process.Log())[1]}
}

// start launches a daemon, and waits until it is ready.
func (s *shop) start(name string, env ...string) daemon {
	s.t.Helper()
	d := s.launch(name, env...)
	d.waitForReadiness(http.StatusOK)
	return d
}

func (d daemon) status(path string) int {
	d.t.Helper()
	client := http.Client{Timeout: pgtest.Timeout}
	response, err := client.Get("http://" + d.address + path)
	must(d.t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func (d daemon) waitForReadiness(status int) {
	d.t.Helper()
	pgtest.Eventually(d.t, fmt.Sprint("/readyz to answer ", status), func() bool { return d.status("/readyz") == status })
}

func (d daemon) wantOK(path string) {
	d.t.Helper()
	if got := d.status(path); got != http.StatusOK {
		d.t.Fatalf("%s answered %d", path, got)
	}
}

// waitForStatement waits until the named daemon is running the SQL function.
func (s *shop) waitForStatement(name, function string) {
	s.t.Helper()
	s.WaitFor("t", `SELECT count(*) > 0 `+statements, name, function)
}

const statements = `FROM pg_stat_activity
	WHERE datname = current_database() AND application_name = $1 AND state = 'active' AND strpos(query, $2) > 0`

// gate holds each webhook until the test gives its status.
type gate chan held

type held struct {
	pgtest.Webhook
	reply chan<- int
}

func newGate() gate { return make(gate, 1000) }

func (g gate) answer(w http.ResponseWriter, r *http.Request, hook pgtest.Webhook) {
	reply := make(chan int, 1)
	g <- held{hook, reply}
	select {
	case status := <-reply:
		w.WriteHeader(status)
	case <-r.Context().Done():
	}
}

// take waits for so many webhooks, and returns them by key.
func (g gate) take(t *testing.T, count int) map[string]held {
	t.Helper()
	pgtest.Eventually(t, fmt.Sprint(count, " deliveries"), func() bool { return len(g) >= count })
	taken := map[string]held{}
	for range count {
		hook := <-g
		taken[hook.Key] = hook
	}
	if len(taken) < count {
		t.Fatalf("%d deliveries had only %d keys", count, len(taken))
	}
	return taken
}

func accept(hooks map[string]held) {
	for _, hook := range hooks {
		hook.reply <- http.StatusOK
	}
}

// withHosts returns the database's URL with a list of hosts, to be tried in order.
func withHosts(db *pgtest.DB, hosts ...string) string {
	return strings.Replace(db.URL, hostOf(db), strings.Join(hosts, ","), 1)
}

func hostOf(db *pgtest.DB) string {
	_, rest, _ := strings.Cut(db.URL, "://")
	authority, _, _ := strings.Cut(rest, "/")
	return authority[strings.LastIndex(authority, "@")+1:]
}

func wantWithin(t *testing.T, limit time.Duration, what string, took time.Duration) {
	t.Helper()
	if took > limit {
		t.Errorf("%s took %s; the limit is %s", what, took, limit)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
