//go:build clients

// Package clients_test runs each program with the driver for its language: make test-clients.
package clients_test

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestEachClientPlacesAnOrderWithItsDeadline(t *testing.T) {
	shop, err := os.ReadFile("shop.sql")
	if err != nil {
		t.Fatal(err)
	}
	for language, command := range map[string]string{
		"psql":   `psql "$DATABASE_URL" -v id=42 -f order.sql`,
		"go":     "go run ./go",
		"node":   "NODE_PATH=../../bin/clients/node_modules node order.cjs",
		"python": "/usr/bin/python3 order.py",
		"java":   "java -cp /usr/share/java/postgresql.jar Order.java",
		"ruby":   "/usr/bin/ruby order.rb",
		"php":    "/usr/bin/php order.php",
	} {
		t.Run(language, func(t *testing.T) {
			db := pgtest.New(t)
			db.Exec(string(shop))
			c := db.Config()
			cmd := exec.Command("sh", "-c", command)
			cmd.Env = append(os.Environ(), "DATABASE_URL="+db.URL,
				fmt.Sprintf("JDBC_URL=jdbc:postgresql://%s:%d/%s?%s", c.Host, c.Port, c.Database,
					url.Values{"user": {c.User}, "password": {c.Password}}.Encode()),
				fmt.Sprintf("PDO_DSN=pgsql:host=%s;port=%d;dbname=%s;user=%s;password=%s", c.Host, c.Port, c.Database, c.User, c.Password))
			pgtest.StartCommand(t, cmd).WantExit(0)

			db.Want("cancel_unpaid|42|00:30:00|"+language+"|t", `
				SELECT t.handler, t.key, date_trunc('minute', t.run_at - t.created_at + '30 s'), t.payload->>'via', t.xmin = o.xmin
				FROM due.tasks t JOIN orders o ON o.id::text = t.key`)
		})
	}
}
