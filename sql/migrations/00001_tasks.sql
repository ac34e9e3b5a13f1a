-- +goose Up

-- Names that start with an underscore are private, and may change in any release.
-- Names and keys use the "C" collation: it compares fastest, and no system upgrade reorders it.

CREATE TABLE due.settings (
    retention     interval NOT NULL DEFAULT '30 days'
        CONSTRAINT retention_is_from_zero_to_1000_years CHECK (retention BETWEEN '0' AND '1000 years'),
    _installation uuid     NOT NULL DEFAULT gen_random_uuid(),
    _only_row     boolean  NOT NULL DEFAULT true
        CONSTRAINT settings_has_one_row PRIMARY KEY
        CONSTRAINT settings_has_no_other_row CHECK (_only_row)
);
INSERT INTO due.settings DEFAULT VALUES;

COMMENT ON TABLE due.settings IS 'One row of settings for the whole installation.';
COMMENT ON COLUMN due.settings.retention IS 'How long history is kept. Dead tasks stay until replayed or deleted.';

CREATE TABLE due.handlers (
    name               text COLLATE "C" CONSTRAINT handlers_pkey PRIMARY KEY,
    kind               text             NOT NULL,

    target             text,
    key_column         text,
    status_column      text             NOT NULL DEFAULT 'status',
    when_status        text[],
    condition          text,
    set_status         text,
    also_set           text,

    call               text,
    url                text,
    secret             text,
    headers            jsonb,
    data               text,
    raw_body           boolean          NOT NULL DEFAULT false,
    email_to           text,
    email_subject      text,
    email_text         text,
    email_html         text,
    go_func            text,

    max_attempts       integer          NOT NULL DEFAULT 20,
    backoff            interval         NOT NULL DEFAULT '5 seconds',
    backoff_factor     double precision NOT NULL DEFAULT 2,
    max_backoff        interval         NOT NULL DEFAULT '6 hours',
    timeout            interval         NOT NULL, -- the default depends on kind, so a trigger sets it
    max_lateness       interval,
    fallback           text COLLATE "C"
        CONSTRAINT fallback_is_a_handler REFERENCES due.handlers ON UPDATE CASCADE,
    concurrency        integer          DEFAULT 32,
    rate_limit         integer,
    rate_period        interval         NOT NULL DEFAULT '1 second',
    pause_at_limit     boolean          NOT NULL DEFAULT false,
    ordered            boolean          NOT NULL DEFAULT false,
    max_backlog        integer,
    idempotency_window interval         NOT NULL DEFAULT '24 hours',
    record_done        boolean          NOT NULL DEFAULT true,
    paused             boolean          NOT NULL DEFAULT false,

    braked_at          timestamptz,
    problem            text,

    -- What the names meant when they were given. Text, not oids, so that a dump restores.
    _target            text,
    _key_name          text,
    _key_number        smallint,
    _call              text,
    _paths             jsonb, -- the search_path that each was given under
    _revision          bigint           NOT NULL DEFAULT 0
);

CREATE INDEX handlers_ordered ON due.handlers (name) WHERE ordered;

COMMENT ON TABLE due.handlers IS 'What to do when a task is due: a status check, an action and a retry policy.';
COMMENT ON COLUMN due.handlers.kind IS 'cancel: set the status under the row''s lock. remind: check the status, then act. run: act.';
COMMENT ON COLUMN due.handlers.target IS 'The table whose rows the task keys name.';
COMMENT ON COLUMN due.handlers.key_column IS 'The indexed column that keys are looked up in. Null is the primary key.';
COMMENT ON COLUMN due.handlers.when_status IS 'The statuses in which to act. In any other the task is skipped.';
COMMENT ON COLUMN due.handlers.condition IS 'A further SQL test on the target''s row.';
COMMENT ON COLUMN due.handlers.also_set IS 'More assignments for a cancel''s UPDATE, such as cancelled_at = now().';
COMMENT ON COLUMN due.handlers.call IS 'A SQL function taking (), (key) or (key, payload jsonb).';
COMMENT ON COLUMN due.handlers.url IS 'http(s):// for a signed POST, amqp(s):// for a confirmed publish.';
COMMENT ON COLUMN due.handlers.secret IS 'SHOP signs with the daemon''s PGDUE_SECRET_SHOP; none sends unsigned.';
COMMENT ON COLUMN due.handlers.data IS 'A SQL expression over task.* and the target''s columns, giving the jsonb to deliver.';
COMMENT ON COLUMN due.handlers.fallback IS 'The handler that takes over a task that would be dead or expired.';
COMMENT ON COLUMN due.handlers.concurrency IS 'Most deliveries, or batches, in flight across all daemons. Null is no limit.';
COMMENT ON COLUMN due.handlers.braked_at IS 'Read only. When pause_at_limit paused this handler.';
COMMENT ON COLUMN due.handlers.problem IS 'Read only. Why the handler cannot run. Its tasks wait until it is mended.';

