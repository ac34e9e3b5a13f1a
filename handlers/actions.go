// Package handlers holds the actions that pgdue performs outside the database: signed webhooks,
// email, AMQP publishes and Go functions.
//
// The other two actions, cancel and call, have no Go side. They live in the SQL of the schema
// due, so that each commits in one transaction with its history row.
package handlers

import (
	"errors"
	"fmt"
	"net/mail"
	"net/url"
	"strings"

	"github.com/pgdue/pgdue/scheduler"
)

// Actions implements [scheduler.Actions] for every kind of delivery.
type Actions struct {
	secrets map[string]string
	proxy   func(*url.URL) (*url.URL, error)
	smtp    *smtpServer
	from    *mail.Address
	funcs   map[string]goFunc
}

// New reads the settings of the actions from environ, which has the form of [os.Environ]:
// PGDUE_SECRET_*, PGDUE_SMTP_URL, PGDUE_EMAIL_FROM, HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
// An empty variable counts as unset. The error for a bad value never quotes a secret.
func New(environ []string) (*Actions, error) {
	env := map[string]string{}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	secrets, err := readSecrets(env)
	if err != nil {
		return nil, err
	}
	proxy, err := readProxy(env)
	if err != nil {
		return nil, err
	}
	a := &Actions{secrets: secrets, proxy: proxy, funcs: map[string]goFunc{}}
	if text := strings.TrimSpace(env["PGDUE_SMTP_URL"]); text != "" {
		if a.smtp, err = parseSMTPURL(text); err != nil {
			return nil, fmt.Errorf("PGDUE_SMTP_URL %w; for example %s", err, smtpExample)
		}
	}
	if text := strings.TrimSpace(env["PGDUE_EMAIL_FROM"]); text != "" {
		if a.from, err = parseAddress(text); err != nil {
			return nil, fmt.Errorf("PGDUE_EMAIL_FROM: %w", err)
		}
	}
	return a, nil
}

// Open prepares the action of a handler, without touching the network. The scheduler calls it.
func (a *Actions) Open(h scheduler.Handler) (scheduler.Action, error) {
	secrets := newKeyring(a.secrets)
	if a.smtp != nil && len(a.smtp.password) >= distinctiveLength {
		a.smtp.hideLogin(secrets.redactor)
	}
	action, err := a.open(h, secrets)
	if err != nil {
		return nil, err
	}
	return redacted{Action: action, redactor: secrets.redactor}, nil
}

func (a *Actions) open(h scheduler.Handler, secrets *keyring) (scheduler.Action, error) {
	switch {
	case h.GoFunc != "":
		return a.openGoFunc(h.GoFunc)
	case h.EmailTo != "":
		return openEmail(h, a.smtp, a.from, secrets)
	case h.URL == "":
		return nil, errors.New("the handler has no url, email_to or go_func")
	}
	target, err := expandURL(h.URL, secrets)
	if err != nil {
		return nil, err
	}
	switch target.Scheme {
	case "http", "https":
		return openWebhook(h, target, secrets, a.proxy)
	case "amqp", "amqps":
		return openAMQP(h, target, secrets)
	default:
		return nil, errors.New("url must start with http://, https://, amqp:// or amqps://")
	}
}
