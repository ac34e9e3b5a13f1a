package admin

import (
	"bytes"
	"cmp"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"
)

// home is the overview's address, relative to any page.
const home = "./"

// pageRows is the length of a list.
const pageRows = 50

func firstOf[T any](list []T, most int) []T { return list[:min(len(list), most)] }

// page is a template of templates/pages, and what it shows.
type page struct {
	Template string
	Title    string
	Status   int
	// Live pages refresh themselves.
	Live bool
	Data any
}

// view makes the page that a request asks for.
type view func(*http.Request) (page, error)

func parseTemplates(now func() time.Time) map[string]*template.Template {
	shared := template.Must(template.New("").Funcs(formats(now)).ParseFS(files, "templates/*.html"))
	names, _ := fs.Glob(files, "templates/pages/*.html") // the pattern is valid
	templates := map[string]*template.Template{}
	for _, name := range names {
		templates[strings.TrimSuffix(path.Base(name), ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(files, name))
	}
	return templates
}

func (d *dashboard) show(build view) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		serve := func() {
			started := time.Now()
			p, err := build(r)
			// A browser's tools would otherwise show the wait for a refresh's turn as work.
			w.Header().Set("Server-Timing", fmt.Sprintf("db;dur=%d", time.Since(started).Milliseconds()))
			if err != nil {
				d.fail(w, r, err)
			} else {
				d.render(w, r, p)
			}
		}
		if isRefresh(r) {
			d.refreshes.run(r.Context(), serve)
		} else {
			serve()
		}
	}
}

func (d *dashboard) render(w http.ResponseWriter, r *http.Request, p page) {
	var body bytes.Buffer
	err := d.templates[p.Template].ExecuteTemplate(&body, "layout", struct {
		page
		Notice string
		Key    string
	}{p, takeNotice(w, r), r.Form.Get("key")})
	if err != nil {
		d.log.Error("dashboard: a page could not be rendered", "page", p.Template, "error", err)
		http.Error(w, "The page could not be rendered; the daemon's log says why.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(cmp.Or(p.Status, http.StatusOK))
	_, _ = body.WriteTo(w) // it fails only if the visitor has left
}

// redirect leaves the address relative, which [http.Redirect] would not.
func redirect(w http.ResponseWriter, address string) {
	w.Header().Set("Location", address)
	w.WriteHeader(http.StatusSeeOther)
}

// cameFrom returns the page on which a form was sent.
func cameFrom(r *http.Request) string {
	address, err := url.Parse(cmp.Or(r.PostForm.Get("back"), r.Referer()))
	if err != nil {
		return home
	}
	return pageAt(address)
}

// pageAt returns a relative address that is sure to be one of the dashboard's pages.
func pageAt(address *url.URL) string {
	name := path.Base(address.Path)
	if !slices.Contains([]string{"handler", "search", "tasks", "task", "dead", "timers", "schedules", "subscriptions"}, name) {
		return home
	}
	return link(name, address.Query())
}

func link(name string, query url.Values) string {
	return strings.TrimSuffix(name+"?"+query.Encode(), "?")
}