-- There is no foreign key to handlers: every insert would lock the same parent row.
CREATE TABLE due.tasks (
    id              bigint GENERATED ALWAYS AS IDENTITY CONSTRAINT tasks_pkey PRIMARY KEY,
    run_at          timestamptz      NOT NULL DEFAULT now(),
    created_at      timestamptz      NOT NULL DEFAULT now(),
    attempt         integer          NOT NULL DEFAULT 0,
    priority        smallint         NOT NULL DEFAULT 0,
    handler         text COLLATE "C" NOT NULL,
    key             text COLLATE "C",
    payload         jsonb            NOT NULL DEFAULT '{}',
    expires_at      timestamptz,
    idempotency_key text COLLATE "C",
    traceparent     text             DEFAULT nullif(current_setting('due.traceparent', true), ''),
    last_error      text,
    cause           jsonb,

    -- All of these are null on a plain new task, where they take no space.
    _errors         jsonb,
    _set_for        timestamptz, -- the first run_at, once a retry has changed run_at
    _renewed_at     timestamptz, -- when the task last got a new delivery id
    _origin         text,        -- what made the task, if not the application
    _timer          integer,
    _since          timestamptz, -- the moment that the timer counts from
    _daemon         bigint,      -- who is delivering it
    _claim          bigint,
    _crashes        smallint,    -- how many daemons have died holding it
    _blocked        boolean,     -- due, but put off for a moment by someone's lock
    _held           boolean,     -- out of the queue, behind an earlier task of its key
    _upserted       boolean      -- made by due.schedule, and not yet claimed
) WITH (
    -- Rows come and go far faster than the table's size suggests.
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_cost_delay = 1,
    autovacuum_vacuum_cost_limit = 2000,
    -- Truncating the file takes an exclusive lock, which the application's inserts would wait for.
    vacuum_truncate = false
);

-- A queue is one priority of one handler, so no scan walks over another's tasks.
-- Entries that end in an id have no duplicates, so looking for them before each page split is wasted.
CREATE INDEX tasks_queue ON due.tasks (handler, priority, run_at, id) WITH (deduplicate_items = off)
    WHERE _daemon IS NULL AND _held IS NULL;
-- Within a key: the running task, then the others in the order that an ordered handler keeps.
CREATE INDEX tasks_key ON due.tasks
    (key, handler, (CASE WHEN _daemon IS NULL THEN coalesce(_set_for, run_at) ELSE '-infinity' END), id) WITH (deduplicate_items = off)
    WHERE key IS NOT NULL;
CREATE INDEX tasks_running ON due.tasks (_daemon, _claim) WHERE _daemon IS NOT NULL;
CREATE INDEX tasks_held ON due.tasks (handler, key) WHERE _held;
CREATE UNIQUE INDEX tasks_upserted ON due.tasks (handler, key) WHERE _upserted;

COMMENT ON TABLE due.tasks IS 'Work not yet finished. INSERT schedules, UPDATE of run_at moves, DELETE withdraws.';
COMMENT ON COLUMN due.tasks.key IS 'What the task is about, such as an order id. At most 512 bytes.';
COMMENT ON COLUMN due.tasks.run_at IS 'When the task is due. infinity parks it.';
COMMENT ON COLUMN due.tasks.payload IS 'At most 1 MiB.';
COMMENT ON COLUMN due.tasks.priority IS '-9 to 9. Among one handler''s due tasks, higher runs first.';
COMMENT ON COLUMN due.tasks.expires_at IS 'No attempt starts after this.';
COMMENT ON COLUMN due.tasks.idempotency_key IS 'A second insert with this handler and value adds no row.';
COMMENT ON COLUMN due.tasks.attempt IS 'Read only. Attempts used so far.';
COMMENT ON COLUMN due.tasks.cause IS 'Read only. The topic, and the finished task, that made this one.';

