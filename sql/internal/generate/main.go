// Command generate gathers sql/functions into one goose migration. It runs in sql/.
package main

import (
	"bytes"
	"fmt"
	"io/fs"
	"log"
	"os"
)

const output = "migrations/00005_functions.sql"

// Bodies are not checked, so that a function may call one from a later file. Views and triggers
// keep the functions that the path gave them, so it is fixed here too, for those who run goose themselves.
const header = `-- Code generated from sql/functions by "go generate ./sql/". DO NOT EDIT.

-- +goose Up
-- +goose StatementBegin
SET LOCAL check_function_bodies = off;
SET LOCAL search_path = pg_catalog, pg_temp;
`

// CASCADE also takes the triggers on the application's tables. No table depends on a function.
const footer = `
REVOKE ALL ON ALL ROUTINES IN SCHEMA due FROM PUBLIC;
-- +goose StatementEnd

-- +goose Down
-- +goose StatementBegin
SET LOCAL search_path = pg_catalog, pg_temp;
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
`

func main() {
	migration, err := generate(os.DirFS("."))
	if err == nil {
		err = os.WriteFile(output, migration, 0o644) //nolint:gosec // a source file, readable by all
	}
	if err != nil {
		log.Fatal(err)
	}
}

// generate joins the sources in name order.
func generate(root fs.FS) ([]byte, error) {
	names, err := fs.Glob(root, "functions/*.sql")
	if err != nil {
		return nil, err
	}
	migration := []byte(header)
	for _, name := range names {
		source, err := fs.ReadFile(root, name)
		if err != nil {
			return nil, err
		}
		migration = fmt.Appendf(migration, "\n-- %s\n\n%s\n", name, bytes.TrimSpace(source))
	}
	return append(migration, footer...), nil
}
