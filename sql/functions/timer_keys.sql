-- What a timer must know of its table's key.

-- True if two rows may share a key for a while.
CREATE FUNCTION due._key_is_deferrable(h due.handlers) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT bool_or(NOT indimmediate)
    FROM pg_catalog.pg_index JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
    WHERE indrelid = to_regclass(h._target) AND attname = (due._target_key(h)).name::name
$$;

-- The table, name and number of the primary key's column, where the handler goes by that.
CREATE FUNCTION due._primary_key(h due.handlers) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT ARRAY[h._target, attname::text, attnum::text]
            FROM pg_catalog.pg_index JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
            WHERE h.key_column IS NULL AND indrelid = to_regclass(h._target) AND indisprimary AND indnkeyatts = 1);
END $$;

-- A renamed column keeps its number. One that was restored, or that a wider copy replaced, keeps its name.
CREATE FUNCTION due._key_moved(was text[], key text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT was[1] = key[1] AND was[2] <> key[2] AND was[3] <> key[3]
$$;

-- Once another column is the primary key, the keys of waiting tasks name other rows, or none.
CREATE FUNCTION due._follow_key(t due.timers, h due.handlers) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    key text[] := due._primary_key(h);
    why constant text := 'another column became the primary key';
BEGIN
    IF due._key_moved(t._key, key) THEN
        PERFORM due._disarm(ARRAY[t._id], NULL, why), due._miss(t._id, why);
    END IF;
    UPDATE due.timers SET _key = key WHERE _id = t._id AND _key IS DISTINCT FROM key;
END $$;
