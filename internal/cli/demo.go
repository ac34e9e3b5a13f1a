package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/pgdue/pgdue/internal/demo"
)

type demoCommand struct {
	Duration time.Duration `placeholder:"20s" help:"Close the shop after this long, and not at Ctrl-C."`
}

func (c demoCommand) Validate() error {
	if c.Duration < 0 {
		return fmt.Errorf("--duration is %s; it must be a time such as 20s", c.Duration)
	}
	return nil
}

// Run ignores the caller's environment, so that the demo cannot touch a real database.
func (c demoCommand) Run(ctx context.Context) error {
	return demo.Run(ctx, demo.Options{
		Duration: c.Duration,
		Out:      os.Stdout,
		Daemon: func(ctx context.Context, environ []string) error {
			return runCommand{}.Run(ctx, environ)
		},
	})
}
