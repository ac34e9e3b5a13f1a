package main

import "fmt"

// A system is a queue under test: how to start it, fill it and look into it.
type system struct {
	id, name string
	// command starts a worker. Programs that the harness builds are named without a folder.
	command []string
	// insert adds the tasks of a query, %s, whose columns are handler, key, payload and run_at.
	// It writes and notifies as the system's own client does.
	insert string

	// table holds the tasks, and its indexed column order rises in the order of insertion.
	table, order string
	// pending is true of a backlog's task until the outcome of its first attempt is committed.
	pending string
	// neighbour is true of due tasks that are not the backlog's. Work on them starts the clock too.
	neighbour string
	// failed counts the tasks with a failed attempt, and kept those in history, if there is one.
	failed, kept string
}

func (s *system) enqueue(tasks string) string { return fmt.Sprintf(s.insert, tasks) + ";\n" }

var pgdue = &system{
	id: "pgdue", name: "pgdue",
	command: []string{"pgdue"},
	insert:  `INSERT INTO due.tasks (handler, key, payload, run_at) SELECT handler, key, payload, run_at FROM (%s) t`,
	table:   "due.tasks", order: "id",
	pending:   `handler LIKE 'work%' AND key <> 'hot' AND run_at < now() + interval '30 minutes'`,
	neighbour: `key = 'hot'`,
	failed:    `SELECT count(*) FROM due.tasks WHERE last_error IS NOT NULL`,
	kept:      `SELECT count(*) FROM due.history WHERE handler LIKE 'work%' AND key <> 'hot' AND outcome IN ('done', 'skipped')`,
}

// embedded is pgdue inside a Go program.
var embedded = func() *system {
	s := *pgdue
	s.command = []string{"worker", "pgdue"}
	return &s
}()

// bare stands for a table or a client library with no queue at all.
var bare = &system{id: "bare"}

var river = &system{
	id: "river", name: "River",
	command: []string{"worker", "river"},
	// Future jobs are available at once, as River's scheduler would make them a little ahead of time.
	insert: `WITH added AS (
			INSERT INTO river_job (kind, args, max_attempts, scheduled_at)
			SELECT 'work', jsonb_build_object('key', key, 'data', payload), 25, run_at FROM (%s) t)
		SELECT pg_notify('public.river_insert', '{"queue": "default"}')`,
	table: "river_job", order: "id",
	pending: `finalized_at IS NULL AND errors IS NULL`,
	failed:  `SELECT count(*) FROM river_job WHERE errors IS NOT NULL`,
	kept:    `SELECT count(*) FROM river_job WHERE state = 'completed'`,
}

var graphile = &system{
	id: "graphile", name: "Graphile Worker",
	command: []string{"node", "node/graphile.ts"},
	// Its backoff cannot be set, so one attempt is what keeps a retry out of the run.
	insert: `SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
		SELECT ('work', json_build_object('key', key, 'data', payload), NULL, run_at, 1, NULL, NULL, NULL)::graphile_worker.job_spec
		FROM (%s) t))`,
	table: "graphile_worker._private_jobs", order: "id",
	pending: `last_error IS NULL`,
	failed:  `SELECT count(*) FROM graphile_worker._private_jobs WHERE last_error IS NOT NULL`,
}

var pgboss = &system{
	id: "pgboss", name: "pg-boss",
	command: []string{"node", "node/pgboss.ts"},
	insert: `WITH added AS (
			INSERT INTO pgboss.job_common (name, policy, retry_delay, data, start_after, created_on)
			SELECT 'work', 'standard', 3600, jsonb_build_object('key', key, 'data', payload), run_at, least(run_at, now())
			FROM (%s) t)
		SELECT pg_notify('pgboss_' || left(encode(sha224('pgboss'), 'hex'), 24), 'work')`,
	table: "pgboss.job_common", order: "created_on",
	pending: `name = 'work' AND state::text IN ('created', 'active')`,
	failed:  `SELECT count(*) FROM pgboss.job WHERE state = 'retry'`,
	kept:    `SELECT count(*) FROM pgboss.job WHERE state = 'completed'`,
}

var (
	peers     = []*system{river, graphile, pgboss}
	peerNames = []string{river.name, graphile.name, pgboss.name}
)

// everyone measures the same thing on pgdue and on each peer.
func everyone(measure func(*trial)) []series {
	return append([]series{{pgdue.name, pgdue, measure}}, eachPeer(measure)...)
}

func eachPeer(measure func(*trial)) []series {
	var all []series
	for _, peer := range peers {
		all = append(all, series{peer.name, peer, measure})
	}
	return all
}
