SELECT name, cron, timezone, handler, coalesce(key, '') AS key, paused, missed, overlap, next_run_at, coalesce(problem, '') AS problem
FROM due.schedules
WHERE @handler::text IN ('', handler)
ORDER BY problem IS NULL, name LIMIT @rows::integer
