package scheduler

import (
	"context"
	"encoding/json"
	"time"
)

// Actions supplies the work that happens outside the database.
type Actions interface {
	// Open prepares the action of a handler, without touching the network. An error means that
	// this daemon cannot run the handler: its tasks are left to daemons that can, and the
	// message becomes the handler's problem when none does.
	Open(h Handler) (Action, error)
}

// Action delivers the tasks of one handler.
type Action interface {
	// Deliver makes one attempt, and must return soon after ctx ends. It is called from many
	// goroutines at once.
	//
	// A nil error means done, and result is kept in history: as JSON if it parses, else as a
	// string. [Skip], [Dead], [Later], [RetryAfter] and [Problem] give the other answers; any
	// other error is a failed attempt. Results and errors are stored, so they must hold no secret.
	Deliver(ctx context.Context, d *Delivery) (result []byte, err error)

	// Close releases connections. It is called once, after the last Deliver has returned.
	Close()
}

// Handler holds the columns of due.handlers that describe work outside the database.
// A null column is the zero value.
type Handler struct {
	Name         string            `json:"name"`
	URL          string            `json:"url"`
	Secret       string            `json:"secret"`
	Headers      map[string]string `json:"headers"`
	RawBody      bool              `json:"raw_body"`
	EmailTo      string            `json:"email_to"`
	EmailSubject string            `json:"email_subject"`
	EmailText    string            `json:"email_text"`
	EmailHTML    string            `json:"email_html"`
	GoFunc       string            `json:"go_func"`
}

// Delivery is one attempt at a task.
type Delivery struct {
	// ID stays the same across attempts and replays, so a receiver can drop repeats by it.
	ID      string
	Handler string
	TaskID  int64
	// Key is nil for a task without one.
	Key *string
	// Attempt counts from 1.
	Attempt int
	// Timestamp is the time that the task was set for.
	Timestamp time.Time
	// Data is the value of the handler's data expression: by default the task's payload.
	Data json.RawMessage
	// Cause describes what published the task; nil unless a subscription made it.
	Cause json.RawMessage
	// Traceparent is the W3C trace context to pass on, or empty.
	Traceparent string
}
