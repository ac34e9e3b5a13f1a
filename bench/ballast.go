package main

import "fmt"

// Ballast is rows that make pgdue's tables large, and that no trial works off.

// waiting returns the statement that gives a handler count tasks, due a year from now.
func waiting(handler string, count int) string {
	return bulkInsert("due.tasks", fmt.Sprintf(`(handler, key, run_at)
		SELECT '%s', 100000000 + n, (SELECT now() + interval '1 year') + n * interval '10 ms'
		FROM (SELECT generate_series(1, %d) n) numbers`, handler, count))
}

// finished returns the statement that puts count rows in history, under the next ids of tasks.
func finished(handler string, count int) string {
	return bulkInsert("due.history", fmt.Sprintf(`(id, handler, key, outcome, detail, created_at, run_at, finished_at)
		SELECT nextval('due.tasks_id_seq'), '%s', 100000000 + n, 'withdrawn', 'deleted by postgres', now(), now(),
		       now() - (%[2]d - n) * interval '1 ms'
		FROM (SELECT generate_series(1, %[2]d) n) numbers`, handler, count))
}

// bulkInsert returns an INSERT that passes the table's triggers by, and builds its indexes
// afterwards, as a restore does. rows is the statement from its list of columns on.
func bulkInsert(table, rows string) string {
	return fmt.Sprintf(`
		DO $bulk$
		DECLARE
			command text;
			drops   text[];
			creates text[];
		BEGIN
			SELECT array_agg(coalesce('ALTER TABLE %[1]s DROP CONSTRAINT ' || conname, 'DROP INDEX ' || indexrelid::regclass)),
			       array_agg(coalesce('ALTER TABLE %[1]s ADD CONSTRAINT ' || conname || ' ' || pg_get_constraintdef(c.oid),
			                          pg_get_indexdef(indexrelid)) ORDER BY indexrelid)
			INTO drops, creates
			FROM pg_index LEFT JOIN pg_constraint c ON conindid = indexrelid WHERE indrelid = '%[1]s'::regclass;
			FOREACH command IN ARRAY drops LOOP EXECUTE command; END LOOP;
			ALTER TABLE %[1]s DISABLE TRIGGER USER;
			INSERT INTO %[1]s %[2]s;
			ALTER TABLE %[1]s ENABLE TRIGGER USER;
			FOREACH command IN ARRAY creates LOOP EXECUTE command; END LOOP;
		END $bulk$;
	`, table, rows)
}
