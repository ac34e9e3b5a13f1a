package handlers_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pgdue/pgdue/scheduler"
)

var plainEmail = scheduler.Handler{EmailTo: "ann@example.com", EmailSubject: "Hello", EmailText: "Hello"}

// sendOne delivers data, and returns what the server got.
func sendOne(t *testing.T, server *mailServer, h scheduler.Handler, data string) letter {
	t.Helper()
	_, err := open(t, h, server.environ()...).Deliver(t.Context(), delivery(data))
	must(t, err)
	return <-server.inbox
}

func object(name, value string) string {
	text, _ := json.Marshal(map[string]string{name: value})
	return string(text)
}

func TestEmailCarriesTextAndHTMLInAnyScript(t *testing.T) {
	got := sendOne(t, new(mailServer).start(t), scheduler.Handler{
		EmailTo:      "{{.data.name}} <{{.data.email}}>",
		EmailSubject: "订单 {{.key}} für {{.data.name}}",
		EmailText:    "{{.data.name}}\n.\n{{.data.note}}",
		EmailHTML:    `<a href="https://example.com/?q={{.data.note}}">{{.data.note}}</a>`,
		Headers:      map[string]string{"reply-to": "help@example.com", "List-Unsubscribe": "<https://example.com/stop>"},
	}, `{"name": "Зоя 李", "email": "zoya@bücher.example", "note": "<b>&مرحبا"}`)

	subject, _ := got.header.Subject()
	from, _ := got.header.AddressList("From")
	to, _ := got.header.AddressList("To")
	equal(t, "envelope", fmt.Sprint(got.from, got.to), "shop@example.com[zoya@xn--bcher-kva.example]")
	contains(t, got.hello, ".")
	equal(t, "names", from[0].Name+", "+to[0].Name, "Café Shop, Зоя 李")
	equal(t, "subject", subject, "订单 42 für Зоя 李")
	equal(t, "id", got.header.Get("Message-Id"), "<msg_1@example.com>")
	equal(t, "reply-to", got.header.Get("Reply-To"), "<help@example.com>")
	equal(t, "extra header", got.header.Get("List-Unsubscribe"), "<https://example.com/stop>")
	equal(t, "text", got.bodies["text/plain"], "Зоя 李\n.\n<b>&مرحبا")
	contains(t, got.bodies["text/html"], `?q=%3cb%3e%26`)
	contains(t, got.bodies["text/html"], `>&lt;b&gt;&amp;مرحبا</a>`)
}

func TestTemplatesPrintNumbersAsStoredAndNullAsNothing(t *testing.T) {
	const source = `{{.data.big}} {{.data.huge}} {{.data.total}} [{{.data.none}}{{index .data "absent"}}{{range .data.none}}x{{end}}] ` +
		`{{range $i, $v := .data.list}}{{if gt $i 0}},{{end}}{{with $v}}{{.}}{{else}}({{$v}}){{end}}{{end}} ` +
		`{{define "x"}}{{.}}{{end}}{{$n := .data.none}}[{{template "x" $n}}] {{if eq .attempt 1}}first{{end}}`
	h := plainEmail
	h.EmailText, h.EmailHTML = source, source
	got := sendOne(t, new(mailServer).start(t), h,
		`{"big": 9007199254740993, "huge": 123456789012345678901234567890, "total": 1.10, "none": null, "list": [1, null, 0]}`)
	for _, mediaType := range []string{"text/plain", "text/html"} {
		equal(t, mediaType, got.bodies[mediaType], "9007199254740993 123456789012345678901234567890 1.10 [] 1,(),(0) [] first")
	}
}

func TestValuesStayTextInHeaders(t *testing.T) {
	server := new(mailServer).start(t)
	h := plainEmail
	h.EmailTo, h.EmailSubject = `{{.data.text}} <ann@example.com>, "Doe, Jo" <jo@example.com>`, "{{.data.text}}"
	for _, text := range []string{
		"Doe, Ann", "eve@example.com,", `Eve" <eve@example.com>, "x`, "ann@example.com", "(a) b: c;", `a\b`,
		"x\r\nBcc: eve@example.com", "é, <x>",
	} {
		got := sendOne(t, server, h, object("text", text))
		want := strings.ReplaceAll(text, "\r\n", " ")
		to, err := got.header.AddressList("To")
		must(t, err)
		subject, _ := got.header.Subject()
		equal(t, "recipients", fmt.Sprint(got.to), "[ann@example.com jo@example.com]")
		equal(t, "names", to[0].Name+"|"+to[1].Name, want+"|Doe, Jo")
		equal(t, "subject", subject, want)
		equal(t, "bcc", got.header.Get("Bcc"), "")
	}
	h.EmailTo = plainEmail.EmailTo
	for _, text := range []string{"=?utf-8?q?paid?=", strings.Repeat("x", 3000), strings.Repeat("长", 200), "a" + strings.Repeat(" ", 200) + "b"} {
		got := sendOne(t, server, h, object("text", text))
		subject, _ := got.header.Subject()
		equal(t, "subject", subject, text)
	}
}

