// Package demo runs the daemon for a small shop on a throwaway Postgres, and tells what happens.
package demo

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgdue/pgdue/internal/admin"
	"github.com/pgdue/pgdue/internal/localpg"
	"github.com/pgdue/pgdue/internal/migrate"
)

// Options says how to run the demo.
type Options struct {
	// Duration is how long the shop stays open. Zero means until the context ends.
	Duration time.Duration
	Out      io.Writer
	// Daemon is `pgdue run`, with environ in the form of [os.Environ].
	Daemon func(ctx context.Context, environ []string) error
}

// Run plays the demo, prints a summary, and removes everything that it made.
func Run(ctx context.Context, opts Options) (err error) {
	// An interrupt closes the shop. It must not break off a query, or the summary after it.
	steady := context.WithoutCancel(ctx)

	fmt.Fprintln(opts.Out, "Starting a throwaway Postgres...")
	server, err := localpg.Start(steady, localpg.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	conn, err := pgx.Connect(steady, server.URL)
	if err != nil {
		return err
	}
	defer conn.Close(steady)
	if err := migrate.Up(steady, conn.Config()); err != nil {
		return err
	}

	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	gateway, err := startGateway(secret)
	if err != nil {
		return err
	}
	defer gateway.Close()
	shop := &shop{conn: conn, out: opts.Out}
	if err := shop.open(steady, gateway.URL); err != nil {
		return err
	}
	port, err := localpg.FreePort()
	if err != nil {
		return err
	}
	listen, token := fmt.Sprint("127.0.0.1:", port), rand.Text()
	fmt.Fprintf(opts.Out, "Watch it in the dashboard:\n\n    %s\n\n", admin.Link("http://"+listen, token))
	fmt.Fprintf(opts.Out, "Look inside with psql, at the address below. Ctrl-C ends the demo.\n\n    psql '%s'\n\n", server.URL)

	if opts.Duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, opts.Duration)
		defer cancel()
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return opts.Daemon(ctx, []string{
			"DATABASE_URL=" + server.URL,
			"PGDUE_SECRET_SHOP=" + secret,
			"PGDUE_LISTEN=" + listen,
			"PGDUE_ADMIN_TOKEN=" + token,
			"PGDUE_LOG_LEVEL=error",
			"PGDUE_LOG_FORMAT=text",
		})
	})
	group.Go(func() error { return shop.trade(ctx, gateway) })
	if err := group.Wait(); err != nil {
		return err
	}
	// The daemon may have finished some work while it stopped.
	if err := shop.step(steady, gateway); err != nil {
		return err
	}
	return summarize(steady, conn, opts.Out)
}
