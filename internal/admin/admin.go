// Package admin is the dashboard: pages rendered on the server, over the SQL that users call.
//
// Every page sits directly under the root and every link is relative, so that a proxy may serve
// the dashboard under any prefix.
package admin

import (
	"embed"
	"html/template"
	"log/slog"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgxpool"
)

//go:embed queries static templates
var files embed.FS

const (
	contentPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
	maxFormBytes = 64 << 10
)

type dashboard struct {
	db        *database
	token     string
	log       *slog.Logger
	templates map[string]*template.Template
	refreshes *pacer
}

// New returns the dashboard, which asks for token. It uses at most two of the pool's connections.
func New(pool *pgxpool.Pool, token string, log *slog.Logger) http.Handler {
	return newDashboard(newDatabase(pool), token, log).routes()
}

func newDashboard(db *database, token string, log *slog.Logger) *dashboard {
	return &dashboard{db: db, token: token, log: log, templates: parseTemplates(db.now), refreshes: newPacer()}
}

func (d *dashboard) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /static/{file}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=300")
		http.ServeFileFS(w, r, files, "static/"+r.PathValue("file"))
	})
	mux.HandleFunc("GET /login", d.followLink)
	mux.HandleFunc("POST /login", d.logIn)
	mux.HandleFunc("POST /logout", d.logOut)

	for pattern, handler := range map[string]http.HandlerFunc{
		"GET /{$}":           d.show(d.overview),
		"GET /handler":       d.show(d.handler),
		"GET /search":        d.show(d.search),
		"GET /tasks":         d.show(d.unfinished),
		"GET /task":          d.show(d.task),
		"GET /dead":          d.show(d.deadLetters),
		"GET /timers":        d.show(sourcePage[timer](d, "timers", "Timers")),
		"GET /schedules":     d.show(sourcePage[schedule](d, "schedules", "Schedules")),
		"GET /subscriptions": d.show(sourcePage[subscription](d, "subscriptions", "Subscriptions")),

		"POST /pause-handler":   d.apply(d.setPaused("handler", true)),
		"POST /resume-handler":  d.apply(d.setPaused("handler", false)),
		"POST /pause-schedule":  d.apply(d.setPaused("schedule", true)),
		"POST /resume-schedule": d.apply(d.setPaused("schedule", false)),
		"POST /move-task":       d.apply(d.moveTask),
		"POST /replay-task":     d.apply(d.changeTask(replayTask)),
		"POST /run-task":        d.confirm(d.askOfTask(runTask), d.changeTask(runTask)),
		"POST /withdraw-task":   d.confirm(d.askOfTask(withdrawTask), d.changeTask(withdrawTask)),
		"POST /delete-task":     d.confirm(d.askOfTask(deleteTask), d.changeTask(deleteTask)),
		"POST /replay-dead":     d.confirm(d.askOfDead(replayDead), d.clearDead(replayDead)),
		"POST /delete-dead":     d.confirm(d.askOfDead(deleteDead), d.clearDead(deleteDead)),
	} {
		mux.Handle(pattern, d.requireLogin(handler))
	}
	return d.guard(http.NewCrossOriginProtection().Handler(mux))
}

// guard sets the headers of every answer, and reads the request's form.
func (d *dashboard) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
		if err := r.ParseForm(); err != nil {
			http.Error(w, "The address or form is malformed, or over 64 KiB.", http.StatusBadRequest)
			return
		}
		for name := range r.Form {
			if value := r.Form.Get(name); !utf8.ValidString(value) || strings.ContainsRune(value, 0) {
				http.Error(w, "A value holds a NUL or broken UTF-8, which no name or key can.", http.StatusBadRequest)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}
