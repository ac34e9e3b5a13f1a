package cli

import (
	"fmt"
	"net/http"
)

// routeHealth adds the probes. Neither touches the database, so both answer when it is down or busy.
func routeHealth(mux *http.ServeMux, ready func() error) {
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if ready() != nil {
			// The reason may name the database's host and user, and this page asks for no token.
			http.Error(w, "not ready: starting, stopping or waiting for the database; the daemon's log says which",
				http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
}
