package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

var headerList = regexp.MustCompile(`^(\s*[\w.-]+\s*=([^,%]|%[[:xdigit:]]{2})*(,|$))+$`)

// newExporter returns nil if the OTEL_* variables name no place to send spans to. It reads the
// process's environment, as the SDK does.
func newExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	endpoint := cmp.Or(variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), variable("OTEL_EXPORTER_OTLP_ENDPOINT"))
	switch kind := strings.ToLower(variable("OTEL_TRACES_EXPORTER")); {
	case strings.EqualFold(variable("OTEL_SDK_DISABLED"), "true"), kind == "none", kind == "" && endpoint == "":
		return nil, nil
	case kind != "" && kind != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q; give otlp or none", kind)
	}
	for _, prefix := range []string{"OTEL_EXPORTER_OTLP_", "OTEL_EXPORTER_OTLP_TRACES_"} {
		if err := checkSensitive(prefix); err != nil {
			return nil, err
		}
	}

	name := "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"
	if variable(name) == "" {
		name = "OTEL_EXPORTER_OTLP_PROTOCOL"
	}
	switch strings.ToLower(variable(name)) {
	case "", "http/protobuf", "http/json":
		return otlptracehttp.New(ctx)
	case "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("%s is %q; give http/protobuf, http/json or grpc", name, variable(name))
	}
}

// checkSensitive refuses malformed values that may hold a token. The SDK would log them, and go on without.
func checkSensitive(prefix string) error {
	if endpoint := variable(prefix + "ENDPOINT"); endpoint != "" {
		parsed, err := url.Parse(endpoint)
		if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
			return fmt.Errorf("%sENDPOINT is not an http or https URL; give one like http://collector:4318", prefix)
		}
	}
	if headers := variable(prefix + "HEADERS"); headers != "" && !headerList.MatchString(headers) {
		return fmt.Errorf("%sHEADERS is not valid; give percent-encoded pairs like authorization=Bearer%%20abc,team=shop", prefix)
	}
	return nil
}

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }
