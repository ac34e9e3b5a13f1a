// Package migrate installs, upgrades and removes the schema due.
//
// Each call uses one connection and one transaction. So a change is applied whole or not at all,
// and it is safe behind a transaction pooler.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/pressly/goose/v3"
)

const versionTable = "due.migrations"

// ErrNewer means that a later release of pgdue has migrated the database.
var ErrNewer = errors.New("the database's schema is newer than this pgdue")

// Migration is one file of sql/migrations.
type Migration struct {
	Version int64
	Name    string
	// Applied is set by [Status].
	Applied bool
}

// Up applies the migrations that the database lacks. Any number of callers may race.
// On a current database it takes no lock and needs only to read due.migrations.
func Up(ctx context.Context, cfg *pgx.ConnConfig) error {
	if current, err := Check(ctx, cfg); current || err != nil {
		return err
	}
	return change(ctx, cfg, func(tx *transaction, provider *goose.Provider, _ int64) error {
		if _, err := tx.Exec(ctx, createSchema); err != nil {
			return fmt.Errorf("create the schema due: %w; an administrator can run "+
				"CREATE SCHEMA due AUTHORIZATION %s", err, pgx.Identifier{cfg.User}.Sanitize())
		}
		_, err := provider.Up(ctx)
		return err
	})
}

// Down undoes the newest steps migrations, or as many as there are.
func Down(ctx context.Context, cfg *pgx.ConnConfig, steps int) error {
	return change(ctx, cfg, func(_ *transaction, provider *goose.Provider, version int64) error {
		if version == 0 {
			return nil
		}
		for range steps {
			_, err := provider.Down(ctx)
			if errors.Is(err, goose.ErrNoNextVersion) {
				break
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// All is the number of steps that takes [Down] to an empty schema.
const All = math.MaxInt

// Check reports whether the database has every migration, and changes nothing.
// It returns [ErrNewer] if the database has more.
func Check(ctx context.Context, cfg *pgx.ConnConfig) (current bool, err error) {
	version, err := readVersion(ctx, cfg)
	return version == Latest(), err
}

// Status lists the migrations, oldest first, and changes nothing.
func Status(ctx context.Context, cfg *pgx.ConnConfig) ([]Migration, error) {
	version, err := readVersion(ctx, cfg)
	if err != nil {
		return nil, err
	}
	all := migrations()
	for i := range all {
		all[i].Applied = all[i].Version <= version
	}
	return all, nil
}

func readVersion(ctx context.Context, cfg *pgx.ConnConfig) (int64, error) {
	// Reading waits for no lock, so a long silence means a lost connection.
	ctx, cancel := context.WithTimeout(ctx, max(cfg.ConnectTimeout, 15*time.Second))
	defer cancel()
	tx, err := begin(ctx, cfg)
	if err != nil {
		return 0, err
	}
	defer tx.close(ctx)
	return tx.version(ctx)
}

// change commits what apply does. Callers take turns, and each sees the version that the last left.
func change(ctx context.Context, cfg *pgx.ConnConfig, apply func(*transaction, *goose.Provider, int64) error) error {
	// Of several hosts, the first that answers may be a replica.
	if cfg = cfg.Copy(); cfg.ValidateConnect == nil {
		cfg.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	tx, err := begin(ctx, cfg)
	if err != nil {
		return err
	}
	defer tx.close(ctx)
	if err := tx.lock(ctx); err != nil {
		return err
	}
	version, err := tx.version(ctx)
	if err != nil {
		return err
	}
	provider, err := tx.provider()
	if err != nil {
		return err
	}
	defer provider.Close()
	if err := apply(tx, provider, version); err != nil {
		return err
	}
	return tx.Commit(ctx)
}
