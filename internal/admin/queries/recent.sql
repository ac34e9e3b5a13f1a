-- History has no index by handler, but for the dead, so only its newest rows are searched.
SELECT id FROM (
    (SELECT id, finished_at FROM (
        SELECT id, finished_at, handler FROM due.history WHERE outcome <> 'dead'
        ORDER BY finished_at DESC LIMIT @sample::bigint) AS newest
     WHERE handler = @handler LIMIT @rows::integer)
    UNION ALL
    (SELECT id, finished_at FROM due.history WHERE outcome = 'dead' AND handler = @handler
     ORDER BY finished_at DESC LIMIT @rows)) AS finished
GROUP BY id ORDER BY max(finished_at) DESC, id DESC LIMIT @rows
