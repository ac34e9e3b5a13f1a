-- A sample of a handler's retries. They wait at the head of their queue, or around the present.
SELECT DISTINCT id, handler, error, run_at AS at
FROM generate_series(-9, 9) AS queue,
     unnest(ARRAY['-infinity', now() - interval '1 minute', now()]) AS since, LATERAL (
    SELECT id, handler, run_at, CASE WHEN _blocked THEN 'put off by a lock' ELSE last_error END AS error FROM due.tasks
    WHERE handler = @handler AND priority = queue AND _daemon IS NULL AND _held IS NULL AND run_at >= since
    ORDER BY run_at, id LIMIT @sample::bigint) AS sampled
WHERE error IS NOT NULL
ORDER BY id
