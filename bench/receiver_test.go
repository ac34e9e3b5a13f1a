package main

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/pgdue/pgdue/bench/job"
)

func TestReceiverFailsATrialForAWrongDelivery(t *testing.T) {
	const first, second = `{"key":"1"}`, `{"key": "2"}`
	for _, c := range []struct{ signed, sent, want string }{
		{second, second, ""},
		{first, second, "bad signature"},
		{first, first, "came twice"},
		{`{"key":"3"}`, `{"key":"3"}`, "unknown key"},
	} {
		_, err := new(lab).try(t.Context(), series{measure: func(t *trial) {
			r := t.receive(2, 0, false)
			t.post(r.url, first, first)
			t.post(r.url, c.signed, c.sent)
			t.expect("keys", len(r.keys()), 2)
		}})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("sent %s signed as %s: got %v, want %q", c.sent, c.signed, err, c.want)
		}
	}
}

func (t *trial) post(url, signed, sent string) {
	signer, err := webhooks.NewWebhook(job.Secret)
	t.check(err)
	now := time.Now()
	signature, err := signer.Sign("id", now, []byte(signed))
	t.check(err)
	request, err := http.NewRequestWithContext(t.ctx, http.MethodPost, url, strings.NewReader(sent))
	t.check(err)
	request.Header.Set(webhooks.HeaderWebhookID, "id")
	request.Header.Set(webhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(webhooks.HeaderWebhookSignature, signature)
	response, err := http.DefaultClient.Do(request)
	t.check(err)
	t.check(response.Body.Close())
}
