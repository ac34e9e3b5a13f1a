SELECT handler, delay, since_column, timezone, coalesce(t.problem, '') AS problem, target, status_column, when_status
FROM due.timers t JOIN due.handlers ON name = handler
WHERE @handler::text IN ('', handler)
ORDER BY t.problem IS NULL, target, delay, handler LIMIT @rows::integer
