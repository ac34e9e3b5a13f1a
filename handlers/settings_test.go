package handlers

import (
	"fmt"
	"net"
	"net/url"
	"testing"
)

// These settings treat loopback apart, so their other cases are checked without connecting.

func TestRemoteSMTPServersNeedVerifiedTLS(t *testing.T) {
	for text, want := range map[string]string{
		"smtp://mail.invalid":            "587 TLSMandatory implicit=false verified=true",
		"smtp://localhost.invalid:25":    "25 TLSMandatory implicit=false verified=true",
		"smtp://mail.invalid:25?tls=off": "25 NoTLS implicit=false verified=true",
		"smtps://mail.invalid":           "465 TLSMandatory implicit=true verified=true",
		"smtp://LOCALHOST:1025":          "1025 TLSOpportunistic implicit=false verified=false",
		"smtp://[::1]:25":                "25 TLSOpportunistic implicit=false verified=false",
	} {
		s, err := parseSMTPURL(text)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintf("%d %s implicit=%t verified=%t", s.port, s.startTLS, s.implicitTLS, !s.tls.InsecureSkipVerify); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestHelloNameIsADomainOrAnAddress(t *testing.T) {
	for _, test := range []struct{ hostname, ip, want string }{
		{"app.shop.invalid", "127.0.0.1", "app.shop.invalid"},
		{"3f2a9c1b", "127.0.0.1", "[127.0.0.1]"},
		{"", "::1", "[IPv6:::1]"},
	} {
		if got := helloName(test.hostname, &net.TCPAddr{IP: net.ParseIP(test.ip)}); got != test.want {
			t.Errorf("%q at %s: got %s, want %s", test.hostname, test.ip, got, test.want)
		}
	}
}

func TestProxyVariables(t *testing.T) {
	actions, err := New([]string{"HTTP_PROXY=", "http_proxy=127.0.0.1:1", "HTTPS_PROXY=http://127.0.0.1:2", "no_proxy=.inside.invalid"})
	if err != nil {
		t.Fatal(err)
	}
	for target, want := range map[url.URL]string{
		{Scheme: "http", Host: "shop.invalid"}:         "http://127.0.0.1:1",
		{Scheme: "https", Host: "shop.invalid"}:        "http://127.0.0.1:2",
		{Scheme: "https", Host: "shop.inside.invalid"}: "<nil>",
		{Scheme: "https", Host: "localhost"}:           "<nil>",
	} {
		if proxy, err := actions.proxy(&target); err != nil || fmt.Sprint(proxy) != want {
			t.Errorf("%s: proxy = %v (%v), want %s", &target, proxy, err, want)
		}
	}
}
