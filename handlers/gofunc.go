package handlers

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/pgdue/pgdue/scheduler"
)

// Register makes fn the action of every handler whose go_func is name. Call it before the scheduler
// runs. It panics if name is empty or taken, or fn is nil.
//
// fn is called from many goroutines at once, and must return soon after ctx ends. Its first result,
// as JSON, is kept in history. Its error is the answer: nil is done; [scheduler.Skip],
// [scheduler.Dead], [scheduler.Later], [scheduler.RetryAfter] and [scheduler.Problem] say what they
// are named for; any other error, or a panic, fails the attempt.
func (a *Actions) Register(name string, fn func(ctx context.Context, d *scheduler.Delivery) (any, error)) {
	if name == "" || fn == nil {
		panic("handlers: Register needs a name and a function")
	}
	if a.funcs[name] != nil {
		panic(fmt.Sprintf("handlers: the function %q is registered twice", name))
	}
	a.funcs[name] = fn
}

type goFunc func(context.Context, *scheduler.Delivery) (any, error)

func (a *Actions) openGoFunc(name string) (scheduler.Action, error) {
	fn := a.funcs[name]
	if fn == nil {
		return nil, fmt.Errorf("go_func %q is not registered; run the program that registers it", name)
	}
	return fn, nil
}

func (fn goFunc) Deliver(ctx context.Context, d *scheduler.Delivery) ([]byte, error) {
	value, answer := fn(ctx, d)
	if value == nil {
		return nil, answer
	}
	result, err := json.Marshal(value)
	if err != nil {
		// The work has been done: failing the attempt would only repeat it.
		result = []byte("the function's result was not kept: " + err.Error())
	}
	return result, answer
}

func (goFunc) Close() {}
