package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/url"
	"os"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/pgdue/pgdue/internal/localpg"
	"github.com/pgdue/pgdue/internal/migrate"
)

// server is a superuser's way in to a PostgreSQL server.
type server struct{ url url.URL }

var sharedServer = sync.OnceValues(func() (server, error) {
	if given := os.Getenv("TEST_DATABASE_URL"); given != "" {
		return serverAt(given)
	}
	local, err := startLocal(nil)
	if err != nil {
		return server{}, err
	}
	onExit(local.Stop)
	return serverAt(local.URL)
})

// migratedTemplate is the name of the database that [New] clones.
var migratedTemplate = sync.OnceValues(func() (string, error) {
	s, err := sharedServer()
	if err != nil {
		return "", err
	}
	name := freshName()
	if err := s.exec("CREATE DATABASE " + name + " TEMPLATE template0"); err != nil {
		return "", err
	}
	onExit(func() error { return s.exec("DROP DATABASE " + name) })
	cfg, err := pgx.ParseConfig(s.databaseURL(name))
	if err != nil {
		return "", err
	}
	return name, explain(migrate.Up(context.Background(), cfg))
})

func startLocal(extra map[string]string) (*localpg.Server, error) {
	settings := map[string]string{
		"fsync":                     "off",
		"full_page_writes":          "off",
		"max_connections":           "300",
		"max_prepared_transactions": "10",
	}
	maps.Copy(settings, extra)
	return localpg.Start(context.Background(), localpg.Options{Settings: settings})
}

func serverAt(address string) (server, error) {
	parsed, err := url.Parse(address)
	if err != nil || !strings.HasPrefix(parsed.Scheme, "postgres") {
		return server{}, errors.New("TEST_DATABASE_URL must be a URL, such as postgres://postgres:secret@localhost/postgres")
	}
	return server{*parsed}, nil
}

func (s server) databaseURL(name string) string {
	address := s.url
	address.Path = "/" + name
	return address.String()
}

// exec runs each statement in a transaction of its own, as CREATE DATABASE demands.
func (s server) exec(statements ...string) error {
	ctx, cancel := bounded()
	defer cancel()
	conn, err := pgx.Connect(ctx, s.url.String())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func freshName() string { return "pgdue_test_" + strings.ToLower(rand.Text()[:12]) }
