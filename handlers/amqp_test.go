package handlers_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgdue/pgdue/handlers"
	"github.com/pgdue/pgdue/internal/pgtest"
	"github.com/pgdue/pgdue/scheduler"
)

// TestRabbitMQ runs its stories in turn on one broker, which takes seconds to start.
func TestRabbitMQ(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	t.Run("message", b.testMessage)
	t.Run("refusals", b.testRefusals)
	t.Run("unroutable among routable", b.testUnroutableAmongRoutable)
	t.Run("oversized among others", b.testOversizedAmongOthers)
	t.Run("return dropped by the library", b.testDroppedReturn)
	t.Run("frozen", b.testFrozen)
	t.Run("blocked", b.testBlocked)
	t.Run("under the engine", b.testUnderTheEngine)
	t.Run("secrets", b.testNoSecretIsStoredOrLogged)
	t.Run("recipe", b.testRecipe)
	t.Run("outbox", b.testOutboxThroughARestart)
}

func (b *broker) openQueue(t *testing.T, queue string) scheduler.Action {
	t.Helper()
	b.declare(t, queue, nil)
	return open(t, scheduler.Handler{URL: b.url("routing_key=" + queue)}, brokerSecret)
}

func (b *broker) testMessage(t *testing.T) {
	b.declare(t, "message", nil)
	must(t, b.channel(t).QueueBind("message", "order.*", "amq.topic", false, nil))
	h := scheduler.Handler{
		URL:     "amqps://app:${RABBIT}@" + b.tlsAddress + "?exchange=amq.topic&routing_key=order.paid&cacertfile=" + b.caFile,
		Headers: map[string]string{"tenant": "${TENANT}"},
	}
	d := delivery(`{"n": 9007199254740993}`)
	d.Traceparent = trace
	for _, h.RawBody = range []bool{false, true} {
		_, err := open(t, h, brokerSecret, "PGDUE_SECRET_TENANT=north").Deliver(t.Context(), d)
		must(t, err)
	}
	messages := b.take(t, "message")
	got := messages[0]
	equal(t, "properties", fmt.Sprint([]any{got.MessageId, got.Type, got.ContentType, got.DeliveryMode, got.RoutingKey}),
		"[msg_1 remind application/json 2 order.paid]")
	equal(t, "headers", fmt.Sprint(got.Headers), "map[tenant:north traceparent:"+trace+"]")
	contains(t, string(got.Body), `"key":"42","attempt":1,"data":{"n": 9007199254740993}}`)
	equal(t, "raw body", string(messages[1].Body), `{"n": 9007199254740993}`)
}

func (b *broker) testRefusals(t *testing.T) {
	b.declare(t, "full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	for _, test := range []struct {
		url     string
		want    scheduler.Answer
		message string
	}{
		{b.url("routing_key=absent"), scheduler.AnswerFailed, `routing key "absent": unroutable`},
		{b.url("routing_key=full"), scheduler.AnswerFailed, "refused the message"},
		{b.url("exchange=absent"), scheduler.AnswerProblem, "no exchange 'absent'"},
		{"amqp://app:${RABBIT}x@" + b.address + "?routing_key=full", scheduler.AnswerProblem, "403"},
		{"amqp://app:${RABBIT}@" + b.address + "/absent?routing_key=full", scheduler.AnswerProblem, "vhost"},
		{"amqps://app:${RABBIT}@" + b.tlsAddress + "?routing_key=full", scheduler.AnswerProblem, "certificate"},
		{"amqps://app:${RABBIT}@" + b.tlsAddress + "?routing_key=full&cacertfile=absent.pem", scheduler.AnswerProblem, "absent.pem"},
	} {
		action := open(t, scheduler.Handler{URL: test.url}, brokerSecret)
		ctx, cancel := context.WithTimeout(t.Context(), pgtest.Timeout)
		defer cancel()
		errs := make(chan error, 50)
		for i := range cap(errs) {
			go func() {
				d := delivery(`{}`)
				d.ID = fmt.Sprint("msg_", i)
				_, err := action.Deliver(ctx, d)
				errs <- err
			}()
		}
		for range cap(errs) {
			err := <-errs
			wantAnswer(t, err, test.want, test.message)
			wantRefusal(t, err, test.message)
		}
	}

	// RabbitMQ routes by this header, and takes only a list.
	h := scheduler.Handler{URL: b.url("routing_key=full"), Headers: map[string]string{"CC": "other"}}
	_, err := open(t, h, brokerSecret).Deliver(t.Context(), delivery(`{}`))
	wantAnswer(t, err, scheduler.AnswerProblem, "unacceptable_type_in_header")
}

