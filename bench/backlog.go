package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/bench/job"
)

// A backlog is overdue tasks, one for each order, to be drained as fast as a system can.
// Each zero field is the usual case.
type backlog struct {
	work  work
	tasks int
	// rowByRow is the number of tasks for River and Graphile Worker, where their statement for
	// each task would make the full number slow to run.
	rowByRow int

	keys      keyType
	shuffled  bool
	allUnpaid bool   // Usually 30% are paid.
	products  int    // Usually 1,000.
	payload   string // SQL for one jsonb.
	// spare is the number of further orders, which have no task yet.
	spare int

	// handlers spreads the tasks over that many of pgdue's handlers.
	handlers int
	// before returns SQL to run ahead of loading the orders.
	before func(*trial) string
	// timers says that before has made timers, which add the tasks.
	timers bool

	daemons  int
	together bool // The handlers are paused until all of pgdue's daemons are up.
	env      []string
	distance time.Duration // Added to each round trip to the database.
	endpoint time.Duration // The receiver's time to answer.
	inFlight int           // A peer's open requests; usually 256, as pgdue has.
	batch    int           // pg-boss's; usually 5,000.
}

var taskCount = metric{"tasks", ""}

func (b backlog) measure(t *trial) {
	d := b.load(t)
	d.run()
	d.verify()
}

// A drain is a backlog in a trial's database.
type drain struct {
	backlog
	t        *trial
	receiver *receiver
	workers  []process
	watch    *stopwatch
}

func (b backlog) load(t *trial) *drain {
	if t.system == river || t.system == graphile {
		b.tasks = cmp.Or(b.rowByRow, b.tasks)
	}
	b.tasks, b.spare = t.scaled(b.tasks), t.scaled(b.spare)
	b.keys, b.products = cmp.Or(b.keys, bigintKeys), cmp.Or(b.products, 1000)
	d := &drain{backlog: b, t: t}

	script := b.keys.apply(shopSQL)
	if t.system.id == pgdue.id {
		script += b.work.handler.define(numbered("work", max(b.handlers, 1)))
	}
	if b.before != nil {
		script += b.before(t)
	}
	script += fmt.Sprintf(`
		INSERT INTO products (id) SELECT generate_series(0, 999);
		INSERT INTO orders (id, n, product_id, quantity, status)
		SELECT %[2]s, n, mod(abs(hashint4(n)), %[1]d), 1 + mod(n, 3), CASE WHEN %[3]s THEN 'paid' ELSE 'unpaid' END
		FROM generate_series(1, %[4]d) n;`, b.products, b.keys.fromN, d.paid(), b.tasks+b.spare)
	if !b.timers {
		script += d.enqueue(1, b.tasks)
	}
	t.open(script)
	return d
}

// paid is the SQL test of whether order n is paid.
func (d *drain) paid() string {
	if d.allUnpaid {
		return "false"
	}
	return "mod(n, 10) < 3"
}

// failing is the SQL test of whether task n fails.
func (d *drain) failing() string { return fmt.Sprintf("%t AND mod(n, 10) = 9", d.work.failing) }

func (d *drain) enqueue(first, last int) string {
	numbers := fmt.Sprintf("SELECT generate_series(%d, %d) n", first, last)
	if d.shuffled {
		numbers = "SELECT n FROM (" + numbers + ") s ORDER BY hashint8(n)"
	}
	return d.t.system.enqueue(fmt.Sprintf(`
		SELECT 'work' || mod(n, %d) AS handler, (%s)::text AS key, (SELECT (%s)::jsonb) AS payload,
		       now() - interval '1 hour' + row_number() OVER () * interval '1 microsecond' AS run_at
		FROM (%s) numbers`, max(d.handlers, 1), d.keys.fromN, cmp.Or(d.payload, "'{}'"), numbers))
}

