package scheduler_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// Three timers: "close" counts from entering {new, open}, "sweep" from entering {closed}, and
// "renew" from the column ends_at of an open or closed row.
const modelSchema = `
	CREATE TABLE items (id int NOT NULL, shelf int NOT NULL DEFAULT 0, status text, ends_at timestamptz, note int, %s;
	INSERT INTO due.handlers (name, kind, target, key_column, when_status, set_status, call) VALUES
		('close', 'cancel', 'items', 'id', '{new,open}', 'closed', NULL),
		('sweep', 'remind', 'items', 'id', '{closed}', NULL, 'note'),
		('renew', 'remind', 'items', 'id', '{open,closed}', NULL, 'note');
	INSERT INTO due.timers (handler, delay, since_column) VALUES ('close', '1 hour', NULL), ('sweep', '2 hours', NULL), ('renew', '0', 'ends_at')`

const shelves = `PARTITION BY LIST (shelf);
	CREATE TABLE shelf0 PARTITION OF items FOR VALUES IN (0); CREATE TABLE shelf1 PARTITION OF items FOR VALUES IN (1)`

var modelTables = map[string]string{
	"plain":                      `PRIMARY KEY (id))`,
	"deferrable":                 `PRIMARY KEY (id) DEFERRABLE)`,
	"partitioned":                `PRIMARY KEY (id, shelf)) ` + shelves,
	"partitioned and deferrable": `PRIMARY KEY (id, shelf) DEFERRABLE) ` + shelves,
}

// item is a row, and the "since" of each task that it should have.
type item struct {
	status, endsAt string
	tasks          map[string]string
}

func (it item) since(handler, now string) string {
	switch {
	case handler == "close" && (it.status == "new" || it.status == "open"), handler == "sweep" && it.status == "closed":
		return now
	case handler == "renew" && (it.status == "open" || it.status == "closed"):
		return it.endsAt
	}
	return ""
}

func (it item) written(status, endsAt, now string) item {
	next := item{status, endsAt, map[string]string{}}
	maps.Copy(next.tasks, it.tasks)
	for _, handler := range []string{"close", "renew", "sweep"} {
		if since := next.since(handler, now); since != it.since(handler, now) {
			next.tasks[handler] = since
		}
	}
	return next
}

type items map[int]item

