package admin

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
)

// task is a row of due.tasks or of due.history.
type task struct {
	ID           int64
	Handler, Key string
	// State is waiting, due, running, or an outcome.
	State string
	// At is when it finished, or else when it is due.
	At, SetFor, CreatedAt, ExpiresAt pgtype.Timestamptz
	Attempt, Priority                int
	Detail                           string
	IdempotencyKey, Traceparent      string
	Topic, CauseID                   string
	ByTimer                          bool
	Payload, Result                  string
	ErrorCount                       int
	Errors                           []failedAttempt
}

type failedAttempt struct {
	Attempt int
	At      pgtype.Timestamptz
	Message string
}

// Queued is true for a task that can be moved.
func (t task) Queued() bool { return t.State == "waiting" || t.State == "due" }

// Unfinished is true for a row of due.tasks.
func (t task) Unfinished() bool { return t.Queued() || t.State == "running" }

// depth is how much of each task to read: the bytes of a payload or result, and the last errors.
type depth struct{ size, errors int }

var (
	forList     = depth{}
	forTimeline = depth{size: 2000, errors: 5}
	inFull      = depth{size: 2 << 20, errors: 100}
)

// load returns every row of the tasks, in the order of ids, and for each task the newest first.
func (d *dashboard) load(ctx context.Context, ids []int64, how depth) ([]task, error) {
	return records[task](ctx, d.db.reads, "tasks", args{"ids": ids, "size": how.size, "errors": how.errors})
}

// list is [dashboard.latest] for the ids that a query gives.
func (d *dashboard) list(ctx context.Context, name string, params args) ([]task, error) {
	ids, err := values[int64](ctx, d.db.reads, name, params)
	if err != nil {
		return nil, err
	}
	return d.latest(ctx, ids)
}

// latest returns the present state of each task.
func (d *dashboard) latest(ctx context.Context, ids []int64) ([]task, error) {
	tasks, err := d.load(ctx, ids, forList)
	return slices.CompactFunc(tasks, func(a, b task) bool { return a.ID == b.ID }), err
}

func (d *dashboard) task(r *http.Request) (page, error) {
	rows, err := d.requestedTask(r, inFull)
	if err != nil {
		return page{}, err
	}
	return page{Template: "task", Title: fmt.Sprint("Task ", rows[0].ID), Data: rows}, nil
}

func (d *dashboard) requestedTask(r *http.Request, how depth) ([]task, error) {
	id, err := wholeNumber(r, "id")
	if err != nil {
		return nil, err
	}
	rows, err := d.load(r.Context(), []int64{id}, how)
	if err == nil && len(rows) == 0 {
		err = notFound("there is no task %d; it may have been deleted, or be older than the history that is kept", id)
	}
	return rows, err
}
