package telemetry

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/pgdue/pgdue/scheduler"
)

const (
	// flushTimeout and the default PGDUE_SHUTDOWN_TIMEOUT fit in Kubernetes's default grace of 30 s.
	flushTimeout   = 3 * time.Second
	maxDetailBytes = 1000
)

// Trace makes a scheduler with this config send a span for each attempt, if the OTEL_* variables
// say where to. Otherwise it leaves the config as it is. Call flush once the scheduler has stopped.
func Trace(ctx context.Context, config *scheduler.Config, version string, log *slog.Logger) (flush func(), err error) {
	exporter, err := newExporter(ctx)
	if exporter == nil || err != nil {
		return func() {}, err
	}
	complain := func(err error) { log.Warn("tracing is in trouble", "error", err) }
	otel.SetErrorHandler(otel.ErrorHandlerFunc(complain))
	service, err := resource.New(ctx, resource.WithTelemetrySDK(), resource.WithHost(),
		resource.WithAttributes(attribute.String("service.name", "pgdue"), attribute.String("service.version", version)),
		resource.WithFromEnv())
	if err != nil {
		complain(err) // the attributes that it could read still apply
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))

	t := tracer{provider.Tracer("github.com/pgdue/pgdue")}
	config.Trace = t.record
	config.Actions = tracedActions{config.Actions, t}
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			complain(err)
		}
	}, nil
}

type tracer struct{ trace.Tracer }

func (t tracer) start(ctx context.Context, task scheduler.Traced) (context.Context, trace.Span) {
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": task.Traceparent})
	return t.Start(ctx, "process "+task.Handler,
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithTimestamp(task.Start),
		trace.WithAttributes(
			attribute.String("messaging.system", "pgdue"),
			attribute.String("messaging.operation.name", "process"),
			attribute.String("messaging.destination.name", task.Handler),
			attribute.String("messaging.message.id", strconv.FormatInt(task.TaskID, 10)),
			attribute.String("pgdue.key", task.Key),
			attribute.Int("pgdue.attempt", task.Attempt)))
}

func (t tracer) record(task scheduler.Traced) {
	_, span := t.start(context.Background(), task)
	describe(span, task.Answer, task.Detail)
	span.End(trace.WithTimestamp(task.End))
}

func describe(span trace.Span, answer scheduler.Answer, detail string) {
	// Protobuf refuses broken UTF-8, and the whole export with it.
	detail = strings.ToValidUTF8(detail[:min(len(detail), maxDetailBytes)], "\uFFFD")
	span.SetAttributes(attribute.String("pgdue.answer", string(answer)), attribute.String("pgdue.detail", detail))
	if answer == scheduler.AnswerFailed || answer == scheduler.AnswerDead || answer == scheduler.AnswerProblem {
		span.SetStatus(codes.Error, detail)
	}
}

type tracedActions struct {
	scheduler.Actions
	tracer tracer
}

func (a tracedActions) Open(h scheduler.Handler) (scheduler.Action, error) {
	action, err := a.Actions.Open(h)
	if err != nil {
		return nil, err
	}
	return tracedAction{action, a.tracer}, nil
}

type tracedAction struct {
	scheduler.Action
	tracer tracer
}

func (a tracedAction) Deliver(ctx context.Context, d *scheduler.Delivery) ([]byte, error) {
	task := scheduler.Traced{Handler: d.Handler, TaskID: d.TaskID, Attempt: d.Attempt, Traceparent: d.Traceparent, Start: time.Now()}
	if d.Key != nil {
		task.Key = *d.Key
	}
	ctx, span := a.tracer.start(ctx, task)
	defer span.End()
	span.SetAttributes(attribute.String("pgdue.delivery_id", d.ID))

	// The receiver's spans go under this one.
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	d.Traceparent = carrier["traceparent"]

	result, err := a.Action.Deliver(ctx, d)
	answer, _ := scheduler.AnswerOf(err)
	if err != nil {
		task.Detail = err.Error()
	}
	describe(span, answer, task.Detail)
	return result, err
}