func (m items) String() string {
	var lines []string
	for id, it := range m {
		for handler, since := range it.tasks {
			if since != "" {
				lines = append(lines, fmt.Sprint(id, "|", handler, "|", since))
			}
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func pickOne(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

func randomValues(r *rand.Rand) (status, endsAt, sql string) {
	status, endsAt = pickOne(r, "new", "open", "open", "closed", "paid", ""), pickOne(r, "", "4000000000.000000", "4100000000.000000")
	return status, endsAt, fmt.Sprintf("nullif('%s', ''), to_timestamp(nullif('%s', '')::float)", status, endsAt)
}

// step changes the model at random, and returns the SQL that does the same.
func (m items) step(r *rand.Rand, now string) string {
	id, other := r.IntN(10), r.IntN(10)
	status, endsAt, values := randomValues(r)
	it, exists := m[id]
	_, taken := m[other]
	switch choice := r.IntN(40); {
	case !exists:
		m[id] = it.written(status, endsAt, now)
		return fmt.Sprintf("INSERT INTO items (id, status, ends_at) VALUES (%d, %s)", id, values)
	case choice < 1:
		clear(m)
		return "TRUNCATE items"
	case choice < 5:
		delete(m, id)
		return fmt.Sprintf("DELETE FROM items WHERE id = %d", id)
	case choice < 12 && !taken:
		delete(m, id)
		m[other] = it.written(status, endsAt, now)
		return fmt.Sprintf("UPDATE items SET (id, status, ends_at) = (%d, %s) WHERE id = %d", other, values, id)
	case choice < 16:
		for id, it := range m {
			m[id] = it.written(status, it.endsAt, now)
		}
		return fmt.Sprintf("UPDATE items SET status = nullif('%s', ''), shelf = 1 - shelf", status)
	case choice < 22 && it.tasks["close"] != "":
		m[id] = it.written("closed", it.endsAt, now)
		return fmt.Sprintf("UPDATE due.tasks SET run_at = now() WHERE handler = 'close' AND key = '%d'; SELECT due.run_due()", id)
	case choice < 26 && it.tasks["renew"] != "":
		m[id] = it.written(it.status, it.endsAt, now)
		delete(m[id].tasks, "renew")
		return fmt.Sprintf("UPDATE due.tasks SET run_at = now() WHERE handler = 'renew' AND key = '%d'; SELECT due.run_due()", id)
	case choice < 30:
		return fmt.Sprintf("UPDATE items SET note = %d, shelf = %d", other, other%2)
	}
	m[id] = it.written(status, endsAt, now)
	return fmt.Sprintf("UPDATE items SET (status, ends_at) = (%s) WHERE id = %d", values, id)
}

func TestTasksAlwaysMatchTheRows(t *testing.T) {
	for name, table := range modelTables {
		t.Run(name, func(t *testing.T) {
			s := shopWith(t, fmt.Sprintf(modelSchema, table))
			r, model, app := rand.New(rand.NewPCG(4, uint64(len(name)))), items{}, s.session()
			for range 300 {
				app.Exec("BEGIN ISOLATION LEVEL " + pickOne(r, "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"))
				now, next := app.Text(`SELECT extract(epoch FROM now())`), maps.Clone(model)
				for range 1 + r.IntN(4) {
					write := next.step(r, now)
					app.Exec(write)
					app.Want(next.String(), `SELECT key, handler, extract(epoch FROM _since) FROM due.tasks ORDER BY 1, 2 -- after `+write)
				}
				if r.IntN(8) == 0 {
					app.Rollback()
					continue
				}
				app.Commit()
				model = next
			}
			s.Want("done\nwithdrawn", `SELECT DISTINCT outcome FROM due.history ORDER BY 1`)
		})
	}
}

// Writers at every isolation level race a daemon that is cancelling their rows.
func TestTasksMatchTheRowsAfterARaceWithTheDaemon(t *testing.T) {
	s := shopWith(t, fmt.Sprintf(modelSchema, modelTables["plain"])+`; UPDATE due.timers SET delay = '0' WHERE handler = 'close'`)
	s.start(nil)
	var writers sync.WaitGroup
	for seed, level := range []string{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"} {
		r, app := rand.New(rand.NewPCG(4, uint64(seed))), s.session()
		app.Exec(`SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL ` + level)
		writers.Go(func() {
			for range 250 {
				_, _, values := randomValues(r)
				err := app.Try(fmt.Sprintf(`SELECT pg_sleep(0.002); INSERT INTO items (id, status, ends_at) VALUES (%d, %s)
					ON CONFLICT (id) DO UPDATE SET status = excluded.status, ends_at = excluded.ends_at; SELECT pg_sleep(0.002)`, r.IntN(20), values))
				// Only the row itself may be in conflict, except at SERIALIZABLE.
				refusal, _ := errors.AsType[*pgconn.PgError](err)
				if err != nil && (refusal == nil || refusal.Code != "40001" || refusal.Where != "" && level != "SERIALIZABLE") {
					t.Errorf("%s: %v", level, err)
				}
			}
		})
	}
	writers.Wait()

	s.WaitFor("0|0", `SELECT (SELECT count(*) FROM items WHERE status IN ('new', 'open')), count(*) FROM due._recalls`)
	s.Want(s.Text(`SELECT id::text COLLATE "C", 'sweep', NULL FROM items WHERE status = 'closed' UNION ALL
		SELECT id::text, 'renew', ends_at FROM items WHERE status = 'closed' AND ends_at IS NOT NULL ORDER BY 1, 2`),
		`SELECT key, handler, CASE handler WHEN 'renew' THEN run_at END FROM due.tasks ORDER BY 1, 2`)
}
