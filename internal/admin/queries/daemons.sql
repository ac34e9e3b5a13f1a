SELECT host, started_at, seen_at,
       (SELECT count(*) FROM due._runners WHERE daemon = d.id AND problem IS NULL) AS handlers,
       (SELECT count(*) FROM due.tasks WHERE _daemon = d.id) AS running
FROM due._daemons d
WHERE state = 'live' AND seen_at > now() - @lease::interval
ORDER BY started_at
