package handlers

import (
	"crypto/tls"
	"errors"
	"regexp"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgdue/pgdue/scheduler"
)

// republishAfter is the wait of a message that lost its connection through no fault of its own.
const republishAfter = 10 * time.Millisecond

// sizeLimit finds the limit in RabbitMQ's reason for closing a channel. Nothing else tells it.
var sizeLimit = regexp.MustCompile(`message size \d+ is larger than (?:configured )?max size (\d+)`)

// brokerAnswer decides what a failure to publish a body of some size means for the task. The broker
// refuses by closing the channel, so every message in flight gets the same error.
func brokerAnswer(err error, size int) error {
	refused, found := errors.AsType[*amqp.Error](err)
	switch {
	case errors.Is(err, errStalled):
		return scheduler.Later(republishAfter)
	case errors.Is(err, errBlocked) || errors.As(err, new(*tls.CertificateVerificationError)):
		return scheduler.Problem(err)
	case !found:
		return err
	}
	if match := sizeLimit.FindStringSubmatch(refused.Reason); match != nil {
		if limit, _ := strconv.Atoi(match[1]); size > limit {
			return scheduler.Dead(err)
		}
		return scheduler.Later(republishAfter)
	}
	switch refused.Code {
	case amqp.AccessRefused, amqp.NotAllowed, amqp.NotFound, amqp.PreconditionFailed:
		return scheduler.Problem(err)
	default:
		return err
	}
}
