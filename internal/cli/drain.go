package cli

import (
	"context"
	"fmt"
)

type drainCommand struct{}

// Run opens no port, so that it can work beside a daemon with the same environment.
func (drainCommand) Run(ctx context.Context, env environment) error {
	d, err := newDaemon(ctx, env)
	if err != nil {
		return err
	}
	defer d.flushSpans()
	left, err := d.scheduler.Drain(ctx)
	if ctx.Err() != nil {
		return fmt.Errorf("stopped before the end (%w)", context.Cause(ctx))
	}
	for _, waiting := range left {
		fmt.Printf("%s left waiting: %s\n", waiting.Handler, waiting.Reason)
	}
	return err
}
