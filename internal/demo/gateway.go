package demo

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// gateway plays an SMS gateway: it receives the reminders on loopback, and checks their signatures.
type gateway struct {
	*httptest.Server
	webhook *standardwebhooks.Webhook

	mu       sync.Mutex
	received []reminder
}

type reminder struct {
	Order   int64 `json:"key,string"`
	Attempt int   `json:"attempt"`
	refused bool
}

func startGateway(secret string) (*gateway, error) {
	webhook, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return nil, err
	}
	g := &gateway{webhook: webhook}
	g.Server = httptest.NewServer(g)
	return g, nil
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil || g.webhook.Verify(body, request.Header) != nil {
		http.Error(w, "wrong signature", http.StatusUnauthorized)
		return
	}
	var r reminder
	if err := json.Unmarshal(body, &r); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if r.refused = customerOf(r.Order).flaky && r.Attempt == 1; r.refused {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.received = append(g.received, r)
}

// take returns the attempts received since the last call.
func (g *gateway) take() []reminder {
	g.mu.Lock()
	defer g.mu.Unlock()
	received := g.received
	g.received = nil
	return received
}
