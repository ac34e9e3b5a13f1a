package handlers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	gomail "github.com/wneessen/go-mail"
	"github.com/wneessen/go-mail/smtp"

	"github.com/pgdue/pgdue/scheduler"
)

const replyLoginRequired = 530

// errNotBegun marks a failure before the server took any part of a message.
var errNotBegun = errors.New("MAIL FROM")

// smtpPool sends each message on a connection of its own, and keeps that for the next.
type smtpPool struct {
	server *smtpServer
	idle   chan *smtpConn
}

type smtpConn struct {
	*smtp.Client
	socket   net.Conn
	lastUsed time.Time
}

func newSMTPPool(server *smtpServer) *smtpPool {
	return &smtpPool{server: server, idle: make(chan *smtpConn, maxIdleConns)}
}

// send returns the server's reply, which usually names the message in its queue.
func (p *smtpPool) send(ctx context.Context, message *gomail.Msg) ([]byte, error) {
	if conn := p.takeIdle(); conn != nil {
		// Servers hang up on idle connections, and limit the messages on one. That is no failure.
		if reply, err := p.sendOn(ctx, conn, message); !errors.Is(err, errNotBegun) {
			return reply, err
		}
	}
	conn, err := p.server.dial(ctx)
	if err != nil {
		return nil, orEnded(ctx, err)
	}
	return p.sendOn(ctx, conn, message)
}

func (p *smtpPool) sendOn(ctx context.Context, conn *smtpConn, message *gomail.Msg) ([]byte, error) {
	keepOpen := closeWhenDone(ctx, conn.socket)
	reply, err := conn.transact(message)
	reusable := err == nil || replyCode(err) != 0 && !errors.Is(err, errNotBegun) && conn.Reset() == nil
	if keepOpen() && reusable {
		p.keep(conn)
	} else {
		conn.quit()
	}
	return reply, orEnded(ctx, err)
}

func (p *smtpPool) takeIdle() *smtpConn {
	for {
		select {
		case conn := <-p.idle:
			if time.Since(conn.lastUsed) < idleTimeout {
				return conn
			}
			conn.quit()
		default:
			return nil
		}
	}
}

func (p *smtpPool) keep(conn *smtpConn) {
	conn.lastUsed = time.Now()
	select {
	case p.idle <- conn:
	default:
		conn.quit()
	}
}

func (p *smtpPool) Close() {
	for conn := p.takeIdle(); conn != nil; conn = p.takeIdle() {
		conn.quit()
	}
}

// transact runs one mail transaction. The step that is refused tells whose fault it is.
func (c *smtpConn) transact(message *gomail.Msg) ([]byte, error) {
	sender, noSender := message.GetSender(false)
	recipients, noRecipients := message.GetRecipients()
	if err := errors.Join(noSender, noRecipients); err != nil {
		return nil, err
	}
	to := strings.Join(recipients, " ")
	switch supported, _ := c.Extension("SMTPUTF8"); {
	case !supported && !isASCII(sender):
		return nil, scheduler.Problem(fmt.Errorf("the SMTP server lacks SMTPUTF8, which the sender %s needs; use an ASCII address", sender))
	case !supported && !isASCII(to):
		return nil, scheduler.Dead(fmt.Errorf("email_to: the SMTP server lacks SMTPUTF8, which one of %s needs", to))
	}
	c.SkipSMTPUTF8(isASCII(sender + to))

	if err := c.Mail(sender); err != nil {
		return nil, refusal(fmt.Errorf("SMTP %w %s: %w", errNotBegun, sender, err), scheduler.Problem)
	}
	for _, recipient := range recipients {
		if err := c.Rcpt(recipient); err != nil {
			return nil, refusal(fmt.Errorf("SMTP RCPT TO %s: %w", recipient, err), scheduler.Dead)
		}
	}
	reply, err := c.data(message)
	if err != nil {
		return nil, refusal(fmt.Errorf("SMTP DATA: %w", err), scheduler.Dead)
	}
	return reply, nil
}

func (c *smtpConn) data(message *gomail.Msg) ([]byte, error) {
	writer, err := c.Data()
	if err != nil {
		return nil, err
	}
	if _, err := message.WriteTo(writer); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	closer, _ := writer.(*smtp.DataCloser)
	return []byte("250 " + closer.ServerResponse()), nil
}

// refusal gives a 5xx reply the answer that its step calls for. Anything else is retried.
func refusal(err error, permanent func(error) error) error {
	switch code := replyCode(err); {
	case code == replyLoginRequired:
		return scheduler.Problem(fmt.Errorf("%w; check the login in PGDUE_SMTP_URL", err))
	case code/100 == 5:
		return permanent(err)
	default:
		return err
	}
}

// quit says goodbye, without waiting for a server that may be gone.
func (c *smtpConn) quit() {
	_ = c.socket.SetDeadline(time.Now().Add(goodbyeTimeout))
	_, _ = c.Text.W.WriteString("QUIT\r\n")
	_ = c.Text.W.Flush()
	_ = c.socket.Close()
}
