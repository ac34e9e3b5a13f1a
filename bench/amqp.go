package main

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	messages = 20_000
	queue    = "bench"
)

func publishByDaemon(concurrency int) func(*trial) {
	return func(t *trial) {
		d := backlog{tasks: messages, work: work{handler: handler{
			"kind": "run", "url": "amqp://broker.invalid/?routing_key=" + queue, "concurrency": strconv.Itoa(concurrency),
		}}}.load(t)
		broker, channel := t.emptyQueue()
		password, _ := broker.User.Password()
		d.env = []string{"PGDUE_SECRET_BROKER=" + password}
		t.exec(`UPDATE due.handlers SET url = $1`,
			fmt.Sprintf("amqp://%s:${BROKER}@%s/?routing_key=%s", broker.User.Username(), broker.Host, queue))
		d.run()
		d.verify()
		t.expectQueued(channel, d.tasks)
	}
}

func publishByLibrary(concurrency int) func(*trial) {
	return func(t *trial) {
		if t.lab.prepare {
			return
		}
		_, channel := t.emptyQueue()
		t.check(channel.Confirm(false))
		count := t.scaled(messages)
		t.inParallel(rate, count, concurrency, func(_, n int) error {
			now := time.Now().UTC().Truncate(time.Microsecond)
			confirm, err := channel.PublishWithDeferredConfirm("", queue, true, false, amqp.Publishing{
				MessageId: idPrefix + strconv.Itoa(n), Type: "work0", Timestamp: now, AppId: "pgdue",
				DeliveryMode: amqp.Persistent, ContentType: "application/json",
				Body: fmt.Appendf(nil, `{"type":"work0","timestamp":"%s","task_id":"%d","key":"%[2]d","attempt":1,"data":{}}`, now.Format(time.RFC3339Nano), n),
			})
			if err == nil && !confirm.Wait() {
				return errors.New("the broker refused the message")
			}
			return err
		})
		t.expectQueued(channel, count)
	}
}

// emptyQueue makes a durable queue for the trial, on the lab's broker.
func (t *trial) emptyQueue() (*url.URL, *amqp.Channel) {
	broker := t.broker()
	conn, err := amqp.Dial(broker.String())
	t.check(err)
	t.later(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	t.check(err)
	_, err = channel.QueueDeclare(queue, true, false, false, false, nil)
	t.check(err)
	t.later(func() { _, _ = channel.QueueDelete(queue, false, false, false) })
	return broker, channel
}

func (t *trial) expectQueued(channel *amqp.Channel, count int) {
	state, err := channel.QueueDeclarePassive(queue, true, false, false, false, nil)
	t.check(err)
	t.expect("messages in the queue", state.Messages, count)
}