// run starts the workers, and records their rate.
func (d *drain) run() {
	t := d.t
	j := job.Job{
		Tuning: job.Throughput, One: d.keys.apply(d.work.one), Many: d.keys.apply(d.work.many),
		InFlight: cmp.Or(d.inFlight, 256), Batch: cmp.Or(d.batch, 5000),
	}
	if d.work.posts() {
		d.receiver = t.receive(d.tasks+d.spare, d.endpoint, d.work.failing)
		j.URL = d.receiver.url
		if t.system.id == pgdue.id {
			t.exec(`UPDATE due.handlers SET url = $1 WHERE name LIKE 'work%'`, j.URL)
		}
	}
	if d.distance > 0 {
		j.DatabaseURL = t.proxy(d.distance).url
	}
	d.watch = t.stopwatch(t.db)
	if d.together {
		t.exec(`UPDATE due.handlers SET paused = true`)
	}
	for range max(d.daemons, 1) {
		d.workers = append(d.workers, t.start(j, d.env...))
	}
	if d.together {
		t.waitFor(func() bool { return t.count(`SELECT count(DISTINCT daemon) FROM due._runners`) == len(d.workers) })
		t.exec(`UPDATE due.handlers SET paused = false`)
	}
	t.recordRate(rate, d.tasks, d.watch.wait())
	t.record(taskCount, float64(d.tasks))
	_, peak := d.workers[0].megabytes()
	t.record(memory, peak)
}

// runSpare gives the running workers the spare orders, and records their rate on those.
func (d *drain) runSpare() {
	t := d.t
	tx := t.begin(pgx.ReadCommitted)
	_, err := tx.Exec(t.ctx, d.enqueue(d.tasks+1, d.tasks+d.spare))
	t.check(err)
	watch := t.stopwatch(tx)
	t.check(tx.Commit(t.ctx))
	t.recordRate(rate, d.spare, watch.wait())
	d.tasks += d.spare
}

// verify checks that each task had its effect exactly once, and that the system recorded it.
func (d *drain) verify() {
	t := d.t
	failed := t.count(`SELECT count(*) FROM orders WHERE ` + d.failing())
	t.expect("failed tasks", t.count(t.system.failed), failed)
	if t.system.kept != "" {
		t.expect("tasks in history", t.count(t.system.kept), d.tasks-failed)
	}
	t.expect("orders in the wrong status", t.count(fmt.Sprintf(`
		SELECT count(*) FROM orders
		WHERE status <> CASE WHEN %s THEN 'paid' WHEN %s OR NOT %t THEN 'unpaid' ELSE 'cancelled' END`,
		d.paid(), d.failing(), d.work.cancels())), 0)
	if d.work.cancels() && d.work.handler["call"] != "" {
		t.expect("products with the wrong stock", t.count(`
			SELECT count(*) FROM products
			LEFT JOIN (SELECT product_id AS id, sum(quantity) FROM orders WHERE status = 'cancelled' GROUP BY 1) returned USING (id)
			WHERE stock + sold <> coalesce(sum, 0)`), 0)
	}
	if d.receiver != nil {
		keys := d.receiver.keys()
		t.expect("keys delivered wrongly or not at all", t.count(fmt.Sprintf(`
			SELECT count(*) FROM (SELECT n FROM orders WHERE NOT (%t AND %s)) wanted
			FULL JOIN unnest($1::integer[]) got (n) USING (n) WHERE wanted.n IS NULL OR got.n IS NULL`,
			d.work.handler["kind"] == "remind", d.paid()), keys), 0)
	}
}

// race is the scenario in which pgdue and every peer drain the same backlog.
func race(name, title string, b backlog, g goal) scenario {
	return scenario{name: name, series: everyone(b.measure), rows: []row{{title: title, metric: rate, against: peerNames, goal: g}}}
}

// burden is the scenario in which pgdue drains a backlog under some burden, and without it.
func burden(name, title string, with, without func(*trial), g goal) scenario {
	return scenario{
		name:   name,
		series: []series{{pgdue.name, pgdue, with}, {"normal", pgdue, without}},
		rows:   []row{{title: title, metric: rate, against: []string{"normal"}, goal: g}},
	}
}

func (s scenario) and(rows ...row) scenario {
	s.rows = append(s.rows, rows...)
	return s
}

func (s scenario) charted() scenario {
	s.rows[0].chart = true
	return s
}
