-- The given tasks, in the given order. A task that was replayed has several rows, the newest first.
-- Large values are read only up to the given size, which may be zero.
SELECT id, handler, coalesce(key, '') AS key, state, at, set_for, created_at, expires_at, attempt, priority,
       coalesce(detail, '') AS detail, coalesce(idempotency_key, '') AS idempotency_key, coalesce(traceparent, '') AS traceparent,
       coalesce(cause ->> 'topic', '') AS topic, coalesce(cause ->> 'task_id', '') AS cause_id, _timer IS NOT NULL AS by_timer,
       CASE WHEN payload = '{}' THEN '' WHEN pg_column_size(payload) <= @size::integer THEN left(payload::text, @size) ELSE '…' END AS payload,
       CASE WHEN result IS NULL THEN '' WHEN pg_column_size(result) <= @size THEN left(result::text, @size) ELSE '…' END AS result,
       CASE WHEN @errors::integer > 0 THEN coalesce(jsonb_array_length(errors), 0) ELSE 0 END AS error_count,
       CASE WHEN @errors > 0 THEN jsonb_path_query_array(errors, '$[last - $n + 1 to last]', jsonb_build_object('n', @errors)) END AS errors
FROM unnest(@ids::bigint[]) WITH ORDINALITY AS wanted (id, place), LATERAL (
    SELECT true AS unfinished, handler, key,
           CASE WHEN _daemon IS NOT NULL THEN 'running' WHEN run_at <= now() AND _held IS NULL THEN 'due' ELSE 'waiting' END AS state,
           run_at AS at, coalesce(_set_for, run_at) AS set_for, created_at, expires_at, attempt, priority,
           CASE WHEN _daemon IS NULL THEN (
               SELECT CASE WHEN paused THEN 'the handler is paused'
                           WHEN problem IS NOT NULL THEN 'the handler has a problem: ' || problem
                           WHEN _held THEN 'behind an earlier task of this key'
                           WHEN _blocked THEN 'put off by a lock'
                           ELSE 'to be retried after: ' || last_error END
               FROM due.handlers WHERE name = handler) END AS detail,
           idempotency_key, traceparent, cause, _timer, payload, NULL::jsonb AS result, _errors AS errors
    FROM due.tasks WHERE id = wanted.id
    UNION ALL
    (SELECT false, handler, key, outcome, finished_at, run_at, created_at, expires_at, attempt, priority, detail,
            idempotency_key, traceparent, cause, _timer, payload, result, errors
     FROM due.history WHERE id = wanted.id ORDER BY finished_at DESC LIMIT 20)
    OFFSET 0) AS task
ORDER BY place, unfinished DESC, at DESC
