package handlers_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"mime"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/emersion/go-message/mail"
	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
)

// mailServer is a real SMTP server on loopback. Set its fields before start.
type mailServer struct {
	password              string // Empty if the server wants no login.
	startTLS, implicitTLS bool
	utf8, noPipelining    bool
	// refuse may refuse a step: MAIL, RCPT or DATA, with its address or the Message-ID.
	refuse func(step, subject string) error

	address, caFile string
	inbox           chan letter
	connections     atomic.Int32
	pipelined       atomic.Bool // Whether a recipient came in one read with its sender.
	open            sync.Map    // Of net.Conn.
}

type letter struct {
	hello, from string
	to          []string
	encrypted   bool
	header      mail.Header
	bodies      map[string]string // By media type.
}

func (m *mailServer) start(t *testing.T) *mailServer {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	m.address, m.inbox = listener.Addr().String(), make(chan letter, 1000)
	if m.refuse == nil {
		m.refuse = func(string, string) error { return nil }
	}
	server := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) {
		m.connections.Add(1)
		m.open.Store(conn.Conn(), nil)
		_, encrypted := conn.TLSConnectionState()
		return &mailSession{server: m, loggedIn: m.password == "", letter: letter{hello: conn.Hostname(), encrypted: encrypted}}, nil
	}))
	server.AllowInsecureAuth, server.EnableSMTPUTF8, server.ErrorLog = true, m.utf8, log.New(io.Discard, "", 0)
	listener = mailListener{listener, m}
	if m.startTLS {
		server.TLSConfig, m.caFile = certificate(t)
	}
	if m.implicitTLS {
		var config *tls.Config
		config, m.caFile = certificate(t)
		listener = tls.NewListener(listener, config)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = listener.Close() })
	return m
}

// mailListener looks at what passes, and can hide an extension that the server always offers.
type mailListener struct {
	net.Listener
	server *mailServer
}

func (l mailListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return mailConn{conn, l.server}, err
}

type mailConn struct {
	net.Conn
	server *mailServer
}

func (c mailConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], []byte("\r\nRCPT TO:")) {
		c.server.pipelined.Store(true)
	}
	return n, err
}

func (c mailConn) Write(p []byte) (int, error) {
	if c.server.noPipelining {
		p = bytes.Replace(p, []byte("PIPELINING"), []byte("X-NO-PIPES"), 1)
	}
	return c.Conn.Write(p)
}

// certificate returns httptest's self-signed certificate for 127.0.0.1, and a file that holds it.
// Its key is in key.pem, beside that file.
func certificate(t *testing.T) (*tls.Config, string) {
	t.Helper()
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	file := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(filepath.Dir(file), "key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	return &tls.Config{Certificates: server.TLS.Certificates, MinVersion: tls.VersionTLS12}, file
}

func (m *mailServer) environ() []string { return mailEnviron("smtp://" + m.address) }

func mailEnviron(url string) []string {
	return []string{"PGDUE_SMTP_URL=" + url, "PGDUE_EMAIL_FROM=Café Shop <shop@example.com>"}
}

func (m *mailServer) hangUp() {
	for conn := range m.open.Range {
		_ = conn.(net.Conn).Close()
	}
}

func reply(code int, text string) error {
	return &smtp.SMTPError{Code: code, EnhancedCode: smtp.NoEnhancedCode, Message: text}
}

type mailSession struct {
	letter
	server   *mailServer
	loggedIn bool
}

func (*mailSession) AuthMechanisms() []string { return []string{sasl.Plain} }

func (s *mailSession) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, user, password string) error {
		if s.loggedIn = user == "app" && password == s.server.password; !s.loggedIn {
			return reply(535, "wrong password "+password)
		}
		return nil
	}), nil
}

func (s *mailSession) Mail(from string, _ *smtp.MailOptions) error {
	if !s.loggedIn {
		return reply(530, "log in first")
	}
	s.from = from
	return s.server.refuse("MAIL", from)
}

func (s *mailSession) Rcpt(to string, _ *smtp.RcptOptions) error {
	s.to = append(s.to, to)
	return s.server.refuse("RCPT", to)
}

func (s *mailSession) Data(r io.Reader) error {
	message, err := mail.CreateReader(r)
	if err != nil {
		return err
	}
	s.header, s.bodies = message.Header, map[string]string{}
	for part, err := message.NextPart(); err == nil; part, err = message.NextPart() {
		mediaType, _, _ := mime.ParseMediaType(part.Header.Get("Content-Type"))
		body, _ := io.ReadAll(part.Body)
		s.bodies[mediaType] = strings.TrimSuffix(strings.ReplaceAll(string(body), "\r\n", "\n"), "\n")
	}
	if err := s.server.refuse("DATA", s.header.Get("Message-Id")); err != nil {
		return err
	}
	s.server.inbox <- s.letter
	return nil
}

func (s *mailSession) Reset()      { s.to = nil }
func (*mailSession) Logout() error { return nil }
