package handlers_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/pgdue/pgdue/scheduler"
)

type received struct {
	*http.Request
	body string
}

// serve starts an endpoint and returns its URL.
func serve(t *testing.T, handle http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

// record starts an endpoint that accepts everything, and passes on what it got.
func record(t *testing.T) (string, <-chan received) {
	t.Helper()
	requests := make(chan received, 16)
	return serve(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- received{r, string(body)}
	}), requests
}

func unsigned(url string) scheduler.Handler { return scheduler.Handler{URL: url, Secret: "none"} }

func verify(t *testing.T, key string, r received) error {
	t.Helper()
	verifier, err := standardwebhooks.NewWebhook(key)
	must(t, err)
	return verifier.Verify([]byte(r.body), r.Header)
}

func TestWebhookIsSignedWithEveryKey(t *testing.T) {
	url, requests := record(t)
	action := open(t, scheduler.Handler{URL: url, Secret: "SHOP"}, "PGDUE_SECRET_SHOP="+shopKey+"  "+nextKey+"\n")
	for _, data := range []string{`1`, `{"n": 2}`} {
		_, err := action.Deliver(t.Context(), delivery(data))
		must(t, err)
		got := <-requests
		must(t, verify(t, shopKey, got))
		must(t, verify(t, nextKey, got))
		if verify(t, "whsec_b3RoZXI=", got) == nil {
			t.Error("a stranger's key verifies the delivery")
		}
	}
}

func TestWebhookBody(t *testing.T) {
	url, requests := record(t)
	action := open(t, unsigned(url))

	d := delivery(`{"n": 9007199254740993, "total": 1.10}`)
	d.Key, d.Cause, d.Traceparent = new("a\"b\n"), json.RawMessage(`{"topic": "paid"}`), trace
	_, err := action.Deliver(t.Context(), d)
	must(t, err)
	got := <-requests
	equal(t, "body", got.body, `{"type":"remind","timestamp":"2030-01-02T03:04:05Z","task_id":"7","key":"a\"b\n",`+
		`"attempt":1,"data":{"n": 9007199254740993, "total": 1.10},"cause":{"topic": "paid"}}`)
	equal(t, "method", got.Method, http.MethodPost)
	equal(t, "content type", got.Header.Get("Content-Type"), "application/json")
	equal(t, "id", got.Header.Get("Webhook-Id"), "msg_1")
	equal(t, "signature", got.Header.Get("Webhook-Signature"), "")
	equal(t, "traceparent", got.Header.Get("Traceparent"), trace)

	d = delivery("")
	d.Key = nil
	_, err = action.Deliver(t.Context(), d)
	must(t, err)
	got = <-requests
	contains(t, got.body, `"key":null,"attempt":1,"data":null}`)
	equal(t, "traceparent", got.Header.Get("Traceparent"), "")
}

func TestRawBodyFollowsTheContentType(t *testing.T) {
	url, requests := record(t)
	raw := func(contentType string) scheduler.Action {
		return open(t, scheduler.Handler{URL: url, Secret: "SHOP", RawBody: true,
			Headers: map[string]string{"content-type": contentType}}, "PGDUE_SECRET_SHOP="+shopKey)
	}
	const form = "application/x-www-form-urlencoded"
	for _, test := range []struct{ contentType, data, want string }{
		{"application/json", `{"text": "hi"}`, `{"text": "hi"}`},
		{"application/vnd.api+JSON; charset=utf-8", `"hi"`, `"hi"`},
		{"text/plain", `"say \"hi\""`, `say "hi"`},
		{"text/plain", `""`, ``},
		{form, `{"To": "+1 5", "Body": "a&b=ü", "n": 1.10, "no": null, "tag": ["x", 2]}`, "Body=a%26b%3D%C3%BC&To=%2B1+5&n=1.10&tag=x&tag=2"},
	} {
		_, err := raw(test.contentType).Deliver(t.Context(), delivery(test.data))
		must(t, err)
		got := <-requests
		equal(t, "body", got.body, test.want)
		equal(t, "content type", got.Header.Get("Content-Type"), test.contentType)
		must(t, verify(t, shopKey, got))
	}
	_, err := raw(form).Deliver(t.Context(), delivery(`[1]`))
	wantAnswer(t, err, scheduler.AnswerDead, "must be a JSON object")
}

func TestSecretsFillTheURLAndHeadersButNotTheData(t *testing.T) {
	url, requests := record(t)
	action := open(t, scheduler.Handler{
		URL:     strings.Replace(url, "http://", " HTTP://app:${PASSWORD}@", 1) + "/bot${token}/send?key=${TOKEN}",
		Secret:  "None",
		Headers: map[string]string{"x-api-key": "$5 ${TOKEN} ${NESTED}", "Host": "shop.test"},
	}, "PGDUE_SECRET_TOKEN=t0k", "PGDUE_SECRET_PASSWORD=p%2Fw", "PGDUE_SECRET_NESTED=${TOKEN}")
	_, err := action.Deliver(t.Context(), delivery(`"${TOKEN}"`))
	must(t, err)
	got := <-requests
	user, password, _ := got.BasicAuth()
	equal(t, "login", user+":"+password, "app:p/w")
	equal(t, "path", got.RequestURI, "/bott0k/send?key=t0k")
	equal(t, "header", got.Header.Get("X-Api-Key"), "$5 t0k ${TOKEN}")
	equal(t, "host", got.Host, "shop.test")
	contains(t, got.body, `"data":"${TOKEN}"`)
}

