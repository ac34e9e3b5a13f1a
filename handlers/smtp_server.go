package handlers

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	gomail "github.com/wneessen/go-mail"

	"github.com/pgdue/pgdue/scheduler"
)

const smtpExample = "smtp://user:password@smtp.example.com:587" //nolint:gosec // An example.

var smtpPorts = map[string]int{"smtp": 587, "smtps": 465}

// smtpServer is what PGDUE_SMTP_URL says.
type smtpServer struct {
	host           string
	port           int
	user, password string
	implicitTLS    bool
	startTLS       gomail.TLSPolicy
	tls            *tls.Config
}

// parseSMTPURL quotes nothing of text in its errors: a mistyped password can land in any part.
func parseSMTPURL(text string) (*smtpServer, error) {
	u, err := url.Parse(text)
	if err != nil || smtpPorts[u.Scheme] == 0 || u.Hostname() == "" || len(u.Path) > 1 || u.Fragment != "" {
		return nil, errors.New("must be an smtp:// or smtps:// URL, with special characters in the password percent-encoded")
	}
	s := &smtpServer{
		host:        u.Hostname(),
		port:        smtpPorts[u.Scheme],
		user:        u.User.Username(),
		implicitTLS: u.Scheme == "smtps",
		startTLS:    gomail.TLSMandatory,
		tls:         &tls.Config{ServerName: u.Hostname(), MinVersion: tls.VersionTLS12},
	}
	s.password, _ = u.User.Password()
	if u.Port() != "" {
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		if err != nil || port == 0 {
			return nil, errors.New("must have a port from 1 to 65535")
		}
		s.port = int(port)
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil || hasOtherThan(options, "tls", "cacertfile") {
		return nil, errors.New("takes only the parameters tls and cacertfile")
	}
	return s, s.setTLS(strings.ToLower(options.Get("tls")), options.Get("cacertfile"))
}

func (s *smtpServer) setTLS(mode, caFile string) error {
	loopback := strings.EqualFold(s.host, "localhost") || net.ParseIP(s.host).IsLoopback()
	switch {
	case mode == "off" && !s.implicitTLS:
		s.startTLS = gomail.NoTLS
	case mode != "" && mode != "on":
		return errors.New("takes tls=on, or with smtp:// tls=off")
	case mode == "" && caFile == "" && loopback && !s.implicitTLS:
		// Plain text would do here, so a local relay's self-signed certificate does too.
		s.startTLS, s.tls.InsecureSkipVerify = gomail.TLSOpportunistic, true
	}
	if caFile == "" {
		return nil
	}
	s.tls.RootCAs = x509.NewCertPool()
	pem, err := os.ReadFile(caFile)
	if err != nil || !s.tls.RootCAs.AppendCertsFromPEM(pem) {
		return errors.New("must have a cacertfile that is a readable file of PEM certificates")
	}
	return nil
}

// hideLogin masks the password, also as AUTH PLAIN and AUTH LOGIN send it.
func (s *smtpServer) hideLogin(r *redactor) {
	if s.password != "" {
		encode := base64.StdEncoding.EncodeToString
		r.hide(s.password, passwordMask)
		r.hide(encode([]byte(s.password)), passwordMask)
		r.hide(encode([]byte("\x00"+s.user+"\x00"+s.password)), passwordMask)
	}
}

// dial connects and logs in.
func (s *smtpServer) dial(ctx context.Context) (*smtpConn, error) {
	socket, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(s.host, strconv.Itoa(s.port)))
	if err != nil {
		return nil, fmt.Errorf("connect to the SMTP server: %w", err)
	}
	defer closeWhenDone(ctx, socket)()

	conn := &smtpConn{socket: socket}
	client, err := gomail.NewClient(s.host, s.options(socket)...)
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

func (s *smtpServer) options(socket net.Conn) []gomail.Option {
	options := []gomail.Option{gomail.WithTimeout(dialTimeout), gomail.WithTLSConfig(s.tls), gomail.WithTLSPolicy(s.startTLS)}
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

// replyCode returns the code with which the server refused, or 0 for any other error.
func replyCode(err error) int {
	if reply, found := errors.AsType[*textproto.Error](err); found {
		return reply.Code
	}
	return 0
}

func isNetworkError(err error) bool {
	return errors.As(err, new(net.Error)) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