func TestBadDataEndsOnlyItsOwnTask(t *testing.T) {
	server := new(mailServer).start(t)
	h := plainEmail
	h.EmailTo, h.EmailHTML = "{{.data.to}}", "{{range .data.lines}}a line of text{{end}}"
	action := open(t, h, server.environ()...)
	for data, message := range map[string]string{
		`{}`:                        `email_to" at <.data.to>: map has no entry for key "to"`,
		`{"to": "ann@example.com"}`: `email_html" at <.data.lines>`,
		`{"to": null}`:              "email_to gives no address",
		`{"to": "ann"}`:             `email_to: "ann" is not one address`,
		`{"to": "ann@example.com, eve@example.com"}`:       "is not one address",
		`{"to": "ann@example.com\r\nBcc: e@example.com"}`:  "is not one address",
		`{"to": "зоя@example.com", "lines": 1}`:            "lacks SMTPUTF8",
		`{"to": "ann@example.com", "lines": 100000000000}`: "more than 10 MiB",
	} {
		_, err := action.Deliver(t.Context(), delivery(data))
		wantAnswer(t, err, scheduler.AnswerDead, message)
	}
	_, err := action.Deliver(t.Context(), delivery(`{"to": " Ann <ann@example.com>\n", "lines": 1}`))
	must(t, err)
	equal(t, "recipients", fmt.Sprint((<-server.inbox).to), "[ann@example.com]")

	got := sendOne(t, (&mailServer{utf8: true}).start(t), h, `{"to": "зоя@example.com", "lines": 1}`)
	equal(t, "recipients", fmt.Sprint(got.to), "[зоя@example.com]")
}

func TestSMTPAnswers(t *testing.T) {
	const failed, dead, problem = scheduler.AnswerFailed, scheduler.AnswerDead, scheduler.AnswerProblem
	for _, test := range []struct {
		step string
		code int
		text string
		want scheduler.Answer
	}{
		{"MAIL", 451, "busy", failed},
		{"MAIL", 553, "no", problem},
		{"RCPT", 450, "4.2.0 greylisted", failed},
		{"RCPT", 550, "no such user", dead},
		{"RCPT", 550, "5.1.1 user unknown in relay recipient table", dead},
		{"RCPT", 552, "5.2.2 mailbox full", dead},
		{"RCPT", 530, "log in", problem},
		{"RCPT", 550, "5.1.8 domain not found", problem},
		{"RCPT", 554, "5.7.1 relay access denied", failed},
		{"RCPT", 550, "relay not permitted", failed},
		{"RCPT", 550, "5.7.1 Unable to relay for ann@example.com", failed},
		{"RCPT", 553, "sorry, that domain isn't in my list of allowed rcpthosts", failed},
		{"RCPT", 554, "5.7.1 <unknown[192.0.2.1]>: Client host rejected: Access denied", failed},
		{"RCPT", 550, "5.1.0 <shop@example.com>: Sender address rejected: User unknown in virtual mailbox table", failed},
		{"RCPT", 550, "Verification failed for <shop@example.com>: Unknown user: Sender verify failed", failed},
		{"RCPT", 504, "5.5.2 <shop>: Helo command rejected: need fully-qualified hostname", failed},
		{"RCPT", 550, "unauthenticated mail is refused", failed},
		{"RCPT", 552, "too many recipients", failed},
		{"DATA", 452, "no room", failed},
		{"DATA", 554, "5.7.1 spam", dead},
		{"DATA", 552, "5.3.4 too big", dead},
		{"DATA", 550, "5.4.5 daily limit exceeded", failed},
		{"DATA", 550, "5.7.60 no permission", failed},
	} {
		for _, noPipelining := range []bool{false, true} {
			var refused atomic.Bool
			server := (&mailServer{noPipelining: noPipelining, refuse: func(step, _ string) error {
				if step == test.step && !refused.Swap(true) {
					return reply(test.code, test.text)
				}
				return nil
			}}).start(t)
			action := open(t, plainEmail, server.environ()...)
			_, err := action.Deliver(t.Context(), delivery(`{}`))
			wantAnswer(t, err, test.want, test.text)

			result, err := action.Deliver(t.Context(), delivery(`{}`))
			must(t, err)
			contains(t, string(result), "250 2.0.0 OK")
			equal(t, "recipients of the next message", len((<-server.inbox).to), 1)
			equal(t, "pipelined", server.pipelined.Load(), !noPipelining)
		}
	}
}

