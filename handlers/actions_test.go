package handlers_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/pgdue/pgdue/handlers"
	"github.com/pgdue/pgdue/scheduler"
)

const (
	shopKey = "whsec_c2hvcC1zaWduaW5nLWtleS1mb3ItdGVzdHM="
	nextKey = "whsec_bmV4dC1zaWduaW5nLWtleS1mb3ItdGVzdHM="
	trace   = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
)

func newActions(t *testing.T, environ ...string) *handlers.Actions {
	t.Helper()
	actions, err := handlers.New(environ)
	must(t, err)
	return actions
}

func open(t *testing.T, h scheduler.Handler, environ ...string) scheduler.Action {
	t.Helper()
	action, err := newActions(t, environ...).Open(h)
	must(t, err)
	t.Cleanup(action.Close)
	return action
}

func delivery(data string) *scheduler.Delivery {
	return &scheduler.Delivery{
		ID: "msg_1", Handler: "remind", TaskID: 7, Key: new("42"), Attempt: 1,
		Timestamp: time.Date(2030, 1, 2, 4, 4, 5, 0, time.FixedZone("CET", 3600)),
		Data:      json.RawMessage(data),
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%q does not contain %q", text, part)
	}
}

// wantAnswer checks what an error stands for, and a part of its message.
func wantAnswer(t *testing.T, err error, want scheduler.Answer, message string) {
	t.Helper()
	if got, _ := scheduler.AnswerOf(err); got != want {
		t.Fatalf("answer = %s (%v), want %s", got, err, want)
	}
	if err != nil {
		contains(t, err.Error(), message)
	}
}

// wantRefusal checks that err explains itself and quotes no secret: those of the tests hold "MARK".
func wantRefusal(t *testing.T, err error, message string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want %q", message)
	}
	contains(t, err.Error(), message)
	if strings.Contains(err.Error(), "MARK") {
		t.Errorf("the error quotes a secret: %v", err)
	}
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	for _, test := range []struct{ environ, message string }{
		{"PGDUE_SECRET_SHOP=whsec_MARK!", `PGDUE_SECRET_SHOP must be "whsec_" and base64`},
		{"PGDUE_SECRET_SHOP=whsec_", "openssl rand"},
		{"PGDUE_SECRET_SHOP=" + shopKey + " MARK", "PGDUE_SECRET_SHOP"},
		{"PGDUE_SMTP_URL=app:MARK@127.0.0.1", "PGDUE_SMTP_URL must be an smtp:// or smtps:// URL"},
		{"PGDUE_SMTP_URL=smtp://app:MARK/x@127.0.0.1", "for example smtp://"},
		{"PGDUE_SMTP_URL=smtp://app:12/MARK@127.0.0.1", "percent-encoded"},
		{"PGDUE_SMTP_URL=smtp://app:12?MARK@127.0.0.1", "only the parameters"},
		{"PGDUE_SMTP_URL=smtp://app:MARK@127.0.0.1:70000", "port"},
		{"PGDUE_SMTP_URL=smtp://127.0.0.1?tls=maybe", "tls=off"},
		{"PGDUE_SMTP_URL=smtps://127.0.0.1?tls=off", "tls=off"},
		{"PGDUE_SMTP_URL=smtp://127.0.0.1?cacertfile=absent.pem", "cacertfile"},
		{"PGDUE_SMTP_URL=smtp://127.0.0.1?tls=on&tls=off", "once each"},
		{"PGDUE_SMTP_URL=smtp://:MARK@127.0.0.1", "no user"},
		{"PGDUE_SMTP_URL=smtp://127.0.0.1:465", "smtps:// for port 465"},
		{"HTTPS_PROXY=http://app:MARK%zz@127.0.0.1:3128", "HTTPS_PROXY must be a URL"},
		{"http_proxy=app:12/MARK@127.0.0.1:3128", "HTTP_PROXY must be a URL"},
		{"PGDUE_EMAIL_FROM=shop", `PGDUE_EMAIL_FROM: "shop" is not one address such as`},
	} {
		_, err := handlers.New([]string{test.environ})
		wantRefusal(t, err, test.message)
	}
}

