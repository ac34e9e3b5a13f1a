-- Each handler's newest dead tasks.
SELECT id, handler, coalesce(detail, '') AS error, finished_at AS at
FROM unnest(@handlers::text[]) AS name, LATERAL (
    SELECT id, handler, detail, finished_at FROM due.history WHERE outcome = 'dead' AND handler = name COLLATE "C"
    ORDER BY finished_at DESC LIMIT @sample::bigint) AS newest
ORDER BY finished_at DESC, id DESC
