-- A handler's next dead tasks. Those that died together stay together, so the last time is where to go on.
SELECT id, handler, coalesce(detail, '') AS error, finished_at AS at FROM due.history
WHERE outcome = 'dead' AND handler = @handler AND finished_at > @after AND finished_at <= @until
ORDER BY finished_at FETCH FIRST 1000 ROWS WITH TIES
