-- A credential may sit in a url's login, path or query, or in a header's value, so none of those is read.
SELECT kind, target, key_column, status_column, when_status, condition, set_status, also_set, call,
       regexp_replace(regexp_replace(url, '^(\w+://)[^/?#]*@', '\1'), '^((?:\w+://)?[^/?#]*)[/?#].+', '\1/…') AS url,
       coalesce(url ~* '^amqp', false) AS publishes, CASE WHEN lower(secret) <> 'none' THEN upper(secret) END AS secret,
       ARRAY(SELECT jsonb_object_keys(headers)) AS headers, data, raw_body, email_to, email_subject, go_func,
       max_attempts, backoff, backoff_factor, max_backoff, timeout, max_lateness, fallback, concurrency,
       rate_limit, rate_period, pause_at_limit, ordered, max_backlog, idempotency_window, record_done
FROM due._handler(@handler)
