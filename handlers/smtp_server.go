package handlers

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"net"
	"os"
	"strconv"
	"strings"

	gomail "github.com/wneessen/go-mail"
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
	u, valid := parseURL(text)
	if !valid || smtpPorts[u.Scheme] == 0 || len(u.Path) > 1 {
		return nil, errors.New("must be an smtp:// or smtps:// URL, with a port up to 65535 and special characters in the password percent-encoded")
	}
	s := &smtpServer{
		host:        u.Hostname(),
		port:        smtpPorts[u.Scheme],
		user:        u.User.Username(),
		implicitTLS: u.Scheme == "smtps",
		startTLS:    gomail.TLSMandatory,
		tls:         &tls.Config{ServerName: u.Hostname(), MinVersion: tls.VersionTLS12},
	}
	if s.password, _ = u.User.Password(); s.password != "" && s.user == "" {
		return nil, errors.New("has a password but no user")
	}
	if u.Port() != "" {
		s.port, _ = strconv.Atoi(u.Port())
	}
	options, valid := parseParameters(u, "tls", "cacertfile")
	if !valid {
		return nil, errors.New("takes only the parameters tls and cacertfile, once each")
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
	case s.port == smtpPorts["smtps"] && !s.implicitTLS:
		// Each side would wait for the other to speak, until the task's timeout.
		return errors.New("must start with smtps:// for port 465")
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
