package main

import (
	"net/http/httptest"
	"os"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/pgdue/pgdue/handlers"
	"github.com/pgdue/pgdue/internal/pgtest"
	"github.com/pgdue/pgdue/scheduler"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestReceiverActsOnceOnSignedDeliveries(t *testing.T) {
	const key = "whsec_c2hvcA=="
	db := pgtest.New(t)
	db.Exec(string(must(os.ReadFile("../shop.sql"))))
	server := httptest.NewServer(receive(must(standardwebhooks.NewWebhook(key)), db.Pool))
	defer server.Close()
	actions := must(handlers.New([]string{"PGDUE_SECRET_SHOP=" + key, "PGDUE_SECRET_OTHER=whsec_b3RoZXI="}))

	for _, step := range []struct {
		what, secret, id, key string
		accepted              bool
	}{
		{"another key's signature", "OTHER", "a", "1", false},
		{"no signature", "none", "a", "2", false},
		{"work that fails", "SHOP", "a", "not a number", false},
		{"its retry", "SHOP", "a", "42", true},
		{"a repeat", "SHOP", "a", "42", true},
		{"the next delivery", "SHOP", "b", "43", true},
	} {
		action := must(actions.Open(scheduler.Handler{URL: server.URL, Secret: step.secret}))
		_, err := action.Deliver(t.Context(), &scheduler.Delivery{ID: step.id, Handler: "remind", Key: &step.key})
		action.Close()
		if (err == nil) != step.accepted {
			t.Errorf("%s: error = %v, want accepted = %t", step.what, err, step.accepted)
		}
	}
	db.Want("42|remind\n43|remind", `SELECT order_id, kind FROM notices ORDER BY 1`)
}
