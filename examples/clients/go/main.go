// This program places an order, and its deadline, from Go with pgx.
package main

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
)

func main() {
	ctx, id := context.Background(), "42"
	conn, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}

	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO orders (id) VALUES ($1)`, id); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `INSERT INTO due.tasks (handler, key, run_at, payload)
			VALUES ('cancel_unpaid', $1, now() + interval '30 minutes', $2)`, id, map[string]string{"via": "go"})
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}
