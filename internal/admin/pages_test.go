package admin

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestPagesTellWhatIsThereThroughAPooler(t *testing.T) {
	t.Parallel()
	s := serve(t, fillShop(t, pgtest.New(t)).PgBouncer(), nil)
	s.Exec(`UPDATE due._daemons SET seen_at = now() + '1 hour'`)
	for _, address := range shopPages {
		s.get(address).want(200).lacks("literal-credential", "ZgotmplZ")
	}
	s.get("").want(200, "Waiting 5,491", "Running 4", "Dead 133",
		"push_message run secret \"PUSH\": PGDUE_SECRET_PUSH is not set problem 1,280",
		"tell_warehouse run HTTP 503 Service Unavailable: stock service is down retrying 5 0 4 130",
		"nightly_report", "paused", "Live daemons", "pgdue-7d9f-a 3 days ago")
	s.get("?range=24h").want(200, "dead 133")
	s.get("handler?name=cancel_unpaid").want(200,
		"lock the row of orders whose primary key is the task’s key. If its status is unpaid, set it to cancelled, "+
			"with cancelled_at = now(), and call release_stock in the same transaction. Otherwise skip the task.",
		"Up to 20, each stopped after 2 seconds", "At most 5,000 in 1 hour. On reaching that, it pauses itself.",
		"Preview", "#1 1", "done", "#3 3", "skipped status is 'paid'",
		"30 minutes after status becomes unpaid", "due.cancel_unpaid.done tell_warehouse at once")
	s.Want("0", `SELECT count(*) FROM orders WHERE status = 'cancelled'`)
	s.get("handler?name=tell_warehouse").want(200, "Being retried", "stock service is down 5",
		"a webhook, signed with PGDUE_SECRET_SHOP, to https://warehouse.example/…", "X-Api-Key")
	s.get("search?key=42").want(200, "remind_unpaid done", "by a timer", `"250 OK"`, "cancel_unpaid done", "status was 'unpaid'",
		"tell_warehouse waiting", "by the topic due.cancel_unpaid.done, after task 100002", "Attempt 1", "HTTP 503", "Attempt 2", `{"total": 1999}`)
	s.get("dead").want(200, "133 dead", "stock service is down tell_warehouse 116", "HTTP 410 Gone: order … is unknown tell_warehouse 14")
	s.get("timers").want(200, "15 minutes before starts_at meeting_soon")
	s.get("schedules").want(200, "nightly 30 2 * * * Europe/Berlin")
	s.get("subscriptions?handler=push_message").want(200, "user.signed_up push_message after 1 day").lacks("due.cancel_unpaid")
}

func TestHealthSaysWhyTasksWait(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Exec(`INSERT INTO due.tasks (handler, run_at) SELECT 'mail', now() - interval '3 hours' FROM generate_series(1, 2)`)
	s.get("").want(200, "No daemon is live")
	for _, step := range []struct{ sql, want string }{
		{`SELECT`, "No live daemon runs it"},
		{`INSERT INTO due._daemons (id, host, seen_at) VALUES (1, 'a', now() + '1 hour'); INSERT INTO due._runners VALUES ('mail', 1)`, "faster than they finish"},
		{`UPDATE due.handlers SET concurrency = 1; UPDATE due.tasks SET _daemon = 1 WHERE id = 1`, "concurrency is in use"},
		{`UPDATE due.handlers SET rate_limit = 1`, "has a rate_limit"},
		{`UPDATE due.tasks SET last_error = 'HTTP 502'`, "HTTP 502"},
		{`UPDATE due.handlers SET paused = true`, "wait until it is resumed"},
		{`UPDATE due.handlers SET braked_at = now()`, "paused itself"},
		{`UPDATE due.handlers SET problem = 'the table is gone'`, "the table is gone"},
	} {
		s.Exec(step.sql)
		s.get("").want(200, "Worst lag 3 h", "mail", step.want)
		s.get("handler?name=mail").want(200, step.want, "Lag 3 h")
	}
}

func TestBrokenHandlerStillHasAPage(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Exec(`CREATE TABLE orders (id integer PRIMARY KEY);
		INSERT INTO due.handlers (name, kind, target, go_func) VALUES ('remind', 'remind', 'orders', 'f');
		INSERT INTO due.tasks (handler, key) VALUES ('remind', 1);
		DROP TABLE orders`)
	s.get("handler?name=remind").want(200, "Pause", "There is no preview", "orders")
}

