package handlers

import (
	"context"
	"fmt"

	"github.com/pgdue/pgdue/scheduler"
)

// redacted keeps secrets out of all that an action hands back.
type redacted struct {
	scheduler.Action
	redactor *redactor
}

func (a redacted) Deliver(ctx context.Context, d *scheduler.Delivery) ([]byte, error) {
	defer func() {
		if value := recover(); value != nil {
			panic(string(a.redactor.redact(fmt.Append(nil, value))))
		}
	}()
	result, err := a.Action.Deliver(ctx, d)
	if err != nil {
		err = &redactedError{message: string(a.redactor.redact([]byte(err.Error()))), cause: err}
	}
	return a.redactor.redact(result), err
}

// redactedError keeps its cause, which carries the answer.
type redactedError struct {
	message string
	cause   error
}

func (e *redactedError) Error() string { return e.message }
func (e *redactedError) Unwrap() error { return e.cause }
