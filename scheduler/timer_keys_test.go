package scheduler_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestTasksOfAFormerPrimaryKeyCancelNoRow(t *testing.T) {
	for _, drop := range []string{"DROP CONSTRAINT orders_pkey", "DROP id"} {
		t.Run(drop, func(t *testing.T) {
			s := shopWith(t, `ALTER TABLE orders ADD number int; UPDATE due.handlers SET call = NULL WHERE name = 'cancel';
				INSERT INTO due.timers (handler, delay) VALUES ('cancel', '1 hour');
				INSERT INTO orders (id, number) VALUES (1, 2), (2, 3); UPDATE due.tasks SET run_at = now() WHERE key = '2'`)
			s.Exec(`ALTER TABLE orders ` + drop + `, ADD PRIMARY KEY (number)`)
			s.Refuses(`was "id" and is now "number"`, `SELECT due.run_due()`)

			s.Exec(`UPDATE due.handlers SET key_column = 'number' WHERE name = 'cancel'; SELECT due.run_due()`)
			s.Want("unpaid\nunpaid", `SELECT status FROM orders`)
			s.Want("0", taskCount)
			s.Want("2|0", `SELECT * FROM due.backfill('cancel', apply => true)`)
			wantProblem(s.DB, "")
			s.Want("cancel|2|01:00:00\ncancel|3|01:00:00", armed)
		})
	}
}

func TestTheApplicationsOwnTasksWaitWhenThePrimaryKeyMoves(t *testing.T) {
	s := shopWith(t, `ALTER TABLE orders ADD number int; INSERT INTO orders (id, number) VALUES (1, 2), (2, 3);
		SELECT due.enqueue('cancel', 2);
		ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD UNIQUE (id), ADD PRIMARY KEY (number)`)
	if left := s.drain(nil); len(left) != 1 || !strings.Contains(left[0].Reason, "set key_column") {
		t.Fatalf("the drain left %v", left)
	}
	s.Exec(`UPDATE due.handlers SET key_column = 'id' WHERE name = 'cancel'`)
	s.drain(nil)
	s.Want("1|unpaid\n2|cancelled", `SELECT id, status FROM orders ORDER BY id`)
}

func TestAKeyThatIsRenamedOrWidenedKeepsItsTasks(t *testing.T) {
	for name, migration := range map[string]string{
		"widened": `ALTER TABLE orders ADD wide numeric; UPDATE orders SET wide = id;
			ALTER TABLE orders DROP id, ADD PRIMARY KEY (wide); ALTER TABLE orders RENAME wide TO id`,
		"renamed": `ALTER TABLE orders RENAME id TO number`,
	} {
		t.Run(name, func(t *testing.T) {
			s := shopWith(t, orderTimers+`INSERT INTO orders (id) VALUES (1)`)
			s.Exec(migration)
			wantProblem(s.DB, "")
			s.Want("remind|1|00:15:00\ncancel|1|00:30:00", armed)
		})
	}
}

// Two rows swap keys, each of them first in turn, and with every mix of what else they do.
func TestRowsThatSwapKeysKeepTheirOwnTasks(t *testing.T) {
	s := shopWith(t, `CREATE TABLE seats (id int PRIMARY KEY DEFERRABLE, status text, next text);
		INSERT INTO due.handlers (name, kind, target, when_status, call) VALUES ('free', 'remind', 'seats', '{held}', 'note');
		INSERT INTO due.timers (handler, delay) VALUES ('free', '1 hour')`)
	const kept, added = "kept", "added"
	type row struct {
		status, next string
		hasRun       bool
		want         string
	}
	rows := []row{
		{"held", "held", false, kept}, {"held", "held", true, ""}, {"held", "sold", false, ""},
		{"held", "sold", true, ""}, {"sold", "held", false, added}, {"sold", "sold", false, ""},
	}
	for _, first := range rows {
		for _, second := range rows {
			s.Exec(`DELETE FROM seats; DELETE FROM due.tasks`)
			var want []string
			for i, r := range []row{first, second} {
				s.Exec(`INSERT INTO seats VALUES ($1, $2, $3)`, i+1, r.status, r.next)
				s.Exec(`DELETE FROM due.tasks WHERE key = $1::int::text AND $2`, i+1, r.hasRun)
				switch r.want {
				case kept:
					want = append(want, fmt.Sprintf("%d|%d", 2-i, i+1))
				case added:
					want = append(want, fmt.Sprintf("%d|0", 2-i))
				}
			}
			s.Exec(`UPDATE due.tasks SET priority = key::smallint`)
			s.Exec(`UPDATE seats SET id = 3 - id, status = next`)
			s.Want(strings.Join(want, "\n"), fmt.Sprint(`SELECT key, priority FROM due.tasks ORDER BY key DESC -- `, first, second))
		}
	}

	s.Exec(`DELETE FROM seats; SET CONSTRAINTS ALL DEFERRED; INSERT INTO seats VALUES (1, 'held', 'old');
		INSERT INTO seats VALUES (1, 'held', 'new'); DELETE FROM seats WHERE next = 'old'`)
	s.Want("free|1|01:00:00", armed)
}

func TestDeletingFromPartitionsScansNoneForEachRow(t *testing.T) {
	for name, keyType := range map[string]string{"citext": "citext", "text": "text", "made citext later": "text"} {
		t.Run(name, func(t *testing.T) {
			s := shopWith(t, `CREATE EXTENSION citext;
				CREATE TABLE guests (email `+keyType+`, shelf int DEFAULT 0, PRIMARY KEY (email, shelf)) PARTITION BY LIST (shelf);
				CREATE TABLE guests0 PARTITION OF guests DEFAULT; ANALYZE guests;
				INSERT INTO due.handlers (name, kind, target, key_column, call) VALUES ('greet', 'remind', 'guests', 'email', 'note');
				INSERT INTO due.timers (handler) VALUES ('greet')`)
			if name != keyType {
				s.Exec(`ALTER TABLE guests ALTER email TYPE citext; SELECT due._upkeep()`)
			}
			s.Exec(`VACUUM ANALYZE guests`)
			app := s.Begin()
			app.Exec(`INSERT INTO guests SELECT generate_series(1, 10)::text; DELETE FROM guests;
				INSERT INTO guests SELECT generate_series(1, 300)::text; DELETE FROM guests`)
			app.Want("0", taskCount)
			app.Want("t", `SELECT seq_scan < 10 AND
				pg_stat_get_xact_tuples_returned('guests0_pkey'::regclass) < 1000 FROM pg_stat_xact_user_tables WHERE relname = 'guests0'`)
		})
	}
}

func TestWithdrawingAnOrderedKeysTasksReadsInProportion(t *testing.T) {
	s := shopWith(t, `UPDATE due.handlers SET ordered = true WHERE name = 'note';
		INSERT INTO due.tasks (handler, key) SELECT 'note', 'hot' FROM generate_series(1, 2000)`)
	app := s.Begin()
	app.Exec(`DELETE FROM due.tasks`)
	app.Want("withdrawn|2000", outcomes)
	// Each look for the key's next task walks all the entries that were just deleted.
	app.Want("t", `SELECT pg_stat_get_xact_tuples_returned('due.tasks_key'::regclass) BETWEEN 1 AND 3 * 2000`)
}
