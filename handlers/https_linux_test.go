package handlers_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

// This runs the daemon, since a process reads SSL_CERT_FILE only once.
func TestHTTPSDelivery(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	config, caFile := certificate(t)
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintf(w, `{"protocol": %q, "signed": %t}`, r.Proto, verify(t, shopKey, received{r, string(body)}) == nil)
		}))
		server.TLS, server.EnableHTTP2 = config, http2
		server.StartTLS()
		t.Cleanup(server.Close)
		db.Exec(`INSERT INTO due.handlers (name, kind, url, secret) VALUES ($1, 'run', $2, 'SHOP')`, fmt.Sprint("http2_", http2), server.URL)
	}
	db.Exec(`INSERT INTO due.tasks (handler) SELECT name FROM due.handlers`)
	db.Daemon("SSL_CERT_FILE="+caFile, "PGDUE_SECRET_SHOP="+shopKey)
	db.WaitFor("done|1|HTTP/1.1|true\ndone|1|HTTP/2.0|true",
		`SELECT outcome, attempt, result ->> 'protocol', result ->> 'signed' FROM due.history ORDER BY handler`)
}
