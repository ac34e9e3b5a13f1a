SELECT DISTINCT id FROM due.explain(@key::text, @rows::bigint)
