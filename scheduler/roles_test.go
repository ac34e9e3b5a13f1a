package scheduler_test

import (
	"testing"
)

func TestEachLevelHasItsRightsAndNoMore(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO due.subscriptions VALUES ('topic', 'note'); GRANT ALL ON orders, stock, calls TO PUBLIC`)
	levels := []string{"none", "read", "enqueue", "admin"}
	needs := [][]string{
		1: {`TABLE due.tasks`, `TABLE due.history`, `TABLE due.handlers`, `TABLE due.status`, `SELECT due.explain(1)`},
		2: {
			`INSERT INTO due.tasks (handler, key, run_at, payload, priority, expires_at, idempotency_key, traceparent)
			 VALUES ('note', 1, now(), '1', 1, NULL, 'a', 'b')`,
			`UPDATE due.tasks SET run_at = now(), payload = '2'`, `DELETE FROM due.tasks`, `TRUNCATE due.tasks`,
			`SELECT due.enqueue('note', idempotency_key => 'b'), due.enqueue('note', idempotency_key => 'b')`,
			`SELECT due.schedule('note', 1), due.schedule('note', 1)`, `SELECT due.publish('topic', 1)`,
		},
		3: {
			`UPDATE due.handlers SET paused = false, condition = 'true' WHERE name = 'cancel'`,
			`INSERT INTO due.handlers (name, kind, call) VALUES ('new', 'run', 'note')`, `INSERT INTO due.subscriptions VALUES ('t', 'note')`,
			`SELECT due.replay('note')`, `SELECT due.run_due()`, `SELECT due.preview('cancel')`, `DELETE FROM due.history`,
			`UPDATE due.tasks SET attempt = 1`, `UPDATE due.settings SET retention = '1 day'`,
		},
	}
	for level, name := range levels {
		role := s.Role()
		if level > 0 {
			s.Exec(`SELECT due.allow($1, upper($2))`, role.Name, name)
		}
		for needed, statements := range needs {
			for _, statement := range statements {
				if statement = `SET LOCAL ROLE ` + role.Name + `; ` + statement; level >= needed {
					s.Exec(statement)
				} else {
					s.Refuses("permission denied", statement)
				}
			}
		}
	}
	s.Refuses("give read, enqueue or admin", `SELECT due.allow(current_user::text, 'write')`)
	s.Refuses("there is no such role", `SELECT due.allow('public', 'read')`)
}

func TestOnlyAnAdminCanDeleteATaskWithoutHistory(t *testing.T) {
	s := newShop(t)
	role := s.Role()
	s.Exec(`SELECT due.allow($1, 'enqueue')`, role.Name)
	for _, remove := range []string{`DELETE FROM`, `TRUNCATE`} {
		s.Exec(`SET LOCAL ROLE ` + role.Name + `; SELECT due.enqueue('note'); SET LOCAL due.settling = 'on'; ` + remove + ` due.tasks`)
	}
	s.Want("withdrawn|2", outcomes)
}

func TestPublicMayExecuteNothingAndEveryDefinerPinsItsPath(t *testing.T) {
	s := newShop(t)
	s.Want("", `SELECT proname FROM pg_proc WHERE pronamespace = 'due'::regnamespace AND (
		has_function_privilege('public', oid, 'EXECUTE')
		OR prosecdef AND ('search_path=pg_catalog, pg_temp' = ANY (proconfig)) IS NOT TRUE)`)
	s.Want("", `SELECT relname FROM pg_class c WHERE relnamespace = 'due'::regnamespace AND relkind = 'r'
		AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)`)
}
