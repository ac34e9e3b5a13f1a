package handlers

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/mail"
	"net/textproto"
	"slices"
	"strings"

	gomail "github.com/wneessen/go-mail"

	"github.com/pgdue/pgdue/scheduler"
)

var reservedEmailHeaders = []string{"To", "Cc", "Bcc", "Subject", "Date", "Message-Id", "Mime-Version", "Content-Type", "Content-Transfer-Encoding"}

// email renders a handler's templates, and sends the message.
type email struct {
	*smtpPool
	from, replyTo *mail.Address
	headers       map[string]string
	to, subject   renderer
	bodies        []emailBody // Plainest first, as multipart/alternative wants.
}

type emailBody struct {
	renderer
	contentType gomail.ContentType
}

func openEmail(h scheduler.Handler, server *smtpServer, from *mail.Address, secrets *keyring) (scheduler.Action, error) {
	e := &email{from: from, headers: map[string]string{}}
	if err := errors.Join(e.parseTemplates(h), e.setHeaders(h.Headers, secrets)); err != nil {
		return nil, err
	}
	if server == nil {
		return nil, errors.New("PGDUE_SMTP_URL is not set; set it to a URL such as " + smtpExample)
	}
	if e.from == nil {
		return nil, errors.New("PGDUE_EMAIL_FROM is not set; set it to an address such as Shop <shop@example.com>")
	}
	server.hideLogin(secrets.redactor)
	e.smtpPool = newSMTPPool(server)
	return e, nil
}

func (e *email) parseTemplates(h scheduler.Handler) (err error) {
	if e.to, err = parseText("email_to", h.EmailTo, escapeRecipient); err != nil {
		return err
	}
	if e.subject, err = parseText("email_subject", h.EmailSubject, strings.Clone); err != nil {
		return err
	}
	if h.EmailText != "" || h.EmailHTML == "" {
		text, err := parseText("email_text", h.EmailText, strings.Clone)
		if err != nil {
			return err
		}
		e.bodies = append(e.bodies, emailBody{text, gomail.TypeTextPlain})
	}
	if h.EmailHTML != "" {
		html, err := parseHTML("email_html", h.EmailHTML)
		if err != nil {
			return err
		}
		e.bodies = append(e.bodies, emailBody{html, gomail.TypeTextHTML})
	}
	return nil
}

func (e *email) setHeaders(headers map[string]string, secrets *keyring) error {
	expanded, _, err := expandHeaders(headers, reservedEmailHeaders, secrets)
	if err != nil {
		return err
	}
	for name, value := range expanded {
		switch textproto.CanonicalMIMEHeaderKey(name) {
		case "From":
			e.from, err = parseAddress(value)
		case "Reply-To":
			e.replyTo, err = parseAddress(value)
		default:
			e.headers[name] = value
		}
		if err != nil {
			return fmt.Errorf("header %q must be one address such as Shop <shop@example.com>", name)
		}
	}
	return nil
}

func (e *email) Deliver(ctx context.Context, d *scheduler.Delivery) ([]byte, error) {
	message, err := e.compose(d)
	if err != nil {
		return nil, scheduler.Dead(err)
	}
	return e.send(ctx, message)
}

func (e *email) compose(d *scheduler.Delivery) (*gomail.Msg, error) {
	fields, err := templateFields(d)
	if err != nil {
		return nil, err
	}
	to, err := render(e.to, fields)
	if err != nil {
		return nil, err
	}
	recipients, err := parseRecipients(to)
	if err != nil {
		return nil, err
	}
	subject, err := render(e.subject, fields)
	if err != nil {
		return nil, err
	}

	message := gomail.NewMsg(gomail.WithNoDefaultUserAgent())
	message.FromMailAddress(e.from)
	message.ToMailAddress(recipients...)
	message.Subject(literalSubject(subject))
	message.SetMessageIDWithValue(d.ID + e.from.Address[strings.LastIndex(e.from.Address, "@"):])
	if e.replyTo != nil {
		message.ReplyToMailAddress(e.replyTo)
	}
	if d.Traceparent != "" {
		message.SetGenHeader("Traceparent", d.Traceparent)
	}
	for name, value := range e.headers {
		message.SetGenHeader(gomail.Header(name), value)
	}
	for _, body := range e.bodies {
		text, err := render(body, fields)
		if err != nil {
			return nil, err
		}
		message.AddAlternativeString(body.contentType, plainLineEnds(text))
	}
	return message, nil
}

// plainLineEnds leaves no carriage return. After a lone one, mime/quotedprintable can lose a line end.
func plainLineEnds(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
}

// literalSubject makes a subject that mail programs show as written. The library leaves ASCII as it
// is, even where it looks like an encoded word or is too long for one line. It folds a run of spaces
// into lines of nothing else, which some programs take for the end of the headers.
func literalSubject(subject string) string {
	const longestLine, charsPerWord = 900, 11
	subject = strings.TrimSpace(oneLine(subject))
	if !strings.Contains(subject, "=?") && !strings.Contains(subject, "  ") && len(subject) < longestLine {
		return subject
	}
	var words []string
	for chars := range slices.Chunk([]rune(subject), charsPerWord) {
		words = append(words, "=?UTF-8?b?"+base64.StdEncoding.EncodeToString([]byte(string(chars)))+"?=")
	}
	return strings.Join(words, " ")
}
