-- Outcomes and lateness for each bar of the charts. A bar is four slices. Only the first rows of
-- a slice are read; the rest are counted in the index, and the full slices share the budget for that.
WITH bar AS (
    SELECT date_bin(@step::interval, now(), 'epoch') - n * @step::interval AS starts_at
    FROM generate_series(0, @bars::integer - 1) AS n
), slice AS MATERIALIZED (
    SELECT starts_at, since, until, sample.*, read = @sample::bigint AS is_full
    FROM bar, generate_series(0, 3) AS n,
         LATERAL (SELECT starts_at + n * @step / 4 AS since, starts_at + (n + 1) * @step / 4 AS until) AS bounds,
         LATERAL (
            SELECT count(*) AS read,
                   count(*) FILTER (WHERE wanted AND outcome = 'done') AS done,
                   count(*) FILTER (WHERE wanted AND outcome = 'skipped') AS skipped,
                   count(*) FILTER (WHERE wanted AND outcome = 'expired') AS expired,
                   count(*) FILTER (WHERE wanted AND outcome = 'withdrawn') AS withdrawn,
                   array_agg(date_part('epoch', finished_at) - date_part('epoch', run_at))
                       FILTER (WHERE wanted AND outcome <> 'withdrawn' AND isfinite(run_at)) AS lateness
            FROM (SELECT outcome, finished_at, run_at, @handler::text IN ('', handler) AS wanted FROM due.history
                  WHERE outcome <> 'dead' AND finished_at >= since AND finished_at < until
                  ORDER BY finished_at LIMIT @sample) AS few) AS sample
), allowed AS MATERIALIZED (
    SELECT greatest(@sample + 1, @budget::bigint / greatest(count(*), 1)) AS cap FROM slice WHERE is_full
), counted AS MATERIALIZED (
    SELECT slice.*, cap, CASE WHEN NOT is_full THEN read ELSE (
               SELECT count(*) FROM (SELECT FROM due.history
                                     WHERE outcome <> 'dead' AND finished_at >= since AND finished_at < until
                                     ORDER BY finished_at LIMIT cap) AS few) END AS total
    FROM slice, allowed
), dying AS MATERIALIZED (
    SELECT name FROM due.handlers
    WHERE @handler IN ('', name)
      AND (SELECT max(finished_at) FROM due.history WHERE outcome = 'dead' AND handler = name) >= (SELECT min(starts_at) FROM bar)
), dead AS MATERIALIZED (
    SELECT counts.* FROM dying, (SELECT greatest(10, @budget / 10 / greatest(count(*), 1)) AS cap FROM dying) AS share,
         LATERAL (
            SELECT date_bin(@step, finished_at, 'epoch') AS starts_at, count(*) AS n, sum(count(*)) OVER () = cap AS capped
            FROM (SELECT finished_at FROM due.history
                  WHERE outcome = 'dead' AND handler = name AND finished_at >= (SELECT min(starts_at) FROM bar)
                  ORDER BY finished_at DESC LIMIT cap) AS few
            GROUP BY 1) AS counts)
SELECT starts_at, done, skipped, expired, withdrawn, coalesce(dead, 0) AS dead, sampled,
       capped OR dead_capped IS TRUE AS capped, coalesce(lateness, '{}') AS lateness
FROM (SELECT starts_at, bool_or(total > read) AS sampled, bool_or(total = cap) AS capped,
             sum(done * weight) AS done, sum(skipped * weight) AS skipped,
             sum(expired * weight) AS expired, sum(withdrawn * weight) AS withdrawn
      FROM counted, LATERAL (SELECT total::float8 / greatest(read, 1) AS weight) AS scaled
      GROUP BY starts_at) AS outcomes
LEFT JOIN (SELECT starts_at, sum(n)::float8 AS dead, bool_or(capped) AS dead_capped FROM dead GROUP BY 1) AS died USING (starts_at)
LEFT JOIN (SELECT starts_at, percentile_disc('{0.5, 0.95}'::float8[]) WITHIN GROUP (ORDER BY late) AS lateness
           FROM (SELECT starts_at, unnest(lateness) AS late FROM slice) AS listed GROUP BY 1) AS late USING (starts_at)
ORDER BY starts_at
