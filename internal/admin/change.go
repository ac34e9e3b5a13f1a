package admin

import (
	"net/http"
	"net/url"
	"time"
)

const noticeCookie = "pgdue_notice"

// change does what a form asks, and says what it did.
type change func(*http.Request) (notice string, err error)

// question asks whether a change is meant.
type question struct {
	Title       string
	Subject     string
	Consequence string
	Button      string
	Destructive bool
	// Fields are sent again with the answer.
	Fields url.Values
}

// apply makes a change, and returns to the page that asked for it.
func (d *dashboard) apply(do change) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		notice, err := do(r)
		if err != nil {
			d.fail(w, r, err)
			return
		}
		d.log.Info("dashboard: changed", "what", notice, "from", r.RemoteAddr)
		// In a cookie, since a link from elsewhere could put any words in an address.
		setCookie(w, r, noticeCookie, url.QueryEscape(notice), time.Minute)
		redirect(w, cameFrom(r))
	}
}

// confirm is [dashboard.apply] once a question has been answered.
func (d *dashboard) confirm(ask func(*http.Request) (question, error), do change) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.PostForm.Get("confirmed") == "yes" {
			d.apply(do)(w, r)
			return
		}
		q, err := ask(r)
		if err != nil {
			d.fail(w, r, err)
			return
		}
		q.Fields.Set("back", cameFrom(r))
		d.render(w, r, page{Template: "confirm", Title: q.Title, Data: q})
	}
}

// takeNotice returns what the last change said, once.
func takeNotice(w http.ResponseWriter, r *http.Request) string {
	cookie, err := r.Cookie(noticeCookie)
	if err != nil || isRefresh(r) {
		return ""
	}
	setCookie(w, r, noticeCookie, "", -time.Second)
	notice, _ := url.QueryUnescape(cookie.Value) // a broken one says nothing
	return notice
}

// setPaused pauses or resumes a handler or a schedule.
func (d *dashboard) setPaused(kind string, paused bool) change {
	return func(r *http.Request) (string, error) {
		name := r.Form.Get("name")
		changed, err := values[string](r.Context(), d.db.writes, "pause_"+kind, args{"name": name, "paused": paused})
		switch {
		case err != nil:
			return "", err
		case len(changed) == 0:
			return "", notFound("there is no %s %q", kind, name)
		case paused:
			return "Paused " + name + ".", nil
		}
		return "Resumed " + name + ".", nil
	}
}
