// Package doctor looks for what keeps tasks from running, or will soon, and says how to mend it.
//
// A check is a query in checks/ that gives a level, a message and SQL for each thing it finds.
package doctor

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgdue/pgdue/internal/migrate"
	"github.com/pgdue/pgdue/scheduler"
)

// Level says how much a finding matters.
type Level string

// The levels. A warning may be intended, such as a paused handler.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Fault   Level = "fault"
)

// Finding is one result of a check.
type Finding struct {
	Check   string `json:"check" db:"-"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	// SQL mends it, or else shows the cause. It has one statement a line, and may be empty.
	SQL string `json:"sql"`
}

//go:embed checks/*.sql
var queries embed.FS

// Each check's words for when its query gives no rows.
var checks = []struct{ name, allWell string }{
	{"schema", "it is up to date, and its triggers are on"},
	{"rights", "this role has the rights that a daemon needs in the schema due"},
	{"handlers", "none has a problem, is paused or is behind"},
	{"timers", "none has a problem"},
	{"schedules", "none has a problem"},
	{"daemons", "every handler has a live daemon"},
	{"indexes", "all are there and valid"},
	{"vacuum", "it is keeping up"},
	{"snapshot", "nothing holds vacuum back"},
}

// Limits say how strict and how thorough the checks are.
type Limits struct {
	// Patience is how old a snapshot, or how late a task, may be.
	Patience time.Duration
	// Try is the most handlers whose statements are planned afresh.
	Try int
}

// Examine runs every check, and changes nothing.
func Examine(ctx context.Context, tx pgx.Tx, limits Limits) ([]Finding, error) {
	// Without the right to read the version, the check of rights has more to say.
	if current, err := migrate.Check(ctx, tx.Conn().Config()); errors.Is(err, migrate.ErrNewer) {
		return []Finding{{Check: "schema", Level: Fault, Message: err.Error()}}, nil
	} else if err == nil && !current {
		return []Finding{{Check: "schema", Level: Fault, Message: "the schema due is missing or out of date; run pgdue migrate"}}, nil
	}
	// An empty path makes names print with their schema, so that the SQL can be pasted anywhere.
	if _, err := tx.Exec(ctx, `SET LOCAL search_path = ''; SET LOCAL lock_timeout = '1s'; SET LOCAL jit = off`); err != nil {
		return nil, err
	}

	args := pgx.NamedArgs{"patience": limits.Patience, "try": limits.Try, "lease": scheduler.LeaseLength, "indexes": indexStatements()}
	var all []Finding
	for _, check := range checks {
		findings, err := run(ctx, tx, check.name, args)
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && ctx.Err() == nil {
			findings = []Finding{{Level: Fault, Message: "could not be checked: " + refusal.Message}}
		} else if err != nil {
			return nil, fmt.Errorf("check %s: %w", check.name, err)
		}
		if len(findings) == 0 {
			findings = []Finding{{Level: OK, Message: check.allWell}}
		}
		for _, finding := range findings {
			finding.Check = check.name
			all = append(all, finding)
		}
	}
	return all, nil
}

// run uses a savepoint, so that a check that is refused does not stop the others.
func run(ctx context.Context, tx pgx.Tx, name string, args pgx.NamedArgs) (findings []Finding, err error) {
	query, err := queries.ReadFile("checks/" + name + ".sql")
	if err != nil {
		return nil, err
	}
	err = pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, string(query), args) // CollectRows returns the error
		findings, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Finding])
		return err
	})
	return findings, err
}
