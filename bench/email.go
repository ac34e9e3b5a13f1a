package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"strconv"
	"sync"
	"time"

	smtpd "github.com/emersion/go-smtp"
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

// emailByLibrary runs the bare client as the daemon runs: in another process than the server.
func emailByLibrary(t *trial) {
	if t.lab.prepare {
		return
	}
	box, count := t.mailbox(), t.scaled(emails)
	printed, err := output(t.ctx, ".", "go", "run", "./mailer", "-server", box.address, "-from", sender, "-id", idPrefix,
		"-messages", strconv.Itoa(count), "-connections", strconv.Itoa(usualConcurrency))
	t.check(err)
	took, err := time.ParseDuration(printed)
	t.check(err)
	t.recordRate(rate, count, took)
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
