package pgtest

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// Webhook is a delivery as its receiver saw it.
type Webhook struct {
	ID      string          `json:"-"`
	Arrived time.Time       `json:"-"`
	Type    string          `json:"type"`
	Key     string          `json:"key"`
	TaskID  string          `json:"task_id"`
	Attempt int             `json:"attempt"`
	SetFor  time.Time       `json:"timestamp"`
	Data    json.RawMessage `json:"data"`
}

// Receiver is an endpoint that checks signatures with the Standard Webhooks library, and fails the
// test on a bad one.
type Receiver struct {
	URL string
	// Secret is the NAME=value pair that a daemon needs for handlers whose secret is 'SHOP'.
	Secret string

	mu  sync.Mutex
	log []Webhook
}

// Answer responds to a webhook. Writing nothing accepts it.
type Answer func(http.ResponseWriter, *http.Request, Webhook)

// NewReceiver starts a receiver. A nil answer accepts everything.
func NewReceiver(t testing.TB, answer Answer) *Receiver {
	t.Helper()
	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	verifier, err := webhooks.NewWebhook(secret)
	check(t, err)

	receiver := &Receiver{Secret: "PGDUE_SECRET_SHOP=" + secret}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler) // the sender died or froze halfway
		}
		hook := Webhook{ID: r.Header.Get("Webhook-Id"), Arrived: time.Now()}
		if err = verifier.Verify(body, r.Header); err == nil {
			err = json.Unmarshal(body, &hook)
		}
		if err != nil {
			t.Errorf("webhook %s: %v\n%s", hook.ID, err, body)
			return
		}
		receiver.mu.Lock()
		receiver.log = append(receiver.log, hook)
		receiver.mu.Unlock()
		if answer != nil {
			answer(w, r, hook)
		}
	}))
	t.Cleanup(server.Close)
	receiver.URL = server.URL
	return receiver
}

// Log returns every webhook so far, in the order of arrival.
func (r *Receiver) Log() []Webhook {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.log)
}
