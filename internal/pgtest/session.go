package pgtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

type querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// Session runs SQL for a test, and fails the test on an unexpected error.
// Only Try may be called from other goroutines than the test's.
type Session struct {
	t    testing.TB
	conn querier
}

// Exec runs a statement, or several if there are no args.
func (s Session) Exec(sql string, args ...any) pgconn.CommandTag {
	s.t.Helper()
	tag, err := s.exec(sql, args)
	if err != nil {
		s.t.Fatalf("%s\n%v", sql, err)
	}
	return tag
}

// Try is Exec, but returns the error.
func (s Session) Try(sql string, args ...any) error {
	_, err := s.exec(sql, args)
	return err
}

func (s Session) exec(sql string, args []any) (pgconn.CommandTag, error) {
	ctx, cancel := bounded()
	defer cancel()
	tag, err := s.conn.Exec(ctx, sql, args...)
	return tag, explain(err)
}

// Text returns the rows of one statement as psql -At prints them: a line each, with | between
// columns and nothing for null. There is no final newline.
func (s Session) Text(sql string, args ...any) string {
	s.t.Helper()
	ctx, cancel := bounded()
	defer cancel()
	rows, _ := s.conn.Query(ctx, sql, append([]any{pgx.QueryResultFormats{pgx.TextFormatCode}}, args...)...)
	lines, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (string, error) {
		return string(bytes.Join(row.RawValues(), []byte("|"))), nil
	})
	if err != nil {
		s.t.Fatalf("%s\n%v", sql, explain(err))
	}
	return strings.Join(lines, "\n")
}

// Want fails the test unless the query's [Session.Text] is want.
func (s Session) Want(want, sql string, args ...any) {
	s.t.Helper()
	if got := s.Text(sql, args...); got != want {
		s.t.Fatalf("%s\ngot:\n%s\nwant:\n%s", sql, got, want)
	}
}

// WaitFor repeats the query until its [Session.Text] is want, and fails the test after [Timeout].
func (s Session) WaitFor(want, sql string, args ...any) {
	s.t.Helper()
	var got string
	if !poll(func() bool { got = s.Text(sql, args...); return got == want }) {
		s.t.Fatalf("%s\ngot, after %s:\n%s\nwant:\n%s", sql, Timeout, got, want)
	}
}

// Refuses fails the test unless the server refuses the statement with substring in its message,
// SQLSTATE, detail or hint.
func (s Session) Refuses(substring, sql string, args ...any) {
	s.t.Helper()
	err := s.Try(sql, args...)
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || !strings.Contains(refusal.Error()+"\n"+refusal.Detail+"\n"+refusal.Hint, substring) {
		s.t.Fatalf("%s\ngot error: %v\nwant a refusal with: %s", sql, err, substring)
	}
}

// explain adds the parts of a server's error that pgx leaves out of its text.
func explain(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return fmt.Errorf("%w\ndetail: %s\nhint: %s\nposition: %d\ncontext: %s", err, e.Detail, e.Hint, e.Position, e.Where)
	}
	return err
}