func TestChartsCountWhatFinishedAndWhatComes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.bury("mail", 1, 3, `'no'`)
	s.Exec(`INSERT INTO due.history (id, handler, outcome, created_at, run_at, finished_at)
		SELECT 10 + n, 'sync', CASE WHEN n % 4 = 0 THEN 'skipped' ELSE 'done' END, now(), at - interval '7 seconds', at
		FROM generate_series(1, 40) AS n, LATERAL (SELECT now() - n * interval '1 minute' AS at) AS finished;
		INSERT INTO due.tasks (handler, priority, run_at)
		SELECT 'sync', n % 3, now() + interval '2 hours' FROM generate_series(1, 700) AS n;
		INSERT INTO due.tasks (handler, run_at) VALUES ('mail', now() + '5 hours'), ('mail', now() + '13 hours'), ('mail', 'infinity')`)
	s.get("").want(200, "done 30 skipped 10 withdrawn 0 expired 0 dead 3", "median: 7 s", "tasks 701").lacks("Estimated", "minimum")
	s.get("handler?name=mail").want(200, "done 0 skipped 0 withdrawn 0 expired 0 dead 3", "tasks 1 ")

	s.Exec(`INSERT INTO due.history (id, handler, outcome, created_at, run_at, finished_at)
		SELECT 100 + n, 'sync', 'expired', now(), now(), now() - interval '50 minutes' FROM generate_series(1, 5000) AS n`)
	s.get("").want(200, "expired ≈5,000 ", "Estimated from a sample").lacks("minimum")
	s.dashboard.db.budget = 1000
	s.get("").want(200, "Pale bars show a minimum")
}

func TestErrorsOfOneCauseShareAPattern(t *testing.T) {
	t.Parallel()
	for message, want := range map[string]string{
		"HTTP 503: ORD-7 (req_8f3a) failed":             "HTTP 503: … (…) failed",
		"dial tcp 10.0.0.7:443: i/o timeout":            "dial tcp ….….….…:…: i/o timeout",
		"订单42不存在: a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11": "订单…不存在: …",
		"": "",
	} {
		if got := (mishap{Error: message}).pattern(); got != want {
			t.Errorf("%q has the pattern %q, want %q", message, got, want)
		}
	}
}

func TestTimelineAgreesWithExplain(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.bury("mail", 100, 100, `'gave up'`)
	s.Exec(`INSERT INTO due.tasks (handler, key, run_at, last_error, _daemon, _held, _blocked) VALUES
			('mail', 100, 'infinity', NULL, NULL, NULL, NULL), ('mail', 100, now() + '1 day', 'boom', NULL, NULL, NULL),
			('mail', 100, now() - interval '1 day', NULL, 1, NULL, NULL), ('mail', 100, now(), NULL, NULL, true, NULL),
			('mail', 100, now(), NULL, NULL, NULL, true), ('sync', 100, now(), NULL, NULL, NULL, NULL), ('sync', 100, now(), NULL, NULL, NULL, NULL);
		UPDATE due.handlers SET paused = true WHERE name = 'sync';
		DELETE FROM due.tasks WHERE id = 7;
		SELECT due.replay(id => 7)`)
	var phrases []string
	for line := range strings.Lines(s.Text(`SELECT format('%s %s #%s|%s', handler, state, id, detail) FROM due.explain(100)`)) {
		phrases = append(phrases, strings.Split(strings.TrimSpace(line), "|")...)
	}
	if len(phrases) != 2*9 {
		t.Fatalf("explain gave %q", phrases)
	}
	s.get("search?key=100").want(200, phrases...)
}

func TestSearchForgivesHowAKeyIsTyped(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Exec(`INSERT INTO due.tasks (handler, key) VALUES ('mail', '42'), ('mail', 'ab-c'), ('mail', 'ORD-7'), ('sync', 'ord-7')`)
	for typed, want := range map[string]string{
		"  42  ": "mail due #1", "#42": "mail due #1", "AB-C": "mail due #2", "ORD-7": "mail due #3", "ord-7": "sync due #4",
		"2": "Did you mean task 2?", "Mail": "Did you mean the handler mail?", "%": "No task has this key", "": "Type an order id",
	} {
		s.get("search?key="+url.QueryEscape(typed)).want(200, want)
	}
}

func TestListsPageThroughEveryTaskOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Exec(`INSERT INTO due.tasks (handler, priority, run_at)
		SELECT (ARRAY['mail', 'sync'])[n % 2 + 1], n % 19 - 9,
		       CASE WHEN n % 3 = 0 THEN 'infinity' ELSE now() + (n % 4 - 1.5) * interval '1 hour' END
		FROM generate_series(1, 230) AS n`)
	s.bury("mail", 1001, 1120, `'no'`)
	for first, sql := range map[string]string{
		"tasks":                        `SELECT id FROM due.tasks ORDER BY run_at, id`,
		"tasks?tab=later&handler=sync": `SELECT id FROM due.tasks WHERE run_at > now() AND handler = 'sync' ORDER BY run_at, id`,
		"dead":                         `SELECT id FROM due.history ORDER BY id DESC`,
	} {
		var ids []string
		for next := []string{first}; next != nil; {
			page := s.get(next[0]).want(200)
			ids, next = append(ids, page.all(`>#(\d+)<`)...), page.all(`rel="next" href="([^"]*)"`)
		}
		if want := strings.Fields(s.Text(sql)); !slices.Equal(ids, want) {
			t.Errorf("%s lists\n%v, want\n%v", first, ids, want)
		}
	}
}

