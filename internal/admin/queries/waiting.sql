-- A page of waiting tasks by time. It can only come from the queues whose next tasks are the earliest.
WITH queue AS MATERIALIZED (
    SELECT q.handler, q.priority FROM due._heads() AS q, LATERAL (
        SELECT run_at, id FROM due.tasks t
        WHERE t.handler = q.handler COLLATE "C" AND t.priority = q.priority AND _daemon IS NULL AND _held IS NULL
          AND (run_at, id) >= (@from_at::timestamptz, @from_id::bigint)
        ORDER BY run_at, id LIMIT 1) AS next
    WHERE @handler::text IN ('', q.handler)
    ORDER BY next.run_at, next.id LIMIT @rows::integer)
SELECT id FROM queue q, LATERAL (
    SELECT run_at, id FROM due.tasks t
    WHERE t.handler = q.handler COLLATE "C" AND t.priority = q.priority AND _daemon IS NULL AND _held IS NULL
      AND (run_at, id) >= (@from_at, @from_id)
    ORDER BY run_at, id LIMIT @rows) AS listed
ORDER BY run_at, id LIMIT @rows
