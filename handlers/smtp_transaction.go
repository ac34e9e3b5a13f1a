package handlers

import (
	"errors"
	"fmt"
	"net/mail"
	"slices"
	"strings"

	gomail "github.com/wneessen/go-mail"

	"github.com/pgdue/pgdue/scheduler"
)

// maxPipelined is how many commands go in one write. They and their replies must fit the sockets'
// buffers, or both sides would wait to write.
const maxPipelined = 16

// errNotBegun marks a failure before the server took any part of a message.
var errNotBegun = errors.New("MAIL FROM")

type smtpStep string

const (
	stepMail      smtpStep = "MAIL FROM:"
	stepRecipient smtpStep = "RCPT TO:"
	stepData      smtpStep = "DATA"
	stepContent   smtpStep = "message"
)

// smtpCommand is a step before the content.
type smtpCommand struct {
	step     smtpStep
	argument string
	accepted int // How the code of a positive reply starts.
}

// transact sends one message, and returns the server's reply.
func (c *smtpConn) transact(message *gomail.Msg) ([]byte, error) {
	c.socket.bytesRead = 0
	commands, err := c.commandsFor(message)
	if err != nil {
		return nil, err
	}
	groupSize := 1
	if c.offers("PIPELINING") {
		groupSize = maxPipelined
	}
	for group := range slices.Chunk(commands, groupSize) {
		if err := c.exchange(group); err != nil {
			return nil, err
		}
	}
	reply, err := c.sendContent(message)
	if err != nil {
		return nil, smtpCommand{step: stepContent}.failed(err)
	}
	return []byte("250 " + reply), nil
}

func (c *smtpConn) commandsFor(message *gomail.Msg) ([]smtpCommand, error) {
	sender, noSender := message.GetSender(false)
	recipients, noRecipients := message.GetRecipients()
	if err := errors.Join(noSender, noRecipients); err != nil {
		return nil, err
	}
	ours, theirs := sender, strings.Join(recipients, " ")
	for _, replyTo := range message.GetAddrHeader(gomail.HeaderReplyTo) {
		ours += " with Reply-To " + (&mail.Address{Address: replyTo.Address}).String()
	}
	switch {
	case isASCII(ours) && isASCII(theirs):
	case c.offers("SMTPUTF8"):
		sender += " BODY=8BITMIME SMTPUTF8"
	case isASCII(ours):
		return nil, scheduler.Dead(fmt.Errorf("email_to: the SMTP server lacks SMTPUTF8, which one of %s needs", theirs))
	default:
		return nil, scheduler.Problem(fmt.Errorf("the SMTP server lacks SMTPUTF8, which the sender %s needs; use an ASCII address", ours))
	}

	commands := append(make([]smtpCommand, 0, len(recipients)+2), smtpCommand{stepMail, sender, 250})
	for _, recipient := range recipients {
		commands = append(commands, smtpCommand{stepRecipient, recipient, 25})
	}
	return append(commands, smtpCommand{stepData, "", 354}), nil
}

func (c *smtpConn) offers(extension string) bool {
	offered, _ := c.Extension(extension)
	return offered
}

// exchange sends commands in one write (RFC 2920), and returns the first refusal. The library waits
// for each reply, but exports its connection for extensions such as this.
func (c *smtpConn) exchange(commands []smtpCommand) (refused error) {
	for _, command := range commands {
		_, _ = c.Text.W.WriteString(string(command.step) + command.argument + "\r\n")
	}
	if err := c.Text.W.Flush(); err != nil {
		return commands[0].failed(err)
	}
	for _, command := range commands {
		_, _, err := c.Text.ReadResponse(command.accepted)
		if err != nil && refused == nil {
			refused = command.failed(err)
		}
		broken := err != nil && replyCode(err) == 0
		// Once the server waits for the content, hanging up is the only way not to send it.
		if broken || refused != nil && err == nil && command.step == stepData {
			_ = c.socket.Close()
			break
		}
	}
	return refused
}

func (c smtpCommand) failed(err error) error {
	if c.step == stepMail {
		return smtpAnswer(c.step, fmt.Errorf("SMTP %w:%s: %w", errNotBegun, c.argument, err))
	}
	return smtpAnswer(c.step, fmt.Errorf("SMTP %s%s: %w", c.step, c.argument, err))
}

func (c *smtpConn) sendContent(message *gomail.Msg) (reply string, err error) {
	content := c.Text.DotWriter()
	if _, err := message.WriteTo(content); err != nil {
		// The next line written would end the content, and so send the part.
		_ = c.socket.Close()
		return "", err
	}
	if err := content.Close(); err != nil {
		return "", err
	}
	_, reply, err = c.Text.ReadResponse(250)
	return reply, err
}
