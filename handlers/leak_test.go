package handlers_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
	"github.com/pgdue/pgdue/scheduler"
)

// Every action fails in ways that quote what it was given. All secrets hold "MARK".
func (b *broker) testNoSecretIsStoredOrLogged(t *testing.T) {
	const signingKey = "whsec_MARKMARKMARKMARK"
	echo := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", r.RequestURI)
		w.Header().Set("Pgdue-Outcome", r.FormValue("outcome"))
		w.WriteHeader(map[string]int{"/ok": 200, "/moved": 302, "/broken": 500}[r.URL.Path])
		_, password, _ := r.BasicAuth()
		_, _ = fmt.Fprintln(w, r.RequestURI, password, r.Header, signingKey)
	})
	notHTTP := (&mailServer{password: "another"}).start(t)
	actions := newActions(t, append(mailEnviron("smtp://app:MARK%2Fsmtp@"+notHTTP.address), brokerSecret,
		"PGDUE_SECRET_SHOP="+signingKey, "PGDUE_SECRET_TOKEN=MARK+token=", "PGDUE_SECRET_BAD=MARK%zz",
		"PGDUE_SECRET_WHOLE=http://"+notHTTP.address+"/MARK-path")...)
	actions.Register("fail", func(context.Context, *scheduler.Delivery) (any, error) {
		return signingKey, &os.PathError{Op: "open", Path: "MARK/smtp", Err: os.ErrNotExist}
	})
	actions.Register("panic", func(context.Context, *scheduler.Delivery) (any, error) { panic(brokerPassword) })

	db := pgtest.New(t)
	login := strings.Replace(echo, "://", "://app:${TOKEN}@", 1)
	for _, url := range []string{
		login + "/ok?key=${TOKEN}", login + "/ok?outcome=skipped", login + "/ok?outcome=${TOKEN}",
		login + "/moved?key=${TOKEN}", login + "/broken?key=${TOKEN}", echo + "/${BAD}", "${WHOLE}", "${TOKEN}",
		b.url("exchange=${TOKEN}"), b.url("routing_key=${TOKEN}"), "amqp://app:${RABBIT}@" + b.address + "/${TOKEN}?routing_key=a",
	} {
		db.Exec(`INSERT INTO due.handlers (name, kind, url, secret, headers)
			VALUES (md5($1), 'run', $1, CASE WHEN $1 NOT LIKE 'amqp%' THEN 'SHOP' END, '{"X-Key": "${TOKEN}"}')`, url)
	}
	db.Exec(`INSERT INTO due.handlers (name, kind, go_func) VALUES ('fail', 'run', 'fail'), ('panic', 'run', 'panic');
		INSERT INTO due.handlers (name, kind, email_to, email_subject, email_text) VALUES ('mail', 'run', 'ann@example.com', 'Hi', 'Hi');
		UPDATE due.handlers SET max_attempts = 2, backoff = '10 ms';
		INSERT INTO due.tasks (handler) SELECT name FROM due.handlers`)

	var log bytes.Buffer
	stop := runEngine(t, db, actions, &log)
	db.WaitFor("14", `SELECT count(*) FROM due.status WHERE problem IS NOT NULL OR handler IN (SELECT handler FROM due.history)`)
	stored := db.Text(`SELECT schema_to_xml('due', false, false, '')::text`)
	stop()

	for where, text := range map[string]string{"the database": stored, "the log": log.String()} {
		contains(t, text, "wrong password ${password}")
		for line := range strings.Lines(text) {
			if strings.Contains(line, "MARK") {
				t.Errorf("a secret reached %s: %s", where, line)
			}
		}
	}
}
