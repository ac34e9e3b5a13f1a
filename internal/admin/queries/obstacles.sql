-- What may be holding each handler back. A retry waits at the head of its queue, or just after now.
SELECT name, kind, concurrency, rate_limit IS NOT NULL AND NOT pause_at_limit AS limited, coalesce(error, '') AS error
FROM due.handlers
LEFT JOIN (SELECT q.handler, min(last_error) AS error
           FROM due._heads() AS q, unnest(ARRAY[q.run_at, now()]) AS since, LATERAL (
               SELECT last_error FROM due.tasks t
               WHERE t.handler = q.handler COLLATE "C" AND t.priority = q.priority AND _daemon IS NULL AND _held IS NULL
                 AND t.run_at >= since
               ORDER BY t.run_at, t.id LIMIT 3) AS next
           WHERE @handler::text IN ('', q.handler)
           GROUP BY 1) AS retried ON handler = name
WHERE @handler IN ('', name)
