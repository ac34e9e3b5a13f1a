package cli

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/migrate"
)

type migrateCommand struct {
	Up     migrateUp     `cmd:"" default:"1" help:"Apply the missing migrations. This is the default."`
	Down   migrateDown   `cmd:"" help:"Undo the newest migration. Its tables go, with their rows."`
	Status migrateStatus `cmd:"" help:"List the migrations, applied and pending."`
	SQL    migrateSQL    `cmd:"" name:"sql" help:"Print the migrations as one script, for other tools."`
}

type migrateUp struct{}

func (migrateUp) Run(ctx context.Context, env environment) error {
	database, err := env.database(ctx)
	if err != nil {
		return err
	}
	if err := migrate.Up(ctx, database); err != nil {
		return err
	}
	return printMigrations(ctx, database)
}

type migrateDown struct {
	All bool `help:"Undo every migration, which deletes all tasks, handlers and history."`
}

func (c migrateDown) Run(ctx context.Context, env environment) error {
	database, err := env.database(ctx)
	if err != nil {
		return err
	}
	steps := 1
	if c.All {
		steps = migrate.All
	}
	if err := migrate.Down(ctx, database, steps); err != nil {
		return err
	}
	return printMigrations(ctx, database)
}

type migrateStatus struct{}

func (migrateStatus) Run(ctx context.Context, env environment) error {
	database, err := env.database(ctx)
	if err != nil {
		return err
	}
	return printMigrations(ctx, database)
}

type migrateSQL struct {
	From int64 `placeholder:"VERSION" help:"The version that the database is at, if it is not new."`
}

func (c migrateSQL) Run() error {
	script, err := migrate.SQL(c.From)
	if err != nil {
		return fmt.Errorf("--from: %w", err)
	}
	_, err = fmt.Print(script)
	return err
}

func printMigrations(ctx context.Context, database *pgx.ConnConfig) error {
	migrations, err := migrate.Status(ctx, database)
	for _, m := range migrations {
		state := "pending"
		if m.Applied {
			state = "applied"
		}
		fmt.Printf("%s  %s\n", state, m.Name)
	}
	return err
}