func TestARefusedRecipientIsDeadInAnyWording(t *testing.T) {
	var refusal atomic.Pointer[error]
	server := (&mailServer{refuse: func(step, _ string) error {
		if step == "RCPT" {
			return *refusal.Load()
		}
		return nil
	}}).start(t)
	action := open(t, plainEmail, server.environ()...)
	for _, text := range []string{
		"no such user",
		"rejected",
		"mailbox full",
		"5.0.0 mailbox unavailable",
		"5.7.1 No such user!",
		"5.7.1 <ann@example.com>: Recipient address rejected: Access denied",
		"5.4.1 Recipient address rejected: Access denied",
		"5.1.1 The email account that you tried to reach does not exist.\n5.1.1 Please try double-checking the address",
		"<ann@example.com>: Recipient address rejected: User unknown in relay recipient table",
		"Unrouteable address",
		"User not local; please try <ann@relay.example.com>",
		"<sender@example.com>: mailbox unavailable",
		"othelo is not known at relay.example.com",
		"Unknown user, returning to sender",
		"delivery error: this user doesn't have an account",
	} {
		for _, code := range []int{550, 551, 552, 553, 554} {
			refusal.Store(new(reply(code, text)))
			_, err := action.Deliver(t.Context(), delivery(`{}`))
			if answer, _ := scheduler.AnswerOf(err); answer != scheduler.AnswerDead {
				t.Errorf("%d %s: the answer is %s; want dead", code, text, answer)
			}
		}
	}
}

func TestOneRefusedRecipientStopsTheMessageForAll(t *testing.T) {
	h := plainEmail
	h.EmailTo = "{{range $n := .data}}{{$n}}@example.com,{{end}}"
	for _, noPipelining := range []bool{false, true} {
		server := (&mailServer{noPipelining: noPipelining, refuse: func(_, subject string) error {
			if subject == "40@example.com" {
				return reply(550, "no such user")
			}
			return nil
		}}).start(t)
		action := open(t, h, server.environ()...)
		for _, recipients := range []string{`[40, 1]`, `[1, 40]`, `41`, `100`} {
			_, err := action.Deliver(t.Context(), delivery(recipients))
			wantAnswer(t, err, scheduler.AnswerDead, "<40@example.com>: 550")
		}
		_, err := action.Deliver(t.Context(), delivery(`40`))
		must(t, err)
		equal(t, "recipients of the first message to arrive", len((<-server.inbox).to), 40)
		equal(t, "other messages", len(server.inbox), 0)
	}
}

func TestSMTPRepliesAreReadUpToALimit(t *testing.T) {
	var lines atomic.Int32
	server := (&mailServer{refuse: func(step, _ string) error {
		if step == "DATA" {
			return reply(554, strings.Repeat(strings.Repeat("x", 99)+"\n", int(lines.Load()))+"end")
		}
		return nil
	}}).start(t)
	action := open(t, plainEmail, server.environ()...)
	lines.Store(4000)
	for range 3 {
		_, err := action.Deliver(t.Context(), delivery(`{}`))
		wantAnswer(t, err, scheduler.AnswerDead, "end")
	}
	lines.Store(11_000)
	_, err := action.Deliver(t.Context(), delivery(`{}`))
	wantAnswer(t, err, scheduler.AnswerFailed, "longer than 1 MiB")
}

