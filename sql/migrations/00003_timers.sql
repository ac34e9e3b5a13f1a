-- +goose Up

CREATE TABLE due.timers (
    handler      text COLLATE "C" NOT NULL
        CONSTRAINT timer_has_a_handler REFERENCES due.handlers ON UPDATE CASCADE ON DELETE CASCADE,
    delay        interval         NOT NULL DEFAULT '0',
    since_column text,
    timezone     text,
    problem      text,
    _id          integer GENERATED ALWAYS AS IDENTITY CONSTRAINT timers_id UNIQUE,
    _seen        text, -- the catalog's fingerprint when upkeep last examined the timer
    CONSTRAINT timers_pkey PRIMARY KEY (handler, delay)
);

COMMENT ON TABLE due.timers IS 'Tasks that follow the rows of a handler''s target, with no code in the application.';
COMMENT ON COLUMN due.timers.delay IS 'How long after the row enters when_status, or after since_column, its task is due.';
COMMENT ON COLUMN due.timers.since_column IS 'A column of the target to count from. The task moves when it does.';
COMMENT ON COLUMN due.timers.timezone IS 'The zone of a timestamp or date since_column, and of the days and months in delay.';
COMMENT ON COLUMN due.timers.problem IS 'Read only. Why the timer does not follow its table, or has missed writes.';

-- The application's transactions only ever add to the next two tables, so they cannot conflict there.

-- Tasks that a timer could not withdraw on the spot: those of this key with an id below this one.
CREATE TABLE due._recalls (
    below  bigint CONSTRAINT _recalls_pkey PRIMARY KEY,
    timer  integer NOT NULL,
    key    text COLLATE "C", -- null is every key
    reason text    NOT NULL
);
CREATE INDEX _recalls_key ON due._recalls (key);

-- Timers that have missed a write since their last backfill.
CREATE TABLE due._misses (
    timer  integer NOT NULL,
    id     uuid    NOT NULL DEFAULT gen_random_uuid(),
    reason text    NOT NULL,
    CONSTRAINT _misses_pkey PRIMARY KEY (timer, id)
);

-- A write that leaves a row with a deadline, as one timer sees it. A row's "since" is the moment that
-- its deadline counts from, and null if it has no deadline. Without a since_column that moment is now().
CREATE TYPE due._write AS (
    timer     integer,
    handler   text COLLATE "C",
    delay     interval,
    timezone  text,
    by_column boolean,
    old_key   text COLLATE "C",
    old_since timestamptz,
    key       text COLLATE "C",
    since     timestamptz,
    untouched boolean -- true if rows may share a key, and the transaction had not written this one before
);

-- +goose Down
DROP TYPE due._write;
DROP TABLE due._misses, due._recalls, due.timers;
