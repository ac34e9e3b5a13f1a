package handlers

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	gomail "github.com/wneessen/go-mail"
	"github.com/wneessen/go-mail/smtp"

	"github.com/pgdue/pgdue/scheduler"
)

// maxSMTPReplies is the most that is read for one login or one message.
const maxSMTPReplies = 1 << 20

// smtpConn is a connection that has logged in.
type smtpConn struct {
	*smtp.Client
	socket   *smtpSocket
	lastUsed time.Time
}

func dialSMTP(ctx context.Context, server *smtpServer) (*smtpConn, error) {
	socket, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(server.host, strconv.Itoa(server.port)))
	if err != nil {
		return nil, fmt.Errorf("connect to the SMTP server: %w", err)
	}
	defer closeWhenDone(ctx, socket)()

	conn := &smtpConn{socket: &smtpSocket{Conn: socket}}
	client, err := gomail.NewClient(server.host, clientOptions(server, conn.socket)...)
	if err == nil {
		conn.Client, err = client.DialToSMTPClientWithContext(ctx)
	}
	if err == nil {
		// From here on each delivery's context is the only limit.
		return conn, socket.SetDeadline(time.Time{})
	}
	_ = socket.Close()
	err = fmt.Errorf("log in to the SMTP server: %w", err)
	if code := replyCode(err); code/100 == 4 || code == 0 && isNetworkError(err) {
		return nil, err
	}
	return nil, scheduler.Problem(fmt.Errorf("%w; check PGDUE_SMTP_URL", err))
}

func clientOptions(s *smtpServer, socket net.Conn) []gomail.Option {
	hostname, _ := os.Hostname()
	options := []gomail.Option{
		gomail.WithTimeout(dialTimeout), gomail.WithTLSConfig(s.tls), gomail.WithTLSPolicy(s.startTLS),
		gomail.WithHELO(helloName(hostname, socket.LocalAddr())),
	}
	if s.implicitTLS {
		socket = tls.Client(socket, s.tls)
		options = append(options, gomail.WithSSL())
	}
	if s.user != "" {
		// By the time of the login, the TLS policy has already refused plain text where it must.
		options = append(options, gomail.WithUsername(s.user), gomail.WithPassword(s.password), gomail.WithOpportunisticSMTPAuth(
			gomail.SMTPAuthPlainNoEnc, gomail.SMTPAuthLoginNoEnc, gomail.SMTPAuthSCRAMSHA256, gomail.SMTPAuthCramMD5))
	}
	return append(options, gomail.WithDialContextFunc(func(context.Context, string, string) (net.Conn, error) { return socket, nil }))
}

// helloName is a full domain name or else an address, as RFC 5321 asks. Strict servers refuse the
// bare name that a container has.
func helloName(hostname string, local net.Addr) string {
	address, isTCP := local.(*net.TCPAddr)
	switch {
	case strings.Contains(hostname, ".") || !isTCP:
		return hostname
	case address.IP.To4() == nil:
		return "[IPv6:" + address.IP.String() + "]"
	default:
		return "[" + address.IP.String() + "]"
	}
}

func isNetworkError(err error) bool {
	return errors.As(err, new(net.Error)) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// quit says goodbye, without waiting for a server that may be gone.
func (c *smtpConn) quit() {
	_ = c.socket.SetDeadline(time.Now().Add(goodbyeTimeout))
	_ = c.Text.PrintfLine("QUIT")
	_ = c.socket.Close()
}

// smtpSocket limits replies, which the library would read for as long as they go on.
type smtpSocket struct {
	net.Conn
	bytesRead int
}

func (s *smtpSocket) Read(p []byte) (int, error) {
	if s.bytesRead > maxSMTPReplies {
		return 0, fmt.Errorf("the server's reply is longer than %d MiB", maxSMTPReplies>>20)
	}
	n, err := s.Conn.Read(p)
	s.bytesRead += n
	return n, err
}
