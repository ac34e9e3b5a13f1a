-- The counts of due.status, with the whole budget spent on one handler.
SELECT due._count_queued(name, 'infinity', @cap::bigint)
           + (SELECT count(*) FROM (SELECT FROM due.tasks WHERE _held AND handler = name LIMIT @cap) AS few) AS waiting,
       due._count_queued(name, now(), @cap) AS due,
       (SELECT count(*) FROM (SELECT FROM due.history WHERE outcome = 'dead' AND handler = name LIMIT @cap) AS few) AS dead
FROM due._handler(@handler)
