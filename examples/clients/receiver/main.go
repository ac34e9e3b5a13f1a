// Receiver takes pgdue's webhooks: it checks the signature, and acts once on each delivery.
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

func main() {
	verifier, err := standardwebhooks.NewWebhook(os.Getenv("WEBHOOK_SECRET"))
	if err != nil {
		log.Fatal("WEBHOOK_SECRET: ", err)
	}
	db, err := pgxpool.New(context.Background(), os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal("DATABASE_URL: ", err)
	}
	server := http.Server{Addr: "localhost:9000", Handler: receive(verifier, db), ReadTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}

func receive(verifier *standardwebhooks.Webhook, db *pgxpool.Pool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// The signature covers the bytes as they were sent, so check it before parsing.
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 2<<20))
		if err != nil || verifier.Verify(body, r.Header) != nil {
			http.Error(w, "bad signature", http.StatusUnauthorized)
			return
		}
		var delivery struct{ Type, Key string }
		if err := json.Unmarshal(body, &delivery); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}

		// The id commits with the work: a repeat does nothing, and after a failure the retry does it all.
		ctx := r.Context()
		err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			added, err := tx.Exec(ctx, `INSERT INTO seen_webhooks (id) VALUES ($1) ON CONFLICT DO NOTHING`, r.Header.Get("webhook-id"))
			if err != nil || added.RowsAffected() == 0 {
				return err
			}
			_, err = tx.Exec(ctx, `INSERT INTO notices (order_id, kind) VALUES ($1, $2)`, delivery.Key, delivery.Type)
			return err
		})
		if err != nil {
			log.Print(err)
			http.Error(w, "try again", http.StatusInternalServerError)
		}
	}
}
