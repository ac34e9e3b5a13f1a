package handlers

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

var (
	amqpTLSParameters = []string{"cacertfile", "certfile", "keyfile", "server_name_indication"}
	amqpParameters    = append([]string{"exchange", "routing_key", "heartbeat", "auth_mechanism"}, amqpTLSParameters...)
)

// amqpRoute is what a handler's url says.
type amqpRoute struct {
	url                         string
	vhost, exchange, routingKey string
}

func parseAMQPURL(target *url.URL) (amqpRoute, error) {
	query, valid := parseParameters(target, amqpParameters...)
	uri, err := amqp.ParseURI(target.String())
	route := amqpRoute{url: target.String(), vhost: uri.Vhost, exchange: query.Get("exchange"), routingKey: query.Get("routing_key")}
	switch {
	case !valid || err != nil:
		err = fmt.Errorf("url has a malformed, repeated or unknown parameter; it takes %s", strings.Join(amqpParameters, ", "))
	case route.exchange == "" && route.routingKey == "":
		err = errors.New("url does not say where to publish; add ?exchange=NAME&routing_key=KEY, or ?routing_key=QUEUE")
	// The library would ignore these, and connect in plain text or without the certificate.
	case target.Scheme != "amqps" && slices.ContainsFunc(amqpTLSParameters, query.Has):
		err = errors.New("url has a parameter for TLS; start it with amqps://")
	case (uri.CertFile == "") != (uri.KeyFile == ""):
		err = errors.New("url needs both certfile and keyfile, which may name one file")
	}
	return route, err
}
