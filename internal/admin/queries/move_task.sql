UPDATE due.tasks SET run_at = coalesce(@at::timestamptz, now() + @delay::interval)
WHERE id = ANY (@ids::bigint[]) AND _daemon IS NULL
RETURNING id