func TestWebhookAnswers(t *testing.T) {
	const date, inAnHour = "Wed, 02 Jan 2002 10:00:00 GMT", "Wed, 02 Jan 2002 11:00:00 GMT"
	for _, test := range []struct {
		status              int
		outcome, retryAfter string
		want                scheduler.Answer
		delay               time.Duration
		message             string
	}{
		{status: 200, want: scheduler.AnswerDone},
		{status: 202, outcome: "done", retryAfter: "5", want: scheduler.AnswerDone},
		{status: 200, outcome: "Skipped", want: scheduler.AnswerSkipped, message: "HTTP 200 OK: the reason"},
		{status: 500, outcome: "skipped", want: scheduler.AnswerFailed},
		{status: 200, outcome: "skip", want: scheduler.AnswerFailed, message: `Pgdue-Outcome "skip"`},
		{status: 410, want: scheduler.AnswerDead, message: "HTTP 410 Gone: the reason"},
		{status: 200, outcome: "dead", want: scheduler.AnswerDead},
		{status: 422, outcome: "DEAD", want: scheduler.AnswerDead},
		{status: 200, outcome: "later", want: scheduler.AnswerLater},
		{status: 503, outcome: "later", retryAfter: "90", want: scheduler.AnswerLater, delay: 90 * time.Second},
		{status: 404, want: scheduler.AnswerFailed, message: "HTTP 404 Not Found: the reason"},
		{status: 307, want: scheduler.AnswerFailed, message: "redirects are not followed"},
		{status: 429, retryAfter: "7", want: scheduler.AnswerFailed, delay: 7 * time.Second},
		{status: 429, retryAfter: inAnHour, want: scheduler.AnswerFailed, delay: time.Hour},
		{status: 429, retryAfter: "Tue, 01 Jan 2002 10:00:00 GMT", want: scheduler.AnswerFailed},
		{status: 429, retryAfter: "99999999999999999999999", want: scheduler.AnswerFailed, delay: 365 * 24 * time.Hour},
		{status: 429, retryAfter: "-3", want: scheduler.AnswerFailed},
		{status: 429, retryAfter: "NaN", want: scheduler.AnswerFailed},
	} {
		t.Run(fmt.Sprint(test.status, " ", test.outcome, " ", test.retryAfter), func(t *testing.T) {
			var calls atomic.Int32
			url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
				calls.Add(1)
				w.Header().Set("Date", date)
				w.Header().Set("Location", "/elsewhere")
				w.Header().Set("Pgdue-Outcome", test.outcome)
				w.Header().Set("Retry-After", test.retryAfter)
				w.WriteHeader(test.status)
				_, _ = io.WriteString(w, "the\nreason")
			})
			result, err := open(t, unsigned(url)).Deliver(t.Context(), delivery(`{}`))
			wantAnswer(t, err, test.want, test.message)
			_, delay := scheduler.AnswerOf(err)
			equal(t, "delay", delay, test.delay)
			equal(t, "result", string(result), "the\nreason")
			equal(t, "requests", calls.Load(), 1)
		})
	}
}

func TestEndlessResponseIsCutShort(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, strings.Repeat("x", 1024))
		}
	})
	result, err := open(t, unsigned(url)).Deliver(t.Context(), delivery(`{}`))
	must(t, err)
	equal(t, "bytes read", len(result), 64<<10)
}

func TestEndingTheContextStopsTheRequest(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	hungUp := make(chan struct{})
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		cancel()
		<-r.Context().Done()
		close(hungUp)
	})
	if _, err := open(t, unsigned(url)).Deliver(ctx, delivery(`{}`)); !errors.Is(err, context.Canceled) {
		t.Errorf("error = %v, want a cancellation", err)
	}
	<-hungUp
}

func TestConnectionsAreKeptForEveryDeliveryInFlight(t *testing.T) {
	const inFlight = 300
	var arrived sync.WaitGroup
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		arrived.Done()
		arrived.Wait()
		_, _ = io.WriteString(w, strings.Repeat("x", 10_000))
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)

	action := open(t, unsigned(server.URL))
	for range 3 {
		arrived.Add(inFlight)
		deliverAtOnce(t, action, inFlight, `{}`)
	}
	// Under load the transport may give up on a few, so the bound is well short of a second round.
	if n := connections.Load(); n >= inFlight*3/2 {
		t.Errorf("%d connections for three rounds of %d deliveries", n, inFlight)
	}
}

func deliverAtOnce(t *testing.T, action scheduler.Action, n int, data string) {
	t.Helper()
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			d := delivery(data)
			d.ID = fmt.Sprint("msg_", i)
			if _, err := action.Deliver(t.Context(), d); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

func TestUntrustedCertificateFails(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	_, err := open(t, unsigned(server.URL)).Deliver(t.Context(), delivery(`{}`))
	wantAnswer(t, err, scheduler.AnswerFailed, "certificate")
}

func TestWebhookGoesThroughTheProxy(t *testing.T) {
	proxy, requests := record(t)
	for _, variable := range []string{"HTTP_PROXY=", "http_proxy="} {
		_, err := open(t, unsigned("http://gateway.invalid/send"), variable+proxy).Deliver(t.Context(), delivery(`{}`))
		must(t, err)
		equal(t, "request", (<-requests).RequestURI, "http://gateway.invalid/send")
	}
}
