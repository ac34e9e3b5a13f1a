// Package config reads the daemon's settings from the environment.
package config

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/sethvargo/go-envconfig"
)

// Off is the value of [Config.Listen] that opens no port.
const Off = "off"

// Config holds the settings. A zero value leaves the choice to the scheduler's default.
type Config struct {
	DatabaseURL     string        `env:"DATABASE_URL"`
	Listen          string        `env:"PGDUE_LISTEN, default=:8080"`
	AdminToken      string        `env:"PGDUE_ADMIN_TOKEN"`
	Workers         int           `env:"PGDUE_WORKERS"`
	MaxConns        int           `env:"PGDUE_MAX_CONNS"`
	Handlers        []string      `env:"PGDUE_HANDLERS"`
	Migrate         bool          `env:"PGDUE_MIGRATE, default=true"`
	ShutdownTimeout time.Duration `env:"PGDUE_SHUTDOWN_TIMEOUT"`
	LogLevel        slog.Level    `env:"PGDUE_LOG_LEVEL, default=info"`
	LogFormat       string        `env:"PGDUE_LOG_FORMAT"`
}

// Load reads environ, which has the form of [os.Environ]. A blank variable counts as unset.
func Load(ctx context.Context, environ []string) (*Config, error) {
	values := map[string]string{}
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		if value = strings.TrimSpace(value); value != "" {
			values[name] = value
		}
	}
	if err := normalize(values); err != nil {
		return nil, err
	}
	var cfg Config
	if err := envconfig.ProcessWith(ctx, &envconfig.Config{Target: &cfg, Lookuper: envconfig.MapLookuper(values)}); err != nil {
		return nil, err
	}
	if _, err := cfg.Database(); err != nil {
		return nil, err
	}
	return &cfg, nil
}

// Logger returns a logger that writes to out.
func (c *Config) Logger(out *os.File) *slog.Logger {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	if c.LogFormat == "text" || c.LogFormat == "" && isTerminal(out) {
		return slog.New(slog.NewTextHandler(out, options))
	}
	return slog.New(slog.NewJSONHandler(out, options))
}

func isTerminal(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
