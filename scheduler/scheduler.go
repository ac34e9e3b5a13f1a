// Package scheduler is the engine of pgdue. It sleeps until tasks are due, runs work inside the
// database in batches, and hands other work to [Actions].
//
// SQL owns every change of state; this package owns time, concurrency and I/O.
// Any number of schedulers may run on one database.
package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgdue/pgdue/internal/migrate"
)

// Config holds a scheduler's settings. The zero value of each field is its default.
type Config struct {
	// DatabaseURL may point at a transaction pooler. The default is the PG* variables.
	DatabaseURL string
	// Actions runs the work outside the database. Without it, that work is left to other daemons.
	Actions Actions
	// Workers is the most deliveries in flight. The default is 256.
	Workers int
	// MaxConns is the most database connections, at least 2. The default is 8.
	MaxConns int
	// Handlers names the handlers to run. The default is all.
	Handlers []string
	// SkipMigrate waits for someone else to migrate the database.
	SkipMigrate bool
	// ShutdownTimeout is how long a stop waits for work under way. The default is 25 seconds.
	ShutdownTimeout time.Duration
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Observer is told what happens to tasks.
	Observer Observer
	// Trace, if set, is told of each task that is answered inside the database, after the commit.
	// It must be quick. To trace deliveries, wrap Actions.
	Trace func(Traced)
}

// Scheduler runs due tasks. It can be run once.
type Scheduler struct {
	config  Config
	log     *slog.Logger
	db      *database
	unready atomic.Pointer[error]
}

// New checks the settings. It does not connect.
func New(config Config) (*Scheduler, error) {
	config.Workers = cmp.Or(config.Workers, 256)
	config.MaxConns = cmp.Or(config.MaxConns, 8)
	config.ShutdownTimeout = cmp.Or(config.ShutdownTimeout, 25*time.Second)
	switch {
	case config.Workers < 1:
		return nil, fmt.Errorf("the setting Workers is %d; give 1 or more", config.Workers)
	case config.MaxConns < 2 || config.MaxConns > 10_000:
		return nil, fmt.Errorf("the setting MaxConns is %d; give 2 to 10000", config.MaxConns)
	}
	if config.Observer == nil {
		config.Observer = noObserver{}
	}
	db, err := openDatabase(config.DatabaseURL, int32(config.MaxConns))
	if err != nil {
		return nil, err
	}
	s := &Scheduler{config: config, log: cmp.Or(config.Logger, slog.Default()), db: db}
	s.setReady(errors.New("starting"))
	return s, nil
}

// Run waits for the database, migrates it, and runs tasks until ctx ends. It then lets work under
// way finish, and returns nil. An outage of the database is not an error.
func (s *Scheduler) Run(ctx context.Context) error {
	defer s.db.close()
	for ctx.Err() == nil {
		err := s.prepare(ctx)
		if err == nil {
			err = newSession(s).run(ctx)
		}
		if isFatal(err) {
			return err
		}
		if err != nil && ctx.Err() == nil {
			s.setUnready(err)
			sleep(ctx, time.Second)
		}
	}
	return nil
}

// Ready returns nil while the scheduler is running and in touch with the database, and otherwise
// the reason. It does no I/O.
func (s *Scheduler) Ready() error { return *s.unready.Load() }

// Pool returns the scheduler's connections, so that short queries beside it, such as a
// dashboard's, stay within MaxConns. The scheduler closes it when it stops.
func (s *Scheduler) Pool() *pgxpool.Pool { return s.db.work }

var errNotMigrated = errors.New("the database is not migrated yet; run pgdue migrate")

func (s *Scheduler) prepare(ctx context.Context) error {
	// A migration makes a connection of its own.
	s.db.reset()
	if !s.config.SkipMigrate {
		return migrate.Up(ctx, s.db.work.Config().ConnConfig)
	}
	current, err := migrate.Check(ctx, s.db.work.Config().ConnConfig)
	if err == nil && !current {
		return errNotMigrated
	}
	return err
}

// isFatal is true for errors that waiting will not mend. A refused login is not one of them:
// a server that is being set up refuses logins for a while.
func isFatal(err error) bool {
	if _, connecting := errors.AsType[*pgconn.ConnectError](err); connecting {
		return false
	}
	return errors.Is(err, migrate.ErrNewer) || sqlClass(err) == classAccessOrSyntax
}

// setReady sets what Ready returns, and says whether that is a change.
func (s *Scheduler) setReady(reason error) (changed bool) {
	was := s.unready.Swap(&reason)
	return was == nil || fmt.Sprint(*was) != fmt.Sprint(reason)
}

// setUnready logs each new reason once.
func (s *Scheduler) setUnready(reason error) {
	if s.setReady(reason) {
		s.log.Warn("waiting for the database", "error", reason)
	}
}
