-- The tasks of a key. The index of history is not by time, so its last entries are only roughly the newest.
(SELECT id FROM due.tasks WHERE key = @key
 ORDER BY handler, CASE WHEN _daemon IS NULL THEN coalesce(_set_for, run_at) ELSE '-infinity' END, id LIMIT @rows::integer)
UNION
(SELECT id FROM (SELECT id, finished_at FROM due.history WHERE key >= @key AND key <= @key
                 ORDER BY key DESC LIMIT @sample::bigint) AS last
 ORDER BY finished_at DESC LIMIT @rows)
