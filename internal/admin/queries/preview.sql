SELECT id, coalesce(key, '') AS key, run_at, outcome, coalesce(detail, '') AS detail,
       coalesce(left(nullif(data, '{}')::text, 200), '') AS data
FROM due.preview(@handler, max_rows => @rows::integer)
