package admin

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	sessionCookie = "pgdue_session"
	sessionLength = 12 * time.Hour
)

// Link returns an address that signs its visitor in to the dashboard at base, for as long as a
// session lasts. It does not hold the token.
func Link(base, token string) string {
	return base + "/login?session=" + session(token, time.Now().Add(sessionLength).Unix())
}

// session is signed and not stored, so any daemon with the token accepts it, and a new token ends it.
func session(token string, endsAt int64) string {
	mac := hmac.New(sha256.New, []byte(token))
	fmt.Fprint(mac, "pgdue session until ", endsAt)
	return fmt.Sprintf("%d.%x", endsAt, mac.Sum(nil)[:16])
}

func (d *dashboard) isSession(given string) bool {
	end, _, _ := strings.Cut(given, ".")
	endsAt, err := strconv.ParseInt(end, 10, 64)
	return err == nil && time.Now().Unix() < endsAt && d.token != "" && hmac.Equal([]byte(given), []byte(session(d.token, endsAt)))
}

// isToken compares digests, so that the time taken does not show the token's length either.
func (d *dashboard) isToken(given string) bool {
	got, want := sha256.Sum256([]byte(strings.TrimSpace(given))), sha256.Sum256([]byte(d.token))
	return d.token != "" && hmac.Equal(got[:], want[:])
}

func (d *dashboard) requireLogin(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cookie, err := r.Cookie(sessionCookie)
		scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if err == nil && d.isSession(cookie.Value) || strings.EqualFold(scheme, "Bearer") && d.isToken(bearer) {
			next.ServeHTTP(w, r)
			return
		}
		back := pageAt(r.URL)
		if r.Method == http.MethodPost {
			back = cameFrom(r)
		}
		d.askForToken(w, r, back, "")
	})
}

func (d *dashboard) askForToken(w http.ResponseWriter, r *http.Request, back, complaint string) {
	w.Header().Set("WWW-Authenticate", `Bearer realm="pgdue"`)
	d.render(w, r, page{Template: "login", Title: "Sign in", Status: http.StatusUnauthorized,
		Data: struct{ Back, Complaint string }{back, complaint}})
}

func (d *dashboard) logIn(w http.ResponseWriter, r *http.Request) {
	if !d.isToken(r.PostForm.Get("token")) {
		d.log.Warn("dashboard: wrong token", "from", r.RemoteAddr)
		d.askForToken(w, r, cameFrom(r), "That is not this daemon's token.")
		return
	}
	setCookie(w, r, sessionCookie, session(d.token, time.Now().Add(sessionLength).Unix()), sessionLength)
	redirect(w, cameFrom(r))
}

func (d *dashboard) followLink(w http.ResponseWriter, r *http.Request) {
	if given := r.Form.Get("session"); d.isSession(given) {
		setCookie(w, r, sessionCookie, given, sessionLength)
	}
	redirect(w, home)
}

func (d *dashboard) logOut(w http.ResponseWriter, r *http.Request) {
	setCookie(w, r, sessionCookie, "", -time.Second)
	redirect(w, home)
}

// setCookie gives no path, so the browser keeps the cookie to the prefix that it sees.
func setCookie(w http.ResponseWriter, r *http.Request, name, value string, life time.Duration) {
	http.SetCookie(w, &http.Cookie{ //nolint:gosec // a Secure cookie would not come back over plain HTTP
		Name:     name,
		Value:    value,
		MaxAge:   int(life.Seconds()),
		HttpOnly: true,
		SameSite: http.SameSiteLaxMode,
		Secure:   r.Header.Get("X-Forwarded-Proto") == "https" || strings.HasPrefix(r.Header.Get("Origin"), "https:"),
	})
}
