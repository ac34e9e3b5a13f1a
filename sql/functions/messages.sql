-- What the checks on definitions share, and the wording of their errors.

-- The candidate that shares most letter pairs with a mistyped name, as the end of a message.
CREATE FUNCTION due._did_you_mean(typed text, candidates text[]) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce((
        SELECT format('; did you mean "%s"?', candidate)
        FROM unnest(candidates) AS candidate,
             lower(' ' || left(typed, 100) || ' ') AS padded,
             LATERAL (SELECT count(*) AS pairs FROM generate_series(1, length(padded) - 1) AS i
                      WHERE strpos(lower(' ' || candidate || ' '), substr(padded, i, 2)) > 0) AS shared
        ORDER BY pairs::real / (length(candidate) + length(padded)) DESC, candidate
        LIMIT 1), '')
$$;

CREATE FUNCTION due._refuse(subject text, name text, flaw text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF flaw IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s "%s": %s', subject, left(name, 200), flaw);
    END IF;
END $$;

-- The handler of this name, or an error.
CREATE FUNCTION due._handler(handler text) RETURNS due.handlers
LANGUAGE plpgsql STABLE AS $$
DECLARE
    h due.handlers;
BEGIN
    SELECT * INTO h FROM due.handlers WHERE name = handler COLLATE "C";
    IF NOT FOUND THEN
        RAISE foreign_key_violation USING
            MESSAGE = format('there is no handler "%s"%s', left(handler, 200),
                             due._did_you_mean(handler, ARRAY(SELECT name FROM due.handlers))),
            HINT = 'Define it first with INSERT INTO due.handlers.';
    END IF;
    RETURN h;
END $$;

CREATE FUNCTION due._one_line(message text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT regexp_replace(left(message, 1000), E'\\s*[\\n\\r]\\s*', ' ', 'g')
$$;

-- Text pasted from a page may hold any of Unicode's spaces, which the daemon reads as spaces too.
CREATE FUNCTION due._plain_spaces(typed text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT regexp_replace(typed, E'[\\s\\u0085\\u00a0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000]', ' ', 'g')
$$;
