-- What is wrong with a handler's row, as far as the row itself shows. Each gives null if nothing is.

CREATE FUNCTION due._kind_flaw(h due.handlers) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN (octet_length(h.name) BETWEEN 1 AND 128) IS NOT TRUE OR h.name ~ '[,[:cntrl:]]' OR due._plain_spaces(h.name) ~ '^ | $' THEN
            'give a name of 1 to 128 bytes, with no comma and no space at either end'
        WHEN (h.kind IN ('cancel', 'remind', 'run')) IS NOT TRUE THEN format('kind is %L; give cancel, remind or run', h.kind)
        WHEN h.kind = 'run' AND num_nonnulls(h.target, h.key_column, h.when_status, h.condition) > 0 THEN
            'kind run makes no status check; use kind remind, or leave out target, key_column, when_status and condition'
        WHEN h.kind <> 'run' AND h.target IS NULL THEN format('kind %s needs a target, the table whose rows it checks', h.kind)
        WHEN h.when_status = '{}' OR array_ndims(h.when_status) > 1 OR (h.when_status @> h.when_status) IS FALSE THEN
            format('when_status is %L; list one or more statuses and no null, as in ''{unpaid}''', h.when_status)
        WHEN h.kind = 'cancel' THEN CASE
            WHEN h.when_status IS NULL THEN 'kind cancel needs when_status, the statuses to cancel in, as in ''{unpaid}'''
            WHEN h.set_status IS NULL THEN 'kind cancel needs set_status, the status to set, as in ''cancelled'''
            WHEN num_nonnulls(h.url, h.email_to, h.go_func) > 0 THEN format(
                'kind cancel works inside the database; for url, email_to or go_func subscribe another handler to due.%s.done', h.name)
            WHEN h.data IS NOT NULL AND h.call IS NULL THEN 'data is set, but there is no call to give it to' END
        WHEN num_nonnulls(h.set_status, h.also_set) > 0 THEN format('set_status and also_set are for kind cancel, not %s', h.kind)
        WHEN num_nonnulls(h.call, h.url, h.email_to, h.go_func) <> 1 THEN
            format('kind %s needs exactly one of call, url, email_to and go_func', h.kind)
    END
$$;

-- No message here quotes the url or the secret: either may hold what must stay out of logs.
CREATE FUNCTION due._action_flaw(h due.handlers) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN h.url !~* E'^((https?|amqps?)://[^/?#\\s]|\\$\\{\\w+\\})' OR h.url ~ E'\\s' THEN
            'url must start with http://, https://, amqp:// or amqps:// and a host, and hold no space'
        WHEN substring(h.url FROM E'^\\w+://[^/?#:]*:([^/?#]*)@') !~ E'^(\\$\\{\\w+\\})*$'
             -- A password with an unescaped / ? or # in it looks like a port, and then a path.
             OR h.url ~* '^amqps?://[^/?#@]*:[^@]*[/#][^?]*@' OR h.url ~ '^[A-Za-z]+://[^/?#@:[]*:[0-9]*[^0-9/?#@$][^@]*[/?#][^@]*@' THEN
            'url holds a password; write ${NAME} in its place, and set PGDUE_SECRET_NAME for the daemon'
        WHEN h.url ~* '^http' AND h.secret IS NULL THEN
            'an http url needs secret: SHOP to sign with PGDUE_SECRET_SHOP, or none to send unsigned'
        WHEN h.url ~* '^amqp' AND lower(h.secret) <> 'none' THEN 'an amqp message is not signed; leave out secret'
        WHEN h.secret !~ E'^\\w{1,100}$' OR h.secret ~* '^whsec_' THEN
            'secret must be a name, not the secret itself: SHOP signs with PGDUE_SECRET_SHOP'
        WHEN h.url IS NULL AND (h.secret IS NOT NULL OR h.raw_body) THEN 'secret and raw_body need a url'
        WHEN h.headers IS NOT NULL AND h.url IS NULL AND h.email_to IS NULL THEN 'headers need a url or email_to'
        WHEN jsonb_typeof(h.headers) <> 'object' THEN 'headers must be an object of strings, as in {"X-Api-Key": "${SHOP}"}'
        WHEN h.email_to IS NULL AND num_nonnulls(h.email_subject, h.email_text, h.email_html) > 0 THEN
            'email_subject, email_text and email_html need email_to'
        WHEN h.email_to IS NOT NULL AND (h.email_subject IS NULL OR num_nonnulls(h.email_text, h.email_html) = 0) THEN
            'email_to needs email_subject, and email_text or email_html'
        ELSE (SELECT format('header "%s" must have a name without spaces or colons, and a string on one line as its value', key)
              FROM jsonb_each(h.headers)
              WHERE key !~ '^[!#$%&''*+.^_`|~0-9A-Za-z-]+$' OR jsonb_typeof(value) <> 'string' OR value #>> '{}' ~ E'[\\r\\n]'
              LIMIT 1)
    END
$$;

CREATE FUNCTION due._policy_flaw(h due.handlers) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('%s is %s; give %s', name, value, remedy)
    FROM (VALUES
        ('max_attempts', h.max_attempts::text, h.max_attempts >= 1, '1 or more'),
        ('backoff', h.backoff::text, h.backoff BETWEEN '0' AND '100 years', '0 to 100 years'),
        ('backoff_factor', h.backoff_factor::text, h.backoff_factor BETWEEN 1 AND 1000, '1 to 1000'),
        ('max_backoff', h.max_backoff::text, h.max_backoff BETWEEN h.backoff AND '100 years',
         format('at least backoff, which is %s, and at most 100 years', h.backoff)),
        ('timeout', h.timeout::text, h.timeout BETWEEN '10 ms' AND '24 hours', '10 ms to 24 hours'),
        ('max_lateness', h.max_lateness::text, h.max_lateness BETWEEN '1 ms' AND '100 years', '1 ms to 100 years, or null'),
        ('concurrency', h.concurrency::text, h.concurrency >= 1, '1 or more, or null for no limit; to stop the handler set paused'),
        ('rate_limit', h.rate_limit::text, h.rate_limit >= 1, '1 or more, or null for no limit'),
        ('rate_period', h.rate_period::text, h.rate_period BETWEEN '1 ms' AND '100 years', '1 ms to 100 years'),
        ('pause_at_limit', 'true', NOT h.pause_at_limit OR h.rate_limit IS NOT NULL, 'a rate_limit to pause at'),
        ('max_backlog', h.max_backlog::text, h.max_backlog >= 1, '1 or more, or null for no limit'),
        ('idempotency_window', h.idempotency_window::text, h.idempotency_window BETWEEN '0' AND '100 years', '0 to 100 years')
    ) AS rule (name, value, holds, remedy)
    WHERE NOT holds LIMIT 1
$$;