func TestHandlersThatCannotRunSayWhy(t *testing.T) {
	actions := newActions(t, "HOME=/MARK", "PGDUE_SECRET_EMPTY=", "PGDUE_SECRET_TOKEN=MARK",
		"PGDUE_SECRET_SLASH=12/MARK", "PGDUE_SECRET_LINES=MARK\nX-Other: 1", "PGDUE_SECRET_FTP=ftp://127.0.0.1/MARK")
	const local = "http://127.0.0.1/"
	withHeader := func(name, value string) scheduler.Handler {
		return scheduler.Handler{URL: local, Secret: "none", Headers: map[string]string{name: value}}
	}
	for message, h := range map[string]scheduler.Handler{
		"PGDUE_SECRET_SHOP is not set":         {URL: local, Secret: "shop"},
		"PGDUE_SECRET_EMPTY is not set":        {URL: local, Secret: "EMPTY"},
		"PGDUE_SECRET_HOME is not set":         {URL: local + "${HOME}", Secret: "none"},
		`PGDUE_SECRET_TOKEN must be "whsec_"`:  {URL: local, Secret: "TOKEN"},
		"needs a secret":                       {URL: local},
		"percent-encode it":                    {URL: "http://app:${SLASH}@127.0.0.1/", Secret: "none"},
		"does not give a URL":                  {URL: "http://127.0.0.1:${TOKEN}/", Secret: "none"},
		"must start with http://":              {URL: "${FTP}"},
		`header "X-Key": PGDUE_SECRET_KEY`:     withHeader("X-Key", "${KEY}"),
		"line break":                           withHeader("X-Key", "${LINES}"),
		"not a valid name":                     withHeader("X Key", "1"),
		"is set by pgdue":                      withHeader("webhook-id", "1"),
		`go_func "absent" is not registered`:   {GoFunc: "absent"},
		"PGDUE_SMTP_URL is not set":            {EmailTo: "a@example.com", EmailText: "x"},
		"email_subject:1: unclosed action":     {EmailTo: "a@example.com", EmailSubject: "{{.key"},
		"email_html: ends in a non-text":       {EmailTo: "a@example.com", EmailHTML: `<a href="{{.key}}`},
		`header "bcc" is set by pgdue`:         {EmailTo: "a@example.com", Headers: map[string]string{"bcc": "b@example.com"}},
		`header "From" must be one address`:    {EmailTo: "a@example.com", Headers: map[string]string{"From": "${TOKEN}"}},
		"does not say where to publish":        {URL: "amqp://app:${TOKEN}@127.0.0.1/"},
		"unknown parameter; it takes exchange": {URL: "amqp://127.0.0.1/?exchange=a&routingkey=b"},
		"percent-encode #":                     {URL: "amqp://127.0.0.1/?routing_key=a#b"},
		"a port up to 65535":                   {URL: "http://127.0.0.1:80800/", Secret: "none"},
		"repeated":                             {URL: "amqp://127.0.0.1/?routing_key=a&routing_key=b"},
		"start it with amqps://":               {URL: "amqp://127.0.0.1/?routing_key=a&cacertfile=ca.pem"},
		"both certfile and keyfile":            {URL: "amqps://127.0.0.1/?routing_key=a&certfile=app.pem"},
		"shorten the one that has 300":         {URL: "amqp://127.0.0.1/" + strings.Repeat("x", 300) + "?exchange=a"},
		`header "Host" must be`:                withHeader("host", "https://shop.test/"),
		"given twice":                          {URL: local, Secret: "none", Headers: map[string]string{"X-Key": "1", "x-key": "2"}},
		"malformed":                            {URL: "amqp://127.0.0.1/?exchange=a&heartbeat=${TOKEN}"},
		"shorten the one that has 256":         {URL: "amqp://127.0.0.1/?exchange=" + strings.Repeat("x", 256)},
	} {
		_, err := actions.Open(h)
		wantRefusal(t, err, message)
	}
}

func TestAProblemDoesNotQuoteTheURL(t *testing.T) {
	for message, url := range map[string]string{
		"does not give a URL": "https://127.0.0.1/hook?token=MARK&text=two words",
		"percent-encode it":   "https://app:${SLASH}@127.0.0.1/MARK",
		"must start with":     "ftp://127.0.0.1/MARK",
		"unknown parameter":   "amqp://127.0.0.1/?exchange=shop&token=MARK",
		"where to publish":    "amqp://MARK@127.0.0.1/",
	} {
		_, err := newActions(t, "PGDUE_SECRET_SLASH=a/b").Open(unsigned(url))
		wantRefusal(t, err, message)
	}
}
