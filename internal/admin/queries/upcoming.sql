-- How many tasks come due in each of the next twelve hours. A queue with few is read whole. The
-- others are counted hour by hour, and the hours in which they have any share the budget.
WITH hour AS MATERIALIZED (
    SELECT starts_at, greatest(starts_at, now()) AS since, starts_at + '1 hour' AS until
    FROM generate_series(0, 11) AS n, LATERAL (SELECT date_bin('1 hour', now(), 'epoch') + n * interval '1 hour' AS starts_at) AS bin
), queue AS MATERIALIZED (
    SELECT handler, priority, ARRAY(
        SELECT run_at FROM due.tasks t
        WHERE t.handler = q.handler COLLATE "C" AND t.priority = q.priority AND _daemon IS NULL AND _held IS NULL
          AND run_at >= now() AND run_at < (SELECT max(until) FROM hour)
        ORDER BY run_at LIMIT 20) AS first
    FROM due._heads() AS q WHERE @handler::text IN ('', handler)
), busy AS MATERIALIZED (
    -- If there are too many, those that fill up soonest are the likeliest to be large.
    SELECT handler, priority, count(*) OVER () > @queues::integer AS cut FROM queue
    WHERE cardinality(first) = 20 ORDER BY first[20] LIMIT @queues
), cell AS MATERIALIZED (
    SELECT * FROM busy q, hour WHERE (
        SELECT run_at FROM due.tasks t
        WHERE t.handler = q.handler COLLATE "C" AND t.priority = q.priority AND _daemon IS NULL AND _held IS NULL
          AND run_at >= since AND run_at < until
        ORDER BY run_at LIMIT 1) IS NOT NULL
), counted AS MATERIALIZED (
    SELECT starts_at, tasks, tasks = cap AS capped
    FROM cell q, (SELECT greatest(1, @budget::bigint / greatest(count(*), 1)) AS cap FROM cell) AS share, LATERAL (
        SELECT count(*) AS tasks FROM (
            SELECT FROM due.tasks t
            WHERE t.handler = q.handler COLLATE "C" AND t.priority = q.priority AND _daemon IS NULL AND _held IS NULL
              AND run_at >= since AND run_at < until
            ORDER BY run_at LIMIT cap) AS few) AS many
    UNION ALL
    SELECT date_bin('1 hour', unnest(first), 'epoch'), 1, false FROM queue WHERE cardinality(first) < 20)
SELECT starts_at, coalesce(tasks, 0) AS tasks, capped IS TRUE OR EXISTS (SELECT FROM busy WHERE cut) AS capped
FROM hour LEFT JOIN (SELECT starts_at, sum(tasks)::float8 AS tasks, bool_or(capped) AS capped
                     FROM counted GROUP BY starts_at) AS summed USING (starts_at)
ORDER BY starts_at
