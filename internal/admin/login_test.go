package admin

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pgdue/pgdue/internal/pgtest"
)

var forms = []string{
	"pause-handler", "resume-handler", "pause-schedule", "resume-schedule", "move-task", "replay-task",
	"run-task", "withdraw-task", "delete-task", "replay-dead", "delete-dead",
}

func TestEverythingAsksForTheToken(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.post("logout").want(401, "Admin token")
	for _, address := range shopPages {
		s.get(address).want(401, "Admin token").lacks("mail")
	}
	for _, form := range forms {
		s.post(form, "name", "mail", "confirmed", "yes").want(401, "Admin token")
	}
	s.Want("f", `SELECT bool_or(paused) FROM due.handlers`)

	for _, wrong := range []string{"", token[1:], token + "x", strings.ToUpper(token)} {
		s.post("login", "token", wrong).want(401, "not this daemon's token")
	}
	s.post("login", "token", " "+token+"\n", "back", "handler?name=sync").want(200, "run the Go function sync").lacks(token)
}

func TestBearerToken(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.client = newVisitor(t)
	for header, status := range map[string]int{"Bearer " + token: 200, "bearer " + token: 200, "Bearer wrong": 401, "Bearer": 401} {
		r := s.request(http.MethodGet, "")
		r.Header.Set("Authorization", header)
		s.do(r).want(status)
	}
}

func TestSessionEndsWithItsTimeOrItsToken(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	soon := time.Now().Add(time.Hour).Unix()
	for given, status := range map[string]int{
		session(token, soon):                200,
		session(token, time.Now().Unix()-1): 401,
		session("an older token", soon):     401,
		"9" + session(token, soon):          401,
		"":                                  401,
	} {
		s.client = newVisitor(t)
		s.get("login?session=" + given).want(status)
		r := s.request(http.MethodGet, "")
		r.Header.Set("Cookie", sessionCookie+"="+given)
		s.do(r).want(status)
	}
}

func TestCrossSiteWritesAreRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for header, value := range map[string]string{"Sec-Fetch-Site": "same-site", "Origin": "https://other.example"} {
		for _, form := range append([]string{"login", "logout"}, forms...) {
			r := s.request(http.MethodPost, form, "name", "mail")
			r.Header.Set(header, value)
			s.do(r).want(403)
		}
	}
	s.get("pause-handler?name=mail").want(405)
	s.Want("f", `SELECT bool_or(paused) FROM due.handlers`)
	if policy := s.get("").header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") {
		t.Errorf("the policy is %q", policy)
	}
}

func TestFormsReturnOnlyToTheDashboard(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	for back, want := range map[string]string{
		"dead?handler=mail": "dead?handler=mail", "https://other.example/": "./", "//other.example/dead": "dead", "javascript:f()": "./", "%": "./",
	} {
		if got := s.post("login", "token", token, "back", back).want(303).header.Get("Location"); got != want {
			t.Errorf("from %q the visitor is sent to %q, want %q", back, got, want)
		}
	}
}

// startDaemon runs the real program, and returns a visitor to its port.
func startDaemon(t *testing.T, db *pgtest.DB, env ...string) (*site, *pgtest.Process) {
	t.Helper()
	daemon := db.Daemon(append(env, "PGDUE_LISTEN=127.0.0.1:0", "PGDUE_LOG_FORMAT=text")...)
	daemon.WaitForLog("address=127.0.0.1:")
	address := regexp.MustCompile(`address=(\S+)`).FindStringSubmatch(daemon.Log())[1]
	return &site{DB: db, t: t, url: "http://" + address + "/", client: newVisitor(t)}, daemon
}

func TestNoTokenNoDashboard(t *testing.T) {
	t.Parallel()
	s, _ := startDaemon(t, pgtest.New(t), "PGDUE_ADMIN_TOKEN= ")
	s.get("healthz").want(200)
	for _, address := range []string{"", "login", "dead", "static/style.css"} {
		s.get(address).want(404)
	}
}

func TestDemoPrintsALinkThatWorks(t *testing.T) {
	t.Parallel()
	demo := pgtest.Start(t, []string{"TMPDIR=" + pgtest.OpenTempDir(t)}, "demo")
	demo.WaitForLog("webhook received")
	link := regexp.MustCompile(`http://127\.0\.0\.1:\d+/login\S+`).FindString(demo.Stdout())
	s := &site{t: t, url: link, client: newVisitor(t)}
	s.get("").want(200, "Handlers", "cancel_unpaid", "Live daemons")
}
