-- +goose Up
CREATE TABLE due.schedules (
    name        text COLLATE "C" CONSTRAINT schedules_pkey PRIMARY KEY,
    cron        text             NOT NULL,
    timezone    text             NOT NULL DEFAULT 'UTC',
    handler     text COLLATE "C" NOT NULL
        CONSTRAINT schedule_has_a_handler REFERENCES due.handlers ON UPDATE CASCADE,
    key         text COLLATE "C",
    payload     jsonb            NOT NULL DEFAULT '{}',
    paused      boolean          NOT NULL DEFAULT false,
    missed      text             NOT NULL DEFAULT 'once',
    overlap     boolean          NOT NULL DEFAULT false,

    next_run_at timestamptz
        CONSTRAINT next_run_at_is_from_1970_to_9999 CHECK (next_run_at BETWEEN '1970-01-01 00:00Z' AND '9999-01-01 00:00Z'),
    problem     text,

    _changed_at timestamptz, -- ticks count from here; null once a daemon has read the spec
    _wake_at    timestamptz GENERATED ALWAYS AS (coalesce(_changed_at, next_run_at)) STORED,
    _last_task  bigint
) WITH (vacuum_truncate = false);

CREATE INDEX schedules_wake ON due.schedules (_wake_at) WHERE _wake_at IS NOT NULL;

COMMENT ON TABLE due.schedules IS 'Recurring work. Each tick of cron makes one task for the handler.';
COMMENT ON COLUMN due.schedules.cron IS 'Five fields, or six with seconds first, or @daily, @every 90s and the like.';
COMMENT ON COLUMN due.schedules.missed IS 'For ticks that fell in an outage: once makes a task for the latest, all for each, skip for none.';
COMMENT ON COLUMN due.schedules.overlap IS 'False drops a tick while the last one''s task is unfinished.';
COMMENT ON COLUMN due.schedules.next_run_at IS 'Read only. Null while paused or broken, and until a daemon has read a new spec.';
COMMENT ON COLUMN due.schedules.problem IS 'Read only. What is wrong with the spec.';

-- +goose Down
DROP TABLE due.schedules;
