package config_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/pgdue/pgdue/internal/config"
)

func load(t *testing.T, environ ...string) *config.Config {
	t.Helper()
	cfg, err := config.Load(t.Context(), environ)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestBlankCountsAsUnset(t *testing.T) {
	got := load(t, "PGDUE_LISTEN=", "PGDUE_MIGRATE= ", "PGDUE_WORKERS=", "PGDUE_LOG_LEVEL=", "PGDUE_HANDLERS=")
	if want := (&config.Config{Listen: ":8080", Migrate: true}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	got := load(t,
		"DATABASE_URL=postgresql://shop:p%40ss@db/shop?application_name=a@b\n",
		"PGDUE_LISTEN=9090", "PGDUE_ADMIN_TOKEN=a$b=c\n", "PGDUE_WORKERS= 010 ", "PGDUE_MAX_CONNS=2",
		"PGDUE_HANDLERS=cancel, Remind ,", "PGDUE_MIGRATE=No", "PGDUE_SHUTDOWN_TIMEOUT=1m 30S",
		"PGDUE_LOG_LEVEL=WARNING", "PGDUE_LOG_FORMAT=Text")
	want := &config.Config{
		DatabaseURL: "postgresql://shop:p%40ss@db/shop?application_name=a@b",
		Listen:      ":9090", AdminToken: "a$b=c", Workers: 10, MaxConns: 2,
		Handlers: []string{"cancel", "Remind"}, ShutdownTimeout: 90 * time.Second,
		LogLevel: slog.LevelWarn, LogFormat: "text",
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := load(t, "PGDUE_LISTEN=OFF").Listen; got != config.Off {
		t.Errorf("OFF gave %q", got)
	}
}

func TestWrongValueIsNamedWithAnExample(t *testing.T) {
	for pair, example := range map[string]string{
		"PGDUE_LISTEN=localhost":            "127.0.0.1:8080",
		"PGDUE_LISTEN=:70000":               ":8080",
		"PGDUE_LISTEN=http://localhost:80":  ":8080",
		"PGDUE_WORKERS=0":                   "256",
		"PGDUE_WORKERS=9999999999999999999": "256",
		"PGDUE_MAX_CONNS=1":                 "from 2",
		"PGDUE_HANDLERS=,":                  "cancel_unpaid",
		"PGDUE_MIGRATE=maybe":               "true or false",
		"PGDUE_SHUTDOWN_TIMEOUT=30":         "25s",
		"PGDUE_SHUTDOWN_TIMEOUT=-1s":        "25s",
		"PGDUE_LOG_LEVEL=loud":              "debug",
		"PGDUE_LOG_FORMAT=xml":              "json",
	} {
		name, value, _ := strings.Cut(pair, "=")
		_, err := config.Load(t.Context(), []string{pair})
		if err == nil || !strings.Contains(err.Error(), name+` is "`+value+`"`) || !strings.Contains(err.Error(), example) {
			t.Errorf("%s: %v", pair, err)
		}
	}
}

func TestWrongDatabaseURLKeepsItsPassword(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://shop:x@hunter2@db/shop":              "%40",
		"postgres://shop:1/hunter2@db/shop":              "%2F",
		"postgres://shop:hunter2%zz@db/shop":             "percent-encoded",
		"postgres://shop:hunter2/shop":                   "port",
		"postgres://shop:hunter2@db/shop?sslmode=always": "sslmode",
		"mysql://shop:hunter2@db/shop":                   "postgres://",
		"host=db password=x hunter2":                     "postgres://",
		"host=db password = hunter2 port=none":           "port",
	} {
		_, err := config.Load(t.Context(), []string{"DATABASE_URL=" + url})
		if err == nil || !strings.HasPrefix(err.Error(), "DATABASE_URL") ||
			!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestLogsAreJSONAwayFromATerminal(t *testing.T) {
	for format, want := range map[string]string{"": `"msg":"shown"`, "json": `"msg":"shown"`, "text": "msg=shown"} {
		out, err := os.Create(filepath.Join(t.TempDir(), "log"))
		if err != nil {
			t.Fatal(err)
		}
		logger := load(t, "PGDUE_LOG_FORMAT="+format, "PGDUE_LOG_LEVEL=warn").Logger(out)
		logger.Info("hidden")
		logger.Warn("shown")
		out.Close()
		if got, _ := os.ReadFile(out.Name()); !strings.Contains(string(got), want) || strings.Contains(string(got), "hidden") {
			t.Errorf("format %q logged %s", format, got)
		}
	}
}