func TestUsersTextStaysText(t *testing.T) {
	t.Parallel()
	const text = `../"'><img src=x>&amp;?#%2f{{.}} é`
	s := newSite(t)
	s.Exec(`INSERT INTO due.handlers (name, kind, go_func) VALUES ($1, 'run', $1)`, text)
	s.Exec(`INSERT INTO due.subscriptions (topic, handler) VALUES ($1, $1)`, text)
	s.Exec(`INSERT INTO due.schedules (name, cron, handler, key) VALUES ($1, '@daily', $1, $1)`, text)
	s.Exec(`INSERT INTO due.tasks (handler, key, payload, last_error, _errors)
		VALUES ($1, $1, jsonb_build_array($1::text, 9007199254740993), $1, due._with_error(NULL, 1, $1, now()))`, text)
	s.bury(text, 5, 5, `$1`)

	// Every link must lead somewhere, whatever the name in it.
	for seen, queue := map[string]bool{}, []string{"./", "handler?name=" + url.QueryEscape(text)}; len(queue) > 0; queue = queue[1:] {
		address := queue[0]
		if address[0] == '?' || seen[address] {
			continue
		}
		seen[address] = true
		page := s.get(strings.TrimPrefix(address, home)).want(200)
		page.lacks("<img src=x", "ZgotmplZ")
		queue = append(queue, page.all(`<a [^>]*href="([^"]*)"`)...)
	}
	s.get("search?key="+url.QueryEscape(text)).want(200, "Key "+text, "to be retried after: "+text, "9007199254740993")
	s.post("pause-handler", "name", text).want(200, "Paused "+text+".").lacks("<img src=x")
	group := s.get("dead").all(`name="error" value="([^"]*)"`)[0]
	s.agree(s.post("replay-dead", "handler", text, "error", group)).want(200, "Replayed 1 task.")
}

func TestBadInputGetsAnAnswer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.get("handler?name=+MAIL+").want(200, "run the Go function mail")
	for _, address := range []string{"handler?name=mial", "dead?handler=mail2", "tasks?handler=mai", "timers?handler=maill"} {
		s.get(address).want(404, `did you mean "mail"?`)
	}
	s.get("handler").want(404, "there is no handler")
	s.get("?range=1y").want(400, "give 10m, 1h, 24h or 7d")
	s.get("tasks?tab=soon").want(400, "give waiting, later, running or held")
	s.get("tasks?from_at=soon").want(400, `"soon"`)
	s.get("task?id=99999999999999999999").want(400, "give a whole number")
	s.get("task?id=7").want(404, "there is no task 7")
	s.get("dead?skip=-1").want(400, "give a whole number")
	s.get("search?key=a%00").want(400, "NUL")
	s.get("search?key=%ff").want(400, "UTF-8")
	s.get("search?key="+strings.Repeat("k", 20_000)).want(200, "No task has this key")
	s.post("pause-handler", "name", "nobody").want(404, `there is no handler "nobody"`)
	s.post("move-task", "to", strings.Repeat("9", 100_000)).want(400, "64 KiB")
	s.post("delete-dead", "confirmed", "yes").want(400, "until is")
}

func TestPagesSayWhenTheDatabaseIsDown(t *testing.T) {
	t.Parallel()
	db, server := pgtest.OwnServer(t, nil)
	s, daemon := startDaemon(t, db, "PGDUE_ADMIN_TOKEN="+token, "PGDUE_MAX_CONNS=2", "PGDUE_LOG_LEVEL=debug")
	s.post("login", "token", token+" mistyped").want(401)
	s.post("login", "token", token)
	pgtest.Eventually(t, "the overview", func() bool { return strings.Contains(s.get("").html, "Live daemons") })

	check(t, server.Shutdown(t.Context()))
	for _, address := range shopPages {
		s.get(address).want(503, "The database is not answering").lacks(db.Config().Password)
	}
	s.post("pause-handler", "name", "mail").want(503, "The database is not answering")
	check(t, server.Resume(t.Context()))
	pgtest.Eventually(t, "the overview again", func() bool { return s.get("").status == 200 })
	if strings.Contains(daemon.Log(), token) {
		t.Error("the token is in the log")
	}
}

func TestPagesSayWhenTheSchemaIsMissing(t *testing.T) {
	t.Parallel()
	serve(t, pgtest.Empty(t), nil).get("").want(503, "not migrated yet", "pgdue migrate")
}
