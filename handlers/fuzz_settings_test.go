package handlers

import (
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	gomail "github.com/wneessen/go-mail"
)

// A password, encoded or not, is never quoted and never changes the server. Encoded, it arrives whole.
// Only loopback or tls=off does without verified TLS.
func FuzzSMTPURL(f *testing.F) {
	f.Add("p@ss/word", "mail.invalid:25")
	f.Add("12/", "localhost")
	f.Add("25?tls=off&tls=", "[::1]:0")
	f.Add("%zz#", "mail.invalid?TLS=off")
	f.Add("x@localhost#", "mail.invalid/?tls=OFF")
	f.Fuzz(func(t *testing.T, password, rest string) {
		if unescaped, _ := url.QueryUnescape(password + rest); strings.Contains(unescaped, "cacertfile") {
			return // It would read any file.
		}
		password += "MARK"
		s, err := parseSMTPURL("smtp://" + url.UserPassword("app", password).String() + "@mail.invalid")
		if err != nil || s.user != "app" || s.password != password {
			t.Fatalf("got %+v (%v)", s, err)
		}
		if s, err = parseSMTPURL("smtp://app:" + password + "@mail.invalid"); err == nil && s.host != "mail.invalid" {
			t.Fatalf("the password makes the server %q", s.host)
		}

		s, err = parseSMTPURL("smtp://app:" + password + "@" + rest)
		if err != nil {
			if strings.Contains(err.Error(), "MARK") {
				t.Fatalf("the error quotes the password: %v", err)
			}
			return
		}
		local := strings.EqualFold(s.host, "localhost") || net.ParseIP(s.host).IsLoopback()
		unescaped, _ := url.QueryUnescape(rest[strings.Index(rest, "?")+1:])
		off := strings.Contains(strings.ToLower(unescaped), "tls=off")
		if s.port < 1 || s.port > 65535 || !local && !off && (s.startTLS != gomail.TLSMandatory || s.tls.InsecureSkipVerify) {
			t.Fatalf("got %+v", s)
		}
	})
}

// A secret in the place of a password never changes where messages go, and is never quoted.
func FuzzAMQPURL(f *testing.F) {
	f.Add("p%2Fw", "/", "order.paid")
	f.Add("12/", "a b", "a&b=c#")
	f.Add("x@other.invalid?routing_key=", "", "é+")
	f.Add("%zz ", "%2f", "")
	f.Fuzz(func(t *testing.T, password, vhost, key string) {
		password, vhost = password+"MARK", "v"+vhost
		escape := func(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
		parse := func(secret string) (amqpRoute, error) {
			target, err := expandURL("amqp://app:${RABBIT}@rabbit.invalid/"+escape(vhost)+"?exchange=shop&routing_key="+escape(key),
				newKeyring(map[string]string{"RABBIT": secret}))
			if err != nil {
				return amqpRoute{}, err
			}
			return parseAMQPURL(target)
		}
		for _, secret := range []string{password, escape(password)} {
			route, err := parse(secret)
			if err != nil {
				if secret == escape(password) || strings.Contains(err.Error(), "MARK") {
					t.Fatal(err)
				}
				continue
			}
			want, _ := url.PathUnescape(secret)
			uri, err := amqp.ParseURI(route.url)
			if err != nil || uri.Host != "rabbit.invalid" || uri.Username != "app" || uri.Password != want ||
				route.vhost != vhost || route.exchange != "shop" || route.routingKey != key {
				t.Fatalf("got %+v and %+v (%v)", route, uri, err)
			}
		}
	})
}

// Only a number of seconds or a date asks for a delay, which is never negative or over a year.
func FuzzRetryAfter(f *testing.F) {
	const date = "Wed, 02 Jan 2002 10:00:00 GMT"
	for _, seed := range []string{"7", "1.5", "0", "-3", "NaN", "Inf", "0x1p4", "1e9", strings.Repeat("9", 400), "Wed, 02 Jan 2002 11:00:00 GMT"} {
		f.Add(seed, date)
	}
	f.Add("Fri, 31 Dec 9999 23:59:59 GMT", "Mon, 01 Jan 0001 00:00:00 GMT")
	number := regexp.MustCompile(`^\d+(\.\d+)?$`)
	f.Fuzz(func(t *testing.T, value, now string) {
		got := retryAfter(http.Header{"Retry-After": {value}, "Date": {now}})
		least, most := time.Duration(0), time.Duration(0)
		if _, err := http.ParseTime(value); err == nil {
			most = maxRetryAfter
		} else if number.MatchString(value) {
			whole, _, _ := strings.Cut(value, ".")
			seconds, _ := strconv.ParseInt(whole, 10, 32)
			least = min(time.Duration(seconds)*time.Second, maxRetryAfter)
			most = min(least+time.Second, maxRetryAfter)
		}
		if got < least || got > most {
			t.Fatalf("%q gives %s, want from %s to %s", value, got, least, most)
		}
	})
}
