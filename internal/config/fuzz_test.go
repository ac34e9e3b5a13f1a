package config_test

import (
	"fmt"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pgdue/pgdue/internal/config"
)

// A value is refused by name, or gives a setting that can be used and that means the same when written out again.
func FuzzLoad(f *testing.F) {
	variables := []struct {
		name  string
		write func(*config.Config) any
	}{
		{"PGDUE_LISTEN", func(c *config.Config) any { return c.Listen }},
		{"PGDUE_WORKERS", func(c *config.Config) any { return c.Workers }},
		{"PGDUE_MAX_CONNS", func(c *config.Config) any { return c.MaxConns }},
		{"PGDUE_HANDLERS", func(c *config.Config) any { return strings.Join(c.Handlers, ",") }},
		{"PGDUE_MIGRATE", func(c *config.Config) any { return c.Migrate }},
		{"PGDUE_SHUTDOWN_TIMEOUT", func(c *config.Config) any { return c.ShutdownTimeout }},
		{"PGDUE_LOG_LEVEL", func(c *config.Config) any { return c.LogLevel }},
		{"PGDUE_LOG_FORMAT", func(c *config.Config) any { return c.LogFormat }},
		{"PGDUE_ADMIN_TOKEN", func(c *config.Config) any { return c.AdminToken }},
	}
	for _, value := range []string{"010", "+8", "[::1]:80", "OFF", " a, b ,", "1m 30S", "Warning", "json", "$HOME", `a\,b`, "-1", "0x10"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if strings.TrimSpace(value) == "" {
			return
		}
		for _, variable := range variables {
			cfg, err := config.Load(t.Context(), []string{variable.name + "=" + value})
			if err != nil {
				if !strings.HasPrefix(err.Error(), variable.name+" is ") {
					t.Fatalf("%s=%q: %v", variable.name, value, err)
				}
				continue
			}
			written := fmt.Sprint(variable.write(cfg))
			if again := load(t, variable.name+"= "+written+"\n"); !reflect.DeepEqual(cfg, again) {
				t.Fatalf("%s=%q gives %+v, and %q gives %+v", variable.name, value, cfg, written, again)
			}
			if n, err := strconv.Atoi(value); err == nil && cfg.Workers+cfg.MaxConns != 0 && cfg.Workers+cfg.MaxConns != n {
				t.Fatalf("%s=%q is read as %s", variable.name, value, written)
			}
			_, _, err = net.SplitHostPort(cfg.Listen)
			if err != nil && cfg.Listen != config.Off || cfg.Workers < 0 || cfg.ShutdownTimeout < 0 || slices.Contains(cfg.Handlers, "") ||
				cfg.AdminToken != "" && cfg.AdminToken != strings.TrimSpace(value) {
				t.Fatalf("%s=%q gives %+v", variable.name, value, cfg)
			}
		}
	})
}
