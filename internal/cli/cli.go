// Package cli is the command line. Each command is a file, and a field of commands.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/config"
)

// A command's Run method may ask for a context.Context, which a signal ends, and the environment.
type commands struct {
	Run         runCommand         `cmd:"" default:"1" help:"Migrate, then run tasks until SIGTERM. This is the default."`
	Drain       drainCommand       `cmd:"" help:"Run what is due, then exit."`
	Demo        demoCommand        `cmd:"" help:"Show a small shop at work, on a throwaway Postgres."`
	Migrate     migrateCommand     `cmd:"" help:"Install, inspect or remove the schema due."`
	Status      statusCommand      `cmd:"" help:"Show each handler's counts, lag and state."`
	Explain     explainCommand     `cmd:"" help:"Show everything past, running and planned for a key."`
	Preview     previewCommand     `cmd:"" help:"Show what a handler's due tasks would do, changing nothing."`
	Replay      replayCommand      `cmd:"" help:"Queue a handler's dead tasks again, or tasks by id."`
	Pause       pauseCommand       `cmd:"" help:"Make handlers' tasks wait."`
	Resume      resumeCommand      `cmd:"" help:"Let paused handlers run again."`
	Doctor      doctorCommand      `cmd:"" help:"Look for faults, and say how to mend them."`
	Cron        cronCommand        `cmd:"" help:"Print the next ticks of a cron spec."`
	Healthcheck healthcheckCommand `cmd:"" help:"Exit with 0 if the daemon at PGDUE_LISTEN is ready."`
	Version     versionCommand     `cmd:"" help:"Print the version."`

	VersionFlag kong.VersionFlag `name:"version" hidden:""`
}

const description = `Runs delayed business work from Postgres: remind at 15 minutes, cancel at 30.

Settings come from the environment:

  DATABASE_URL            postgres://user@host/shop; else the PG* variables
  PGDUE_LISTEN            address of the HTTP port, or off (:8080)
  PGDUE_ADMIN_TOKEN       turns the dashboard on, and signs in to it
  PGDUE_WORKERS           deliveries in flight (256)
  PGDUE_MAX_CONNS         database connections (8)
  PGDUE_HANDLERS          comma-separated handlers to run (all)
  PGDUE_MIGRATE           false waits for someone else to migrate (true)
  PGDUE_SHUTDOWN_TIMEOUT  time for running work to end (25s)
  PGDUE_LOG_LEVEL         debug, info, warn or error (info)
  PGDUE_LOG_FORMAT        text or json (text on a terminal)
  PGDUE_SECRET_<NAME>     a secret that handlers may name
  PGDUE_SMTP_URL          smtp://user:password@host:587, for email
  PGDUE_EMAIL_FROM        the sender, such as Shop <shop@example.com>
  OTEL_*                  OpenTelemetry's own; an OTLP endpoint turns tracing on`

// Exit codes, other than 0.
const (
	exitFailure = 1
	exitUsage   = 2
)

// environment has the form of [os.Environ].
type environment []string

// database returns the settings of a connection to the configured database.
func (env environment) database(ctx context.Context) (*pgx.ConnConfig, error) {
	cfg, err := config.Load(ctx, env)
	if err != nil {
		return nil, err
	}
	return cfg.Database()
}

// Main runs the command that args name, and returns the exit code.
func Main(args, environ []string) int {
	parser := kong.Must(&commands{},
		kong.Name("pgdue"),
		kong.Description(description),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Vars{"version": versionLine()},
		kong.Bind(environment(environ)),
		kong.BindFor(untilSignal()),
	)
	command, err := parser.Parse(args)
	if err != nil {
		parser.Errorf("%s\nsee pgdue --help", err)
		return exitUsage
	}
	if err := command.Run(); err != nil {
		parser.Errorf("%s", err)
		return exitFailure
	}
	return 0
}

// untilSignal returns a context that ends at the first SIGTERM or SIGINT. The second ends the process.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	go func() {
		cancel(fmt.Errorf("signal: %s", <-signals))
		<-signals
		os.Exit(exitFailure)
	}()
	return ctx
}

// count is a flag's value that must be at least 1.
type count int32

func (c count) Validate() error {
	if c < 1 || c > 1e9 {
		return fmt.Errorf("%d is out of range; give 1 to 1000000000", c)
	}
	return nil
}
