package handlers

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
)

// PublishWhileFrozen publishes as a daemon would that is frozen at the worst moment: nothing takes
// the library's notices until it has given up on them, and gone on to the confirm.
func PublishWhileFrozen(ctx context.Context, url, key string) error {
	session, err := dialAMQP(ctx, url)
	if err != nil {
		return err
	}
	defer session.abandon()
	confirms := session.channel.NotifyPublish(make(chan amqp.Confirmation, 1))
	go func() {
		<-confirms
		session.watch()
	}()
	return brokerAnswer(session.publish(ctx, "", key, amqp.Publishing{MessageId: "msg_1"}), 0)
}
