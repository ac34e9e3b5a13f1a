package handlers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgdue/pgdue/scheduler"
)

// maxShortString is the protocol's limit on names and properties, in bytes.
const maxShortString = 255

// publisher publishes deliveries to one exchange. They all share one channel.
type publisher struct {
	amqpRoute
	contentType string
	headers     amqp.Table
	body        bodyFunc

	dialing chan struct{} // A lock that can be waited for with a context.
	session atomic.Pointer[amqpSession]
	failure atomic.Pointer[error] // Of the latest dial that failed.
}

func openAMQP(h scheduler.Handler, target *url.URL, secrets *keyring) (scheduler.Action, error) {
	route, err := parseAMQPURL(target)
	if err != nil {
		return nil, err
	}
	headers, contentType, err := expandHeaders(h.Headers, nil, secrets)
	if err != nil {
		return nil, err
	}
	p := &publisher{
		amqpRoute:   route,
		contentType: contentType,
		headers:     amqp.Table{},
		body:        bodyFor(h.RawBody, contentType),
		dialing:     make(chan struct{}, 1),
	}
	longest := max(len(p.vhost), len(p.exchange), len(p.routingKey), len(contentType), len(h.Name))
	for name, value := range headers {
		p.headers[name] = value
		longest = max(longest, len(name))
	}
	if longest > maxShortString {
		return nil, fmt.Errorf("AMQP allows %d bytes for a virtual host, exchange, routing key, content type, header name or handler name; "+
			"shorten the one that has %d", maxShortString, longest)
	}
	return p, nil
}

func (p *publisher) Deliver(ctx context.Context, d *scheduler.Delivery) ([]byte, error) {
	body, err := p.body(d)
	if err != nil {
		return nil, err
	}
	headers := p.headers
	if d.Traceparent != "" {
		headers = maps.Clone(headers)
		headers["traceparent"] = d.Traceparent
	}
	session, err := p.connect(ctx)
	if err != nil {
		return nil, brokerAnswer(orEnded(ctx, fmt.Errorf("connect to the broker: %w", err)), len(body))
	}
	err = session.publish(ctx, p.exchange, p.routingKey, amqp.Publishing{
		MessageId:    d.ID,
		Type:         d.Handler,
		Timestamp:    d.Timestamp,
		AppId:        "pgdue",
		DeliveryMode: amqp.Persistent,
		ContentType:  p.contentType,
		Headers:      headers,
		Body:         body,
	})
	if err != nil {
		return nil, brokerAnswer(fmt.Errorf("publish to exchange %q with routing key %q: %w", p.exchange, p.routingKey, err), len(body))
	}
	return nil, nil
}

// connect returns the open session, or makes one.
func (p *publisher) connect(ctx context.Context) (*amqpSession, error) {
	if session := p.session.Load(); session.usable() {
		return session, nil
	}
	earlier := p.failure.Load()
	select {
	case p.dialing <- struct{}{}:
		defer func() { <-p.dialing }()
	case <-ctx.Done():
		return nil, errors.New("another delivery is still connecting")
	}
	if session := p.session.Load(); session.usable() {
		return session, nil
	}
	// Those who waited share one failure: RabbitMQ takes three seconds to refuse each login.
	if failure := p.failure.Load(); failure != earlier {
		return nil, *failure
	}
	session, err := dialAMQP(ctx, p.url)
	if err == nil {
		go session.watch()
		p.session.Store(session)
	} else if ctx.Err() == nil {
		p.failure.Store(&err)
	}
	return session, err
}

func (p *publisher) Close() {
	if session := p.session.Load(); session != nil {
		session.hangUp()
		<-session.ended
	}
}
