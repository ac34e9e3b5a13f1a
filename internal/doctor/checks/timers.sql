-- Tried afresh too: the column problem is only as new as the last daemon's round.
SELECT 'fault', format('%s, %s: %s', h.name, due._timer_label(t), said),
       CASE WHEN EXISTS (SELECT FROM due._misses WHERE timer = t._id)
            THEN format('SELECT * FROM due.backfill(%L, apply => true);', h.name) ELSE '' END
FROM due.timers t JOIN due.handlers h ON h.name = t.handler,
     coalesce(t.problem, (due._timer_flaw(t, h)).flaw) AS said
WHERE said IS NOT NULL
ORDER BY h.name, t.delay