func TestSMTPSecurity(t *testing.T) {
	const password = "MARK/p@ss"
	plain := (&mailServer{password: password}).start(t)
	starts := (&mailServer{password: password, startTLS: true}).start(t)
	implicit := (&mailServer{password: password, implicitTLS: true}).start(t)
	const login = "app:MARK%2Fp%40ss@"
	for _, test := range []struct {
		server    *mailServer
		url       string
		encrypted bool
		problem   string
	}{
		{server: plain, url: "smtp://" + login + "HOST"},
		{server: plain, url: "smtp://" + login + "HOST?tls=on", problem: "does not support STARTTLS"},
		{server: plain, url: "smtp://app:MARKED@HOST", problem: "535"},
		{server: plain, url: "smtp://HOST", problem: "check the login in PGDUE_SMTP_URL"},
		{server: starts, url: "SMTP://" + login + "HOST/", encrypted: true},
		{server: starts, url: "smtp://" + login + "HOST?tls=OFF"},
		{server: starts, url: "smtp://" + login + "HOST?tls=on", problem: "certificate"},
		{server: starts, url: "smtp://" + login + "HOST?cacertfile=" + starts.caFile, encrypted: true},
		{server: implicit, url: "smtps://" + login + "HOST", problem: "certificate"},
		{server: implicit, url: "smtps://" + login + "HOST?cacertfile=" + implicit.caFile, encrypted: true},
	} {
		url := strings.Replace(test.url, "HOST", test.server.address, 1)
		_, err := open(t, plainEmail, mailEnviron(url)...).Deliver(t.Context(), delivery(`{}`))
		if test.problem != "" {
			wantAnswer(t, err, scheduler.AnswerProblem, "")
			wantRefusal(t, err, test.problem)
			continue
		}
		must(t, err)
		equal(t, "encryption with "+test.url, (<-test.server.inbox).encrypted, test.encrypted)
	}
}

func TestSMTPConnectionsAreReusedAndReplaced(t *testing.T) {
	server := (&mailServer{refuse: func(_, subject string) error {
		if subject == "gone@example.com" {
			return reply(550, "no such user")
		}
		return nil
	}}).start(t)
	h := plainEmail
	h.EmailTo = "{{.data}}@example.com"
	action := open(t, h, server.environ()...)
	for range 5 {
		deliverAtOnce(t, action, 1, `"ann"`)
		_, err := action.Deliver(t.Context(), delivery(`"gone"`))
		wantAnswer(t, err, scheduler.AnswerDead, "gone@example.com")
	}
	equal(t, "connections", server.connections.Load(), 1)

	server.hangUp()
	deliverAtOnce(t, action, 50, `"ann"`)
	equal(t, "messages", len(server.inbox), 55)
}

// silentServer accepts one connection and never greets. It calls accepted then, and closes the
// channel when the client hangs up.
func silentServer(t *testing.T, accepted func()) (string, <-chan struct{}) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	hungUp := make(chan struct{})
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		accepted()
		for buffer := make([]byte, 64); err == nil; {
			_, err = conn.Read(buffer)
		}
		close(hungUp)
	}()
	return listener.Addr().String(), hungUp
}

func TestEndingTheContextStopsAHandshake(t *testing.T) {
	for _, openAt := range []func(address string) scheduler.Action{
		func(address string) scheduler.Action { return open(t, plainEmail, mailEnviron("smtp://"+address)...) },
		func(address string) scheduler.Action {
			return open(t, scheduler.Handler{URL: "amqp://" + address + "?routing_key=orders"})
		},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		address, hungUp := silentServer(t, cancel)
		_, err := openAt(address).Deliver(ctx, delivery(`{}`))
		wantAnswer(t, err, scheduler.AnswerFailed, "")
		equal(t, "cancelled", errors.Is(err, context.Canceled), true)
		<-hungUp
	}
}

func TestSenderThatTheServerCannotTakeIsTheHandlersProblem(t *testing.T) {
	h := plainEmail
	h.Headers = map[string]string{"From": "магазин@example.com"}
	_, err := open(t, h, new(mailServer).start(t).environ()...).Deliver(t.Context(), delivery(`{}`))
	wantAnswer(t, err, scheduler.AnswerProblem, "which the sender <магазин@example.com> needs")
	equal(t, "sender", sendOne(t, (&mailServer{utf8: true}).start(t), h, `{}`).from, "магазин@example.com")

	h.Headers = map[string]string{"Reply-To": "помощь@example.com"}
	_, err = open(t, h, new(mailServer).start(t).environ()...).Deliver(t.Context(), delivery(`{}`))
	wantAnswer(t, err, scheduler.AnswerProblem, "Reply-To <помощь@example.com> needs")
}