// While a binding comes and goes, the deliveries that succeed must be exactly those in the queue.
func (b *broker) testUnroutableAmongRoutable(t *testing.T) {
	b.declare(t, "mixed", nil)
	action := open(t, scheduler.Handler{URL: b.url("exchange=amq.direct&routing_key=mixed")}, brokerSecret)
	channel := b.channel(t)
	var done sync.Map
	var wg sync.WaitGroup
	for round := range 10 {
		must(t, channel.QueueBind("mixed", "mixed", "amq.direct", false, nil))
		publish := func(i int) {
			d := delivery(`{}`)
			d.ID = fmt.Sprint(round, "_", i)
			if _, err := action.Deliver(t.Context(), d); err == nil {
				done.Store(d.ID, nil)
			} else {
				contains(t, err.Error(), "unroutable")
			}
		}
		publish(0)
		for i := range 200 {
			wg.Go(func() { publish(1 + i) })
			if i == 100 {
				must(t, channel.QueueUnbind("mixed", "mixed", "amq.direct", nil))
			}
		}
		wg.Wait()
	}
	for _, message := range b.take(t, "mixed") {
		if _, found := done.LoadAndDelete(message.MessageId); !found {
			t.Errorf("%s is in the queue, but failed", message.MessageId)
		}
	}
	for id := range done.Range {
		t.Errorf("%s is done, but not in the queue", id)
	}
}

func (b *broker) testOversizedAmongOthers(t *testing.T) {
	b.declare(t, "oversized", nil)
	db := pgtest.New(t)
	db.Exec(`INSERT INTO due.handlers (name, kind, url, max_attempts, data)
		VALUES ('publish', 'run', $1, 1, $$to_jsonb(repeat('x', (task.payload->>'size')::int))$$)`, b.url("routing_key=oversized"))
	db.Exec(`INSERT INTO due.tasks (handler, key, payload)
		SELECT 'publish', n, jsonb_build_object('size', CASE n WHEN 10 THEN $1 ELSE 1 END) FROM generate_series(1, 500) n`, maxMessageSize)
	runEngine(t, db, newActions(t, brokerSecret), t.Output())
	db.WaitFor("500", `SELECT count(*) FROM due.history`)
	db.Want("10|dead|t", `SELECT key, outcome, detail LIKE '%larger than%' FROM due.history WHERE outcome <> 'done'`)
	ids := map[string]bool{}
	for _, message := range b.take(t, "oversized") {
		ids[message.MessageId] = true
	}
	equal(t, "messages", len(ids), 499)
}

func (b *broker) testDroppedReturn(t *testing.T) {
	err := handlers.PublishWhileFrozen(t.Context(), "amqp://app:"+brokerPassword+"@"+b.address, "absent")
	wantAnswer(t, err, scheduler.AnswerLater, "")
}

// deliverBriefly delivers to a server that is known not to answer.
func deliverBriefly(t *testing.T, action scheduler.Action, data string) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := action.Deliver(ctx, delivery(data))
	return err
}

func (b *broker) testFrozen(t *testing.T) {
	action := b.openQueue(t, "frozen")
	// The first waits for its confirm. The second outgrows the socket's buffers, and waits to write.
	for _, data := range []string{`{}`, `"` + strings.Repeat("x", 15<<20) + `"`} {
		deliverAtOnce(t, action, 1, `{}`)
		thaw := b.freeze()
		err := deliverBriefly(t, action, data)
		thaw()
		wantAnswer(t, err, scheduler.AnswerFailed, "deadline exceeded")
	}
	deliverAtOnce(t, action, 100, `{}`)
}

func (b *broker) testBlocked(t *testing.T) {
	action := b.openQueue(t, "blocked")
	deliverAtOnce(t, action, 1, `{}`)
	unblock := b.block(t)
	pgtest.Eventually(t, "the broker to say that it blocks", func() bool {
		answer, _ := scheduler.AnswerOf(deliverBriefly(t, action, `{}`))
		return answer == scheduler.AnswerProblem
	})
	_, err := action.Deliver(t.Context(), delivery(`"held back"`))
	wantAnswer(t, err, scheduler.AnswerProblem, "the broker blocks publishers: low on memory")

	unblock()
	pgtest.Eventually(t, "a publish to succeed", func() bool {
		_, err := action.Deliver(t.Context(), delivery(`{}`))
		return err == nil
	})
	for _, message := range b.take(t, "blocked") {
		if strings.Contains(string(message.Body), "held back") {
			t.Error("a message was sent to a broker known to be blocked")
		}
	}
}

func TestUnusableAMQPParametersCostNoAttempt(t *testing.T) {
	_, caFile := certificate(t)
	address, _ := silentServer(t, func() { t.Error("it dialled") })
	for parameters, message := range map[string]string{
		"auth_mechanism=extrenal":                   "auth_mechanism",
		"cacertfile=" + caFile + ".absent":          "no such file",
		"certfile=" + caFile + "&keyfile=" + caFile: "private key",
	} {
		action := open(t, scheduler.Handler{URL: "amqps://" + address + "?routing_key=orders&" + parameters})
		_, err := action.Deliver(t.Context(), delivery(`{}`))
		wantAnswer(t, err, scheduler.AnswerProblem, message)
	}
}
