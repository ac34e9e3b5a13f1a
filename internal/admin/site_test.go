package admin

import (
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const token = "correct horse battery staple"

// shopPages are all the pages, as testdata/shop.sql fills them.
var shopPages = []string{
	"", "?range=7d", "handler?name=cancel_unpaid", "handler?name=tell_warehouse", "handler?name=push_message",
	"search?key=42", "task?id=5488", "tasks", "tasks?tab=later", "tasks?tab=running", "tasks?tab=held",
	"dead", "timers", "schedules", "subscriptions",
}

// site is a dashboard with no daemon behind it, and a visitor who keeps cookies.
type site struct {
	*pgtest.DB
	t         *testing.T
	dashboard *dashboard
	url       string
	client    *http.Client
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve connects as the scheduler does, and serves under a prefix as a proxy might.
func serve(t *testing.T, db *pgtest.DB, tracer pgx.QueryTracer) *site {
	t.Helper()
	config, err := pgxpool.ParseConfig(db.URL)
	check(t, err)
	config.ConnConfig.DefaultQueryExecMode, config.ConnConfig.Tracer = pgx.QueryExecModeCacheDescribe, tracer
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	check(t, err)
	t.Cleanup(pool.Close)
	d := newDashboard(newDatabase(pool), token, slog.New(slog.NewTextHandler(t.Output(), nil)))
	d.db.reads.timeout = pgtest.Timeout
	server := httptest.NewServer(http.StripPrefix("/ops", d.routes()))
	t.Cleanup(server.Close)
	s := &site{DB: db, t: t, dashboard: d, url: server.URL + "/ops/", client: newVisitor(t)}
	s.post("login", "token", token)
	return s
}

func newVisitor(t *testing.T) *http.Client {
	jar, err := cookiejar.New(nil)
	check(t, err)
	return &http.Client{Jar: jar}
}

// newSite has the handlers "mail" and "sync".
func newSite(t *testing.T) *site {
	t.Helper()
	db := pgtest.New(t)
	db.Exec(`INSERT INTO due.handlers (name, kind, go_func) VALUES ('mail', 'run', 'mail'), ('sync', 'run', 'sync')`)
	return serve(t, db, nil)
}

func fillShop(t *testing.T, db *pgtest.DB) *pgtest.DB {
	t.Helper()
	script, err := os.ReadFile("testdata/shop.sql")
	check(t, err)
	db.Exec(string(script))
	return db
}

// bury makes dead tasks. Their ids are n, from first to last, which the SQL of detail may use.
func (s *site) bury(handler string, first, last int, detail string) {
	s.t.Helper()
	s.Exec(`INSERT INTO due.history (id, handler, key, outcome, detail, created_at, run_at, finished_at)
		SELECT n, $1, n, 'dead', `+detail+`, now(), now(), now() - interval '1 minute' + n / 7 * interval '1 microsecond'
		FROM generate_series($2::integer, $3) AS n`, handler, first, last)
}

type answer struct {
	t      *testing.T
	url    *url.URL
	status int
	header http.Header
	html   string
}

func (s *site) request(method, address string, fields ...string) *http.Request {
	form := url.Values{}
	for i := 0; i < len(fields); i += 2 {
		form.Set(fields[i], fields[i+1])
	}
	r, err := http.NewRequestWithContext(s.t.Context(), method, s.url+address, strings.NewReader(form.Encode()))
	check(s.t, err)
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}

func (s *site) do(r *http.Request) answer {
	s.t.Helper()
	response, err := s.client.Do(r)
	check(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(s.t, err)
	return answer{s.t, response.Request.URL, response.StatusCode, response.Header, string(body)}
}

func (s *site) get(address string) answer {
	s.t.Helper()
	return s.do(s.request(http.MethodGet, address))
}

func (s *site) post(address string, fields ...string) answer {
	s.t.Helper()
	return s.do(s.request(http.MethodPost, address, fields...))
}

// agree answers yes to a page that asks for confirmation.
func (s *site) agree(question answer) answer {
	s.t.Helper()
	fields := []string{"confirmed", "yes"}
	for _, field := range hiddenField.FindAllStringSubmatch(question.html, -1) {
		fields = append(fields, field[1], html.UnescapeString(field[2]))
	}
	return s.post(strings.TrimPrefix(question.url.String(), s.url), fields...)
}

var (
	hiddenField = regexp.MustCompile(`type="hidden" name="(\w+)" value="([^"]*)"`)
	inlineTag   = regexp.MustCompile(`</?(code|a|b)\b[^>]*>`)
	anyTag      = regexp.MustCompile(`<[^>]*>`)
)

// text is what a visitor reads, on one line.
func (a answer) text() string {
	bare := anyTag.ReplaceAllString(inlineTag.ReplaceAllString(a.html, ""), " ")
	return strings.Join(strings.Fields(html.UnescapeString(bare)), " ")
}

// all returns the first group of each match in the HTML.
func (a answer) all(pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(a.html, -1) {
		found = append(found, html.UnescapeString(match[1]))
	}
	return found
}

// want checks the status, and that the text has the phrases in this order.
func (a answer) want(status int, phrases ...string) answer {
	a.t.Helper()
	rest := a.text()
	if a.status != status {
		a.t.Fatalf("%s answered %d, want %d:\n%.3000s", a.url, a.status, status, rest)
	}
	for _, phrase := range phrases {
		var found bool
		if _, rest, found = strings.Cut(rest, phrase); !found {
			a.t.Fatalf("%s lacks %q in its place:\n%.6000s", a.url, phrase, a.text())
		}
	}
	return a
}

func (a answer) lacks(phrases ...string) {
	a.t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(a.html, phrase) {
			a.t.Fatalf("%s has %q:\n%.3000s", a.url, phrase, a.text())
		}
	}
}
