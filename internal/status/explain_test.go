package status_test

import (
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestExplainReadsLittleOfAKeyWithVeryManyTasks(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	// The newest history lies first in the table, as it does once pruning has freed that space.
	db.Exec(`ALTER TABLE due.tasks SET (autovacuum_enabled = off); ALTER TABLE due.history SET (autovacuum_enabled = off);
		ANALYZE;
		INSERT INTO due.handlers (name, kind, go_func) VALUES ('busy', 'run', 'f'), ('quiet', 'run', 'f');
		INSERT INTO due.tasks (handler, key, run_at) SELECT 'busy', 'hot', now() + n * interval '1 hour' FROM generate_series(1, 30000) AS n;
		INSERT INTO due.tasks (handler, key, run_at) VALUES ('quiet', 'hot', now() + interval '90 minutes');
		INSERT INTO due.history (id, handler, key, outcome, created_at, run_at, finished_at)
		SELECT 100000 - n, 'busy', 'hot', 'done', now(), now(), now() - n * interval '1 second' FROM generate_series(1, 30000) AS n`)
	const read = `SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
		WHERE relnamespace = 'due'::regnamespace AND relname ~ '^(tasks|history)'`

	for range 2 {
		tx := db.Begin()
		tx.Want("99997 99998 99999 1 30001 2", `SELECT string_agg(id::text, ' ') FROM due.explain('hot', max_rows => 3)`)
		tx.Want("t", `SELECT (`+read+`) BETWEEN 6 AND 500`)
		tx.Want("60001", `SELECT count(*) FROM due.explain('hot')`)
		tx.Rollback()
		db.Exec(`ANALYZE`)
	}
}
