package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"sync"

	smtpd "github.com/emersion/go-smtp"
	"github.com/wneessen/go-mail"
	"github.com/wneessen/go-mail/smtp"
)

const (
	emails = 20_000
	sender = "shop@example.com"
)

func emailByDaemon(t *trial) {
	d := backlog{tasks: emails, work: work{handler: handler{
		"kind": "run", "email_to": "buyer{{.key}}@example.com",
		"email_subject": "Order {{.key}}", "email_text": "Order {{.key}} is waiting for payment.",
	}}}.load(t)
	box := t.mailbox()
	d.env = []string{"PGDUE_SMTP_URL=smtp://" + box.address, "PGDUE_EMAIL_FROM=" + sender}
	d.run()
	d.verify()
	box.expect(t, d.tasks)
}

// emailByLibrary uses go-mail's lowest layer, which sends no NOOP or RSET between messages.
func emailByLibrary(t *trial) {
	if t.lab.prepare {
		return
	}
	box, count := t.mailbox(), t.scaled(emails)
	clients := make([]*smtp.Client, usualConcurrency)
	for i := range clients {
		client, err := smtp.Dial(box.address)
		t.check(err)
		t.later(func() { _ = client.Close() })
		clients[i] = client
	}
	t.inParallel(rate, count, len(clients), func(goroutine, n int) error {
		client, to := clients[goroutine], fmt.Sprintf("buyer%d@example.com", n)
		message := mail.NewMsg()
		message.Subject(fmt.Sprintf("Order %d", n))
		message.SetMessageIDWithValue(to)
		message.SetBodyString(mail.TypeTextPlain, fmt.Sprintf("Order %d is waiting for payment.", n))
		if err := errors.Join(message.From(sender), message.To(to), client.Mail("<"+sender+">"), client.Rcpt("<"+to+">")); err != nil {
			return err
		}
		data, err := client.Data()
		if err != nil {
			return err
		}
		_, err = message.WriteTo(data)
		return errors.Join(err, data.Close())
	})
	box.expect(t, count)
}

// A mailbox is an SMTP server that counts the messages for each recipient.
type mailbox struct {
	address  string
	mu       sync.Mutex
	messages map[string]int
}

func (t *trial) mailbox() *mailbox {
	listener, err := new(net.ListenConfig).Listen(t.ctx, "tcp", "127.0.0.1:0")
	t.check(err)
	box := &mailbox{address: listener.Addr().String(), messages: map[string]int{}}
	server := smtpd.NewServer(smtpd.BackendFunc(func(*smtpd.Conn) (smtpd.Session, error) {
		return &mailSession{box: box}, nil
	}))
	server.ErrorLog = log.New(io.Discard, "", 0) // It reports each connection of a killed daemon.
	go func() { t.cancel(server.Serve(listener)) }()
	t.later(func() { _ = server.Close() })
	return box
}

func (b *mailbox) expect(t *trial, count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for n := 1; n <= count; n++ {
		to := fmt.Sprintf("buyer%d@example.com", n)
		t.expect("messages to "+to, b.messages[to], 1)
	}
}

type mailSession struct {
	box *mailbox
	to  string
}

func (*mailSession) Mail(string, *smtpd.MailOptions) error { return nil }
func (*mailSession) Reset()                                {}
func (*mailSession) Logout() error                         { return nil }

func (s *mailSession) Rcpt(to string, _ *smtpd.RcptOptions) error {
	s.to = to
	return nil
}

func (s *mailSession) Data(message io.Reader) error {
	if _, err := io.Copy(io.Discard, message); err != nil {
		return err
	}
	s.box.mu.Lock()
	defer s.box.mu.Unlock()
	s.box.messages[s.to]++
	return nil
}
