package admin

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// failure is an error as a page tells it.
type failure struct {
	Status  int
	Title   string
	Message string
}

func (f failure) Error() string { return f.Message }

func badInput(format string, a ...any) error {
	return failure{http.StatusBadRequest, "That is not valid", fmt.Sprintf(format, a...)}
}

func notFound(format string, a ...any) error {
	return failure{http.StatusNotFound, "Not found", fmt.Sprintf(format, a...)}
}

func explain(err error) failure {
	if known, ok := errors.AsType[failure](err); ok {
		return known
	}
	if errors.Is(err, errBusy) {
		return failure{http.StatusServiceUnavailable, "The dashboard is busy", err.Error() + "; try again in a moment"}
	}
	if _, ours := errors.AsType[pgx.ScanArgError](err); ours {
		return failure{http.StatusInternalServerError, "The database's answer could not be read", err.Error()}
	}
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	switch {
	case connecting || !refused || strings.HasPrefix(refusal.Code, "08") || strings.HasPrefix(refusal.Code, "57P"):
		return failure{http.StatusServiceUnavailable, "The database is not answering", err.Error()}
	case refusal.Code == "57014":
		return failure{http.StatusServiceUnavailable, "The database took too long",
			refusal.Message + "; pgdue doctor looks for the usual causes"}
	case refusal.Code == "3F000" || refusal.Code == "42P01":
		return failure{http.StatusServiceUnavailable, "The database is not migrated yet", refusal.Message + "; run pgdue migrate"}
	case refusal.Code == "23503": // how the schema reports an unknown handler
		return failure{http.StatusNotFound, "Not found", refusal.Message}
	case strings.HasPrefix(refusal.Code, "22"):
		return failure{http.StatusBadRequest, "That is not valid", refusal.Message}
	}
	return failure{http.StatusInternalServerError, "The database refused", refusal.Message}
}

func (d *dashboard) fail(w http.ResponseWriter, r *http.Request, err error) {
	f := explain(err)
	// A page that met an outage comes back by itself.
	live := r.Method == http.MethodGet && f.Status == http.StatusServiceUnavailable
	d.render(w, r, page{Template: "failure", Title: f.Title, Status: f.Status, Live: live, Data: struct {
		failure
		Back string
	}{f, cameFrom(r)}})
}
