package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// A stopwatch times a backlog from the outside, the same way for every system: from the first
// lock on one of its tasks to the commit of the last outcome.
type stopwatch struct {
	t *trial
	// head is where the first tasks lie. Locking a row sets its xmax at once, before any commit.
	head []pgtype.TID
	// first and last bound the pending tasks in the system's order. Each look starts from last and
	// moves it down, so that all the looks together pass each task once.
	first, last string
	conn        *pgx.Conn
	// began and ended are set by wait.
	began, ended time.Time
}

type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// stopwatch notes the pending tasks that q sees. No worker may have touched them.
func (t *trial) stopwatch(q querier) *stopwatch {
	s, w := t.system, &stopwatch{t: t}
	t.check(q.QueryRow(t.ctx, fmt.Sprintf(`
		SELECT ARRAY(SELECT ctid FROM %[1]s WHERE %[2]s AND xmax = 0 ORDER BY %[3]s LIMIT 1000)
		    || ARRAY(SELECT ctid FROM %[1]s WHERE %[4]s AND xmax = 0 ORDER BY %[3]s LIMIT 10),
		       min(%[3]s)::text, max(%[3]s)::text
		FROM %[1]s WHERE %[2]s`, s.table, s.pending, s.order, cmp.Or(s.neighbour, "false"))).Scan(&w.head, &w.first, &w.last))

	w.conn = t.indexedConn()
	return w
}

// indexedConn is a connection whose queries keep to indexes, whatever the statistics of a table that is filling or draining.
func (t *trial) indexedConn() *pgx.Conn {
	conn, err := pgx.Connect(t.ctx, t.lab.url(t.database, ""))
	t.check(err)
	t.later(func() { _ = conn.Close(t.ctx) })
	_, err = conn.Exec(t.ctx, `SET enable_seqscan = off; SET enable_sort = off; SET jit = off`)
	t.check(err)
	return conn
}

func (w *stopwatch) wait() time.Duration {
	w.began = time.Now()
	for look := w.began; w.untouched(); look = time.Now() {
		w.began = look
		w.t.sleep(time.Millisecond)
	}
	for {
		// A statement sees the commits made before it starts, however long it then takes.
		w.ended = time.Now()
		took := w.ended.Sub(w.began)
		if !w.pending() {
			return took
		}
		w.t.sleep(min(max(took/100, time.Millisecond), 20*time.Millisecond))
	}
}

func (w *stopwatch) untouched() bool {
	var count int
	w.t.check(w.conn.QueryRow(w.t.ctx,
		`SELECT count(*) FROM `+w.t.system.table+` WHERE ctid = ANY ($1) AND xmax = 0`, w.head).Scan(&count))
	return count == len(w.head)
}

func (w *stopwatch) pending() bool {
	s := w.t.system
	err := w.conn.QueryRow(w.t.ctx, fmt.Sprintf(
		`SELECT %[3]s::text AS position FROM %[1]s WHERE %[2]s AND %[3]s BETWEEN $1 AND $2 ORDER BY %[3]s DESC LIMIT 1`,
		s.table, s.pending, s.order), w.first, w.last).Scan(&w.last)
	if errors.Is(err, pgx.ErrNoRows) {
		return false
	}
	w.t.check(err)
	return true
}
