-- Code generated from sql/functions by "go generate ./sql/". DO NOT EDIT.

-- +goose Up
-- +goose StatementBegin
SET LOCAL check_function_bodies = off;

REVOKE ALL ON ALL ROUTINES IN SCHEMA due FROM PUBLIC;
-- +goose StatementEnd

-- +goose Down
-- +goose StatementBegin
DO $$
DECLARE
    command text;
BEGIN
    FOREACH command IN ARRAY ARRAY(
        SELECT format('DROP VIEW IF EXISTS %s CASCADE', oid::regclass)
        FROM pg_class WHERE relnamespace = 'due'::regnamespace AND relkind = 'v'
        UNION ALL
        SELECT format('DROP ROUTINE IF EXISTS %s CASCADE', oid::regprocedure)
        FROM pg_proc WHERE pronamespace = 'due'::regnamespace
    ) LOOP
        EXECUTE command;
    END LOOP;
END
$$;
-- +goose StatementEnd
