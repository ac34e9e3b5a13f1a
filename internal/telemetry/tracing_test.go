package telemetry_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/pgdue/pgdue/internal/pgtest"
)

const (
	traceID  = "4bf92f3577b34da6a3ce929d0e0e4736"
	parentID = "00f067aa0ba902b7"
	checkout = "00-" + traceID + "-" + parentID + "-01"
)

// receiver is an OTLP collector, and an endpoint for webhooks that fails the first.
type receiver struct {
	collector.UnimplementedTraceServiceServer
	url string

	mu        sync.Mutex
	spans     []*tracepb.Span
	resource  string
	delivered []string
}

func newReceiver(t *testing.T) *receiver {
	r := &receiver{}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/traces", func(_ http.ResponseWriter, request *http.Request) {
		var export collector.ExportTraceServiceRequest
		body, _ := io.ReadAll(request.Body)
		if err := proto.Unmarshal(body, &export); err != nil {
			t.Error(err)
		}
		_, _ = r.Export(request.Context(), &export)
	})
	mux.HandleFunc("POST /hook", func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.delivered = append(r.delivered, request.Header.Get("Traceparent")); len(r.delivered) == 1 {
			http.Error(w, "broken \xff", http.StatusBadGateway)
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func (r *receiver) Export(_ context.Context, export *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, resource := range export.GetResourceSpans() {
		r.resource = resource.GetResource().String()
		for _, scope := range resource.GetScopeSpans() {
			r.spans = append(r.spans, scope.GetSpans()...)
		}
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

// want compares how many spans of each description have come.
func (r *receiver) want(t *testing.T, want map[string]int) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	got := map[string]int{}
	for _, span := range r.spans {
		description := span.GetName()
		for _, attribute := range span.GetAttributes() {
			if attribute.GetKey() == "pgdue.answer" {
				description += ": " + attribute.GetValue().GetStringValue()
			}
		}
		if span.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR {
			description += ", an error"
		}
		if hex.EncodeToString(span.GetTraceId()) == traceID && hex.EncodeToString(span.GetParentSpanId()) == parentID {
			description += ", under checkout"
		}
		got[description]++
	}
	if !maps.Equal(got, want) {
		t.Errorf("spans:\n got %v\nwant %v", got, want)
	}
}

// drain returns once the spans are sent, since the command flushes them as it ends.
func drain(t *testing.T, db *pgtest.DB, env ...string) {
	t.Helper()
	pgtest.Start(t, append(env, "DATABASE_URL="+db.URL), "drain").WantExit(0)
}

func TestTraceReachesTaskFollowUpAndDelivery(t *testing.T) {
	t.Parallel()
	r, db := newReceiver(t), pgtest.New(t)
	openShop(db)
	db.Exec(`INSERT INTO due.handlers (name, kind, url, secret, backoff) VALUES ('tell', 'run', $1, 'none', '0')`, r.url+"/hook")
	db.Exec(`INSERT INTO due.subscriptions VALUES ('due.cancel.done', 'tell')`)
	db.Exec(`INSERT INTO due.tasks (handler, key, traceparent) VALUES ('cancel', 1, $1)`, checkout)
	drain(t, db, "OTEL_EXPORTER_OTLP_ENDPOINT="+r.url, "OTEL_SERVICE_NAME=shop-timers")

	r.want(t, map[string]int{
		"process cancel: done, under checkout":           1,
		"process tell: failed, an error, under checkout": 1,
		"process tell: done, under checkout":             1,
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	var carried []string
	for _, span := range r.spans {
		if span.GetName() == "process tell" {
			carried = append(carried, fmt.Sprintf("00-%s-%x-01", traceID, span.GetSpanId()))
		}
	}
	if fmt.Sprint(r.delivered) != fmt.Sprint(carried) {
		t.Errorf("deliveries carried %v, want their own spans, %v", r.delivered, carried)
	}
	if !strings.Contains(r.resource, "shop-timers") {
		t.Errorf("OTEL_SERVICE_NAME is not in %s", r.resource)
	}
}

func TestEveryTaskInsideTheDatabaseHasASpan(t *testing.T) {
	t.Parallel()
	r, db := newReceiver(t), pgtest.New(t)
	openShop(db)
	db.Exec(`
		UPDATE due.handlers SET record_done = false;
		CREATE FUNCTION fail() RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE 'out of stock'; END $$;
		INSERT INTO due.handlers (name, kind, call, backoff) VALUES ('fail', 'run', 'fail', '1 hour')`)
	db.Exec(`INSERT INTO due.handlers (name, kind, target, when_status, url, secret)
		VALUES ('remind', 'remind', 'orders', '{unpaid}', $1, 'none')`, r.url+"/hook")
	db.Exec(`INSERT INTO due.tasks (handler, key, traceparent)
		SELECT 'cancel', id, $1 FROM orders UNION ALL VALUES ('remind', 4, $1), ('fail', 1, $1), ('fail', 2, NULL),
		('fail', 3, replace($1, '-01', '-00'))`, checkout)
	drain(t, db, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="+r.url+"/v1/traces")

	// The task whose parent was not sampled has none.
	r.want(t, map[string]int{
		"process cancel: done, under checkout":           750,
		"process cancel: skipped, under checkout":        250,
		"process remind: skipped, under checkout":        1,
		"process fail: failed, an error, under checkout": 1,
		"process fail: failed, an error":                 1,
	})
}

func TestSpansOverGRPC(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r, server := &receiver{}, grpc.NewServer()
	collector.RegisterTraceServiceServer(server, r)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	db := pgtest.New(t)
	openShop(db)
	db.Exec(`INSERT INTO due.tasks (handler, key) VALUES ('cancel', 1)`)
	drain(t, db, "OTEL_EXPORTER_OTLP_ENDPOINT=http://"+listener.Addr().String(), "OTEL_EXPORTER_OTLP_PROTOCOL=gRPC")
	r.want(t, map[string]int{"process cancel: done": 1})
}

func TestWithTracingOffTheTraceparentPassesThrough(t *testing.T) {
	t.Parallel()
	r, db := newReceiver(t), pgtest.New(t)
	db.Exec(`INSERT INTO due.handlers (name, kind, url, secret, max_attempts) VALUES ('tell', 'run', $1, 'none', 1)`, r.url+"/hook")
	endpoint := "OTEL_EXPORTER_OTLP_ENDPOINT=" + r.url
	settings := [][]string{nil, {endpoint, "OTEL_SDK_DISABLED=TRUE"}, {endpoint, "OTEL_TRACES_EXPORTER=none"}}
	for _, env := range settings {
		db.Exec(`INSERT INTO due.tasks (handler, traceparent) VALUES ('tell', $1)`, checkout)
		drain(t, db, env...)
	}
	r.want(t, nil)
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := strings.Join(r.delivered, ""); got != strings.Repeat(checkout, len(settings)) {
		t.Errorf("deliveries carried %v", r.delivered)
	}
}

func TestCollectorThatIsDownStopsNoTask(t *testing.T) {
	t.Parallel()
	down := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer down.Close()
	db := pgtest.New(t)
	openShop(db)
	db.Exec(`INSERT INTO due.tasks (handler, key) SELECT 'cancel', id FROM orders`)
	drain(t, db, "OTEL_EXPORTER_OTLP_ENDPOINT="+down.URL)
	db.Want("1000", `SELECT count(*) FROM due.history`)
}

func TestBadSettingStopsTheStart(t *testing.T) {
	t.Parallel()
	r, db := newReceiver(t), pgtest.New(t)
	for _, setting := range []string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=127.0.0.1:4318/hunter2",
		"OTEL_EXPORTER_OTLP_HEADERS=Authorization: Bearer hunter2==",
		"OTEL_EXPORTER_OTLP_TRACES_HEADERS=token=hunter2%",
		"OTEL_EXPORTER_OTLP_PROTOCOL=udp",
		"OTEL_TRACES_EXPORTER=zipkin",
	} {
		p := pgtest.Start(t, []string{"DATABASE_URL=" + db.URL, "OTEL_EXPORTER_OTLP_ENDPOINT=" + r.url, setting}, "drain")
		p.WantExit(1)
		if name, _, _ := strings.Cut(setting, "="); !strings.Contains(p.Log(), name) || strings.Contains(p.Log(), "hunter2") {
			t.Errorf("%s: want its name and no token in: %s", setting, p.Log())
		}
	}
}
