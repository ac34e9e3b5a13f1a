package handlers_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", path))
	must(t, err)
	return string(text)
}

// codeUnder returns the first block in a language after a heading of a Markdown file.
func codeUnder(t *testing.T, path, heading, language string) string {
	t.Helper()
	match := regexp.MustCompile("(?s)# " + heading + "\n.*?```" + language + "\n(.*?)```").FindStringSubmatch(readFile(t, path))
	if match == nil {
		t.Fatalf("%s has no %s under %q", path, language, heading)
	}
	return match[1]
}

func TestRecipesInTheDocs(t *testing.T) {
	t.Parallel()
	db, mail := newShop(t), new(mailServer).start(t)
	hook, hooks := record(t)
	chat, chats := record(t)
	sms, texts := record(t)
	db.Exec(strings.Replace(codeUnder(t, "docs/webhooks.md", "Webhooks", "sql"), "https://shop.example.com", hook, 1))
	db.Exec(codeUnder(t, "docs/webhooks.md", "A chat channel", "sql"))
	db.Exec(codeUnder(t, "docs/webhooks.md", "An SMS gateway", "sql"))
	db.Exec(codeUnder(t, "docs/email.md", "Email", "sql"))
	db.Exec(`INSERT INTO orders (id, status, email) VALUES (43, 'unpaid', 'a "typo"');
		INSERT INTO due.tasks (handler, key) VALUES ('remind_unpaid', 42), ('text_unpaid', 42), ('mail_unpaid', 42), ('mail_unpaid', 43)`)
	runEngine(t, db, newActions(t, append(mail.environ(), "PGDUE_SECRET_SHOP="+shopKey,
		"PGDUE_SECRET_CHAT_URL="+chat+"/services/abc", "PGDUE_SECRET_SMS_URL="+sms+"/messages", "PGDUE_SECRET_SMS_TOKEN=t0k")...), t.Output())
	db.WaitFor("4", `SELECT count(*) FROM due.history WHERE outcome = 'done'`)

	got := <-hooks
	must(t, verify(t, shopKey, got))
	contains(t, got.body, `"key":"42","attempt":1,"data":{"total": 19.90}}`)

	got = <-chats
	equal(t, "chat path", got.URL.Path, "/services/abc")
	db.Want("t", `SELECT $1::jsonb = jsonb_build_object('text', 'The task for 43 is dead: ' || detail) FROM due.history WHERE outcome = 'dead'`, got.body)

	got = <-texts
	equal(t, "SMS token", got.Header.Get("Authorization"), "Bearer t0k")
	equal(t, "SMS form", got.body, "Body=Order+42+is+waiting+for+19.90.&To=%2B15550100")

	letter := <-mail.inbox
	equal(t, "text", letter.bodies["text/plain"], "Hello Ann & Co, 19.90 is still to pay.")
	equal(t, "HTML", letter.bodies["text/html"], "<p>Hello Ann &amp; Co, <b>19.90</b> is still to pay.</p>")
}

func TestEmbeddingFromAnotherModule(t *testing.T) {
	t.Parallel()
	program := readFile(t, "examples/embed/main.go")
	contains(t, program, codeUnder(t, "docs/go.md", "Go functions", "go"))
	checkout, err := filepath.Abs("..")
	must(t, err)
	dir := t.TempDir()
	for name, text := range map[string]string{
		"main.go": program,
		"go.sum":  readFile(t, "go.sum"),
		"go.mod":  fmt.Sprintf("module example.com/shop\n\ngo 1.26.0\n\nreplace github.com/pgdue/pgdue => %q\n", checkout),
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	if output, err := exec.Command("go", "-C", dir, "build", "-mod=mod", "-ldflags=-w").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}

	db := pgtest.Empty(t)
	cmd := exec.Command(filepath.Join(dir, "shop"))
	cmd.Env = []string{"DATABASE_URL=" + db.URL}
	shop := pgtest.StartCommand(t, cmd)
	definition := codeUnder(t, "docs/go.md", "Go functions", "sql")
	db.WaitFor("t", `SELECT to_regclass('due.status') IS NOT NULL`)
	db.Exec(definition)
	db.WaitFor(`done|"hello, world"`, `SELECT outcome, result FROM due.history`)
	shop.Signal(syscall.SIGTERM)
	shop.WantExit(0)
}

func (b *broker) declareShop(t *testing.T, queue, routingKey string) {
	t.Helper()
	b.declare(t, queue, nil)
	channel := b.channel(t)
	must(t, channel.ExchangeDeclare("shop", "topic", true, false, false, false, nil))
	must(t, channel.QueueBind(queue, routingKey, "shop", false, nil))
}

// The docs' handler waits out a missing exchange with its only attempt intact.
func (b *broker) testRecipe(t *testing.T) {
	db := pgtest.New(t)
	db.Exec(strings.Replace(codeUnder(t, "docs/amqp.md", "RabbitMQ", "sql"), "rabbit.example.com", b.address, 1))
	db.Exec(`UPDATE due.handlers SET max_attempts = 1; INSERT INTO due.tasks (handler, key) VALUES ('publish_order', 42)`)
	stop := runEngine(t, db, newActions(t, brokerSecret), t.Output())
	db.WaitFor("t", `SELECT problem LIKE '%no exchange ''shop''%' FROM due.status`)
	// A try between declaring the exchange and binding the queue would be charged.
	stop()
	b.declareShop(t, "placed", "order.placed")
	runEngine(t, db, newActions(t, brokerSecret), t.Output())
	db.WaitFor("done", `SELECT outcome FROM due.history`)
	equal(t, "messages", len(b.take(t, "placed")), 1)
}

func (b *broker) testOutboxThroughARestart(t *testing.T) {
	b.declareShop(t, "outbox", "orders")
	db := pgtest.New(t)
	db.Exec(readFile(t, "examples/outbox/outbox.sql"))
	db.Exec(`UPDATE due.handlers SET backoff_factor = 1`)
	runEngine(t, db, newActions(t, "PGDUE_SECRET_BROKER_URL=amqp://app:"+brokerPassword+"@"+b.address+"/"), t.Output())
	db.Exec(codeUnder(t, "examples/outbox/README.md", "Outbox", "sql"))
	db.WaitFor("done", `SELECT outcome FROM due.history`)

	// The broker dies with a confirmed message on disk, and unconfirmed ones in flight.
	b.freeze()
	db.Exec(`BEGIN; SELECT emit_order_event(42, 'rolled back'); ROLLBACK`)
	db.Exec(`INSERT INTO orders SELECT n, 1 FROM generate_series(101, 200) n;
		SELECT emit_order_event(id, 'placed') FROM orders;
		SELECT emit_order_event(id, 'paid') FROM orders`)
	db.WaitFor("t", `SELECT running > 0 FROM due.status`)
	b.process.Kill()
	db.WaitFor("t", `SELECT bool_or(last_error IS NOT NULL) FROM due.tasks`)
	b.start()
	db.WaitFor("202", `SELECT count(*) FROM due.history WHERE outcome = 'done'`)

	messages := b.take(t, "outbox")
	equal(t, "trace", messages[0].Headers["traceparent"], any(trace))
	seen, events := map[string]bool{}, map[string]string{}
	for _, message := range messages {
		if !seen[message.MessageId] {
			seen[message.MessageId] = true
			var body struct {
				Key  string
				Data struct{ Event string }
			}
			must(t, json.Unmarshal(message.Body, &body))
			events[body.Key] += body.Data.Event + " "
		}
	}
	equal(t, "orders", len(events), 101)
	for order, got := range events {
		equal(t, "events of order "+order, got, "placed paid ")
	}
}
