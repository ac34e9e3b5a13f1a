// Package examples_test runs each example's own SQL against three real daemons.
package examples_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const signingKey = "whsec_dGhlIGV4YW1wbGVzJyBzaWduaW5nIGtleQ=="

// The application logs each request in received. It answers 200, or as a row of answers says.
const appSchema = `
	CREATE TABLE answers (path text, key text, status int, outcome text, body text);
	CREATE TABLE received (
		n bigint GENERATED ALWAYS AS IDENTITY, path text, delivery text, bearer text, signed boolean, body jsonb,
		key text GENERATED ALWAYS AS (body ->> 'key') STORED)`

const receive = `
	WITH logged AS (INSERT INTO received (path, delivery, bearer, signed, body) VALUES ($1, $2, $3, $4, $5) RETURNING path, key)
	SELECT coalesce(status, 200), coalesce(outcome, ''), coalesce(body, '') FROM logged LEFT JOIN answers USING (path, key)`

// example is a database with one example's SQL in it, and the application that its webhooks reach.
type example struct {
	*pgtest.DB
	appURL string
}

func load(t *testing.T, name string) *example {
	t.Helper()
	t.Parallel()
	source, err := os.ReadFile(filepath.Join(name, name+".sql"))
	if err != nil {
		t.Fatal(err)
	}
	verifier, err := standardwebhooks.NewWebhook(signingKey)
	if err != nil {
		t.Fatal(err)
	}
	db := pgtest.New(t)
	db.Exec(string(source))
	db.Exec(appSchema)

	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var status int
		var outcome, answer string
		body, err := io.ReadAll(r.Body)
		if err == nil {
			err = db.Pool.QueryRow(r.Context(), receive, r.URL.Path, r.Header.Get("Webhook-Id"), r.Header.Get("Authorization"),
				verifier.Verify(body, r.Header) == nil, string(body)).Scan(&status, &outcome, &answer)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		if outcome != "" {
			w.Header().Set("Pgdue-Outcome", outcome)
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, answer)
	}))
	t.Cleanup(app.Close)
	return &example{DB: db, appURL: app.URL}
}

func (e *example) startDaemons() {
	for range 3 {
		e.Daemon("PGDUE_MAX_CONNS=4", "PGDUE_SECRET_APP="+signingKey, "PGDUE_SECRET_APP_URL="+e.appURL,
			"PGDUE_SECRET_CHAT_URL="+e.appURL+"/chat", "PGDUE_SECRET_PUSH_URL="+e.appURL+"/push", "PGDUE_SECRET_PUSH_TOKEN=gateway-token")
	}
}

// finish waits until no task is left, not even one for later.
func (e *example) finish() { e.WaitFor("", `SELECT handler, key, last_error FROM due.tasks LIMIT 10`) }

// hurry brings the waiting tasks of a handler forward to now.
func (e *example) hurry(handler string) {
	e.Exec(`UPDATE due.tasks SET run_at = now() WHERE handler = $1`, handler)
}
