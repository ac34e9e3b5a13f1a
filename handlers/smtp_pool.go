package handlers

import (
	"context"
	"errors"
	"time"

	gomail "github.com/wneessen/go-mail"
)

// smtpPool sends each message on a connection of its own, and keeps that for the next.
type smtpPool struct {
	server *smtpServer
	idle   chan *smtpConn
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
	conn, err := dialSMTP(ctx, p.server)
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
