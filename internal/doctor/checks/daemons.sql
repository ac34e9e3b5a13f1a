-- With nothing due it is only a warning: there may be none yet, or pgdue drain may do the work.
WITH live AS (
    SELECT id FROM due._daemons WHERE state = 'live' AND seen_at > now() - @lease::interval
), unserved AS (
    SELECT name AS handler, NOT paused AND name IN (SELECT handler COLLATE "C" FROM due._heads() WHERE run_at <= now()) AS overdue
    FROM due.handlers
    WHERE name NOT IN (SELECT handler FROM due._runners JOIN live ON live.id = daemon))
SELECT CASE WHEN EXISTS (SELECT FROM unserved WHERE overdue) THEN 'fault' ELSE 'warning' END,
       concat('no daemon is running',
              (SELECT format('; the last was seen %s ago on %s', date_trunc('second', now() - seen_at), host)
               FROM due._daemons ORDER BY seen_at DESC LIMIT 1),
              '; start one with pgdue run'), ''
WHERE NOT EXISTS (SELECT FROM live)
UNION ALL
SELECT CASE WHEN overdue THEN 'fault' ELSE 'warning' END,
       format('no daemon runs %s; add it to PGDUE_HANDLERS of one', handler), ''
FROM unserved WHERE EXISTS (SELECT FROM live)
ORDER BY 2
