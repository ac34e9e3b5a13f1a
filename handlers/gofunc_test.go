package handlers_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/pgdue/pgdue/scheduler"
)

func callGoFunc(t *testing.T, fn func() (any, error)) (string, error) {
	t.Helper()
	actions := newActions(t, "PGDUE_SECRET_KEY=MARKED-key")
	actions.Register("fn", func(context.Context, *scheduler.Delivery) (any, error) { return fn() })
	action, err := actions.Open(scheduler.Handler{GoFunc: "fn"})
	must(t, err)
	defer action.Close()
	result, err := action.Deliver(t.Context(), delivery(`{}`))
	return string(result), err
}

func TestGoFuncGivesEveryAnswer(t *testing.T) {
	cause := errors.New("refused MARKED-key")
	for want, answer := range map[scheduler.Answer]error{
		scheduler.AnswerDone:    nil,
		scheduler.AnswerSkipped: scheduler.Skip(cause.Error()),
		scheduler.AnswerDead:    fmt.Errorf("wrapped: %w", scheduler.Dead(cause)),
		scheduler.AnswerLater:   fmt.Errorf("%w: %w", cause, scheduler.Later(time.Minute)),
		scheduler.AnswerFailed:  cause,
		scheduler.AnswerProblem: scheduler.Problem(cause),
	} {
		result, err := callGoFunc(t, func() (any, error) { return map[string]string{"key": "MARKED-key"}, answer })
		wantAnswer(t, err, want, "refused ${KEY}")
		equal(t, "result", result, `{"key":"${KEY}"}`)
	}
}

func TestGoFuncIsDoneEvenIfItsResultIsNotJSON(t *testing.T) {
	result, err := callGoFunc(t, func() (any, error) { return make(chan int), nil })
	must(t, err)
	contains(t, result, "result was not kept")
}

func TestPanicQuotesNoSecret(t *testing.T) {
	defer func() { equal(t, "panic", fmt.Sprint(recover()), "bad key ${KEY}") }()
	_, _ = callGoFunc(t, func() (any, error) { panic("bad key MARKED-key") })
}

func TestRegisteringANameTwicePanics(t *testing.T) {
	defer func() { contains(t, fmt.Sprint(recover()), `"fn" is registered twice`) }()
	actions := newActions(t)
	for range 2 {
		actions.Register("fn", func(context.Context, *scheduler.Delivery) (any, error) { return 1, nil })
	}
}
