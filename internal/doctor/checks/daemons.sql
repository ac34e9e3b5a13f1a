-- With nothing due it is only a warning: there may be none yet, or pgdue drain may do the work.
WITH live AS (
    SELECT id FROM due._daemons WHERE state = 'live' AND seen_at > now() - @lease::interval
), unserved AS (
    SELECT handler, due > 0 AND NOT paused AS overdue FROM due._status(1) s
    WHERE NOT EXISTS (SELECT FROM due._runners r JOIN live ON live.id = r.daemon WHERE r.handler = s.handler COLLATE "C"))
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