CREATE TABLE due.history (
    id              bigint           NOT NULL,
    run_at          timestamptz      NOT NULL,
    created_at      timestamptz      NOT NULL,
    finished_at     timestamptz      NOT NULL,
    attempt         integer          NOT NULL DEFAULT 0,
    priority        smallint         NOT NULL DEFAULT 0,
    handler         text COLLATE "C" NOT NULL,
    key             text COLLATE "C",
    outcome         text COLLATE "C" NOT NULL,
    detail          text,
    result          jsonb,
    errors          jsonb            NOT NULL DEFAULT '[]',
    payload         jsonb            NOT NULL DEFAULT '{}',
    expires_at      timestamptz,
    idempotency_key text COLLATE "C",
    traceparent     text,
    last_error      text,
    cause           jsonb,
    _renewed_at     timestamptz,
    _origin         text,
    _timer          integer,
    _since          timestamptz,
    -- A task that is replayed finishes a second time.
    CONSTRAINT history_pkey PRIMARY KEY (id, finished_at)
);

-- A payload arrives compressed if it can be, so another try would only fail again, and slowly.
ALTER TABLE due.history ALTER payload SET STORAGE EXTERNAL;

CREATE INDEX history_key ON due.history (key) WHERE key IS NOT NULL;
CREATE INDEX history_age ON due.history (finished_at) WHERE outcome <> 'dead';
CREATE INDEX history_dead ON due.history (handler, finished_at) WHERE outcome = 'dead';

COMMENT ON TABLE due.history IS 'Finished work, one row per task.';
COMMENT ON COLUMN due.history.run_at IS 'The time that the task was set for. Retries do not move it.';
COMMENT ON COLUMN due.history.outcome IS 'done, skipped, expired, dead or withdrawn.';
COMMENT ON COLUMN due.history.errors IS 'The time and message of each failed attempt, up to the last 100.';

CREATE TABLE due._idempotency (
    idempotency_key text COLLATE "C" NOT NULL,
    handler         text COLLATE "C" NOT NULL,
    task_id         bigint           NOT NULL,
    lapses_at       timestamptz, -- null while the task is unfinished
    CONSTRAINT _idempotency_pkey PRIMARY KEY (idempotency_key, handler)
);
CREATE INDEX _idempotency_age ON due._idempotency (lapses_at) WHERE lapses_at IS NOT NULL;

-- The current period of each handler with a rate_limit.
CREATE TABLE due._periods (
    handler    text COLLATE "C" CONSTRAINT _periods_pkey PRIMARY KEY,
    started_at timestamptz NOT NULL,
    used       integer     NOT NULL
);

CREATE TABLE due._daemons (
    id         bigint CONSTRAINT _daemons_pkey PRIMARY KEY,
    host       text        NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at    timestamptz NOT NULL DEFAULT now(),
    -- live, then stopped or lost, then gone once its claims are back in the queue.
    state      text        NOT NULL DEFAULT 'live'
);

-- Which daemon runs which handler, and how much of the handler's concurrency it holds.
CREATE TABLE due._runners (
    handler text COLLATE "C" NOT NULL,
    daemon  bigint           NOT NULL CONSTRAINT runner_has_a_daemon REFERENCES due._daemons ON DELETE CASCADE,
    slots   integer          NOT NULL DEFAULT 0,
    problem text,
    CONSTRAINT _runners_pkey PRIMARY KEY (handler, daemon)
);

-- A task on its way through a batch. The transaction holds its lock, so tid stays valid.
CREATE TYPE due._run AS (
    tid     tid,
    id      bigint,
    run_at  timestamptz,
    attempt integer,
    key     text,             -- not "C", which would rule out the index on a target's text key
    answer  text COLLATE "C", -- see due._settle
    detail  text,
    data    jsonb,            -- the action's input, and afterwards its result
    delay   interval
);

-- What a batch or a claim tells the daemon.
CREATE TYPE due._progress AS (
    picked   integer,
    held     integer,     -- of those, how many must wait for an earlier task of their key
    next_at  timestamptz, -- with next_id, where this queue goes on; null if it is empty
    next_id  bigint,
    halt     text,        -- why it did less than it was asked to
    rest     interval,    -- how long to leave the handler alone
    took     interval,    -- how long it held its tasks
    slots    integer,
    tally    jsonb
);

-- +goose Down
DROP TYPE due._progress, due._run;
DROP TABLE due._runners, due._daemons, due._periods, due._idempotency,
    due.history, due.tasks, due.handlers, due.settings;
