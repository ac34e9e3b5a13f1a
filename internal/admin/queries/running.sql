-- The daemons' workers bound how many there are.
SELECT id FROM (SELECT id, run_at, handler FROM due.tasks WHERE _daemon IS NOT NULL ORDER BY _daemon, _claim OFFSET 0) AS claimed
WHERE @handler::text IN ('', handler)
ORDER BY run_at, id LIMIT @rows::integer
