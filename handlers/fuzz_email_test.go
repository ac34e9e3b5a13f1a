package handlers

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"mime"
	"mime/quotedprintable"
	"net/mail"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/pgdue/pgdue/scheduler"
)

// An address that is accepted fits one SMTP command, and reads back as itself.
func FuzzAddress(f *testing.F) {
	for _, seed := range []string{
		"ann@example.com", "Ann <ann@bücher.example>", `"a b"@example.com`, "зоя@example.com", "a@[127.0.0.1]",
		"a@example.com (Ann)", "team: a@example.com;", "a@b, c@d", strings.Repeat("a", 1000) + "@example.com",
		"a@例え。", "a@\u00ad", "\"a\tb\"@example.com", "a\u0085@example.com",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		address, err := parseAddress(text)
		if err != nil {
			return
		}
		path := (&mail.Address{Address: address.Address}).String()
		if len(path) > 256 || strings.ContainsFunc(path, unicode.IsControl) || !isASCII(path[strings.LastIndex(path, "@"):]) {
			t.Fatalf("%q gives %q, which SMTP cannot carry", text, path)
		}
		if again, err := parseAddress(path); err != nil || again.Address != address.Address {
			t.Fatalf("%q gives %q, which reads back as %v (%v)", text, path, again, err)
		}
	})
}

// Whatever the values, a message has the handler's headers and recipients and no others, keeps to
// the lines that RFC 5322 allows, and shows the text that it was given.
func FuzzMessage(f *testing.F) {
	f.Add("Ann", "ann@example.com", "Order 42", "Hello\n.\n")
	f.Add(`Eve" <eve@example.com>, "x`, "зоя@bücher.example", "x\r\nBcc: eve@example.com", "a \r\nb\r=")
	f.Add("é, <x>", "a@example.com>, <b@example.com", "=?utf-8?q?paid?=", strings.Repeat("长", 500))
	f.Add(strings.Repeat("x", 1000), "ann@example.com", strings.Repeat("x", 1000), "")
	f.Add("a"+strings.Repeat(" ", 200)+"b", "ann@example.com", "a"+strings.Repeat(" ", 200)+"b", "\x00")
	f.Add("=?x?q?a?=", "ann@example.com", "é?=", "\ré\n")
	f.Add(`é\`, "ann@example.com", "", "")
	e := &email{from: &mail.Address{Address: "shop@example.com"}}
	if err := e.parseTemplates(scheduler.Handler{
		EmailTo: "{{.data.name}} <{{.data.to}}>, ops@example.com", EmailSubject: "{{.data.subject}}", EmailText: "{{.data.text}}",
	}); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, name, to, subject, text string) {
		if !utf8.ValidString(name + " " + to + " " + subject + " " + text) {
			return
		}
		values, _ := json.Marshal(map[string]string{"name": name, "to": to, "subject": subject, "text": text})
		message, err := e.compose(&scheduler.Delivery{ID: "msg_1", Data: values})
		if err != nil {
			if to == "ann@example.com" {
				t.Fatal(err)
			}
			return
		}
		var sent bytes.Buffer
		if _, err := message.WriteTo(&sent); err != nil {
			t.Fatal(err)
		}
		head, _, _ := strings.Cut(sent.String(), "\r\n\r\n")
		for line := range strings.SplitSeq(head, "\r\n") {
			if len(line) > 998 || strings.Trim(line, " \t") == "" || strings.ContainsFunc(line, unicode.IsControl) {
				t.Fatalf("header line %q", line)
			}
		}

		read, err := mail.ReadMessage(&sent)
		if err != nil {
			t.Fatal(err)
		}
		const headers = "Content-Transfer-Encoding Content-Type Date From Message-Id Mime-Version Subject To"
		if got := strings.Join(slices.Sorted(maps.Keys(read.Header)), " "); got != headers {
			t.Fatalf("headers = %s", got)
		}
		list, err := read.Header.AddressList("To")
		if envelope, _ := message.GetRecipients(); err != nil || len(list) != 2 || len(envelope) != 2 || list[1].Address != "ops@example.com" {
			t.Fatalf("To: %s gives %v (%v), with the envelope %v", read.Header.Get("To"), list, err, envelope)
		}
		if got, err := new(mime.WordDecoder).DecodeHeader(read.Header.Get("Subject")); got != strings.TrimSpace(oneLine(subject)) {
			t.Fatalf("subject = %q (%v), want %q", got, err, subject)
		}
		lineEnds := strings.NewReplacer("\r\n", "\n", "\r", "\n")
		if got, err := io.ReadAll(quotedprintable.NewReader(read.Body)); lineEnds.Replace(string(got)) != lineEnds.Replace(text) {
			t.Fatalf("text = %q (%v), want %q", got, err, text)
		}
	})
}

// Templates see just what a webhook is sent, and print a number with the digits that it has there.
func FuzzTemplateFields(f *testing.F) {
	for _, seed := range []string{`{"a": [1, null, {"b": "é"}]}`, `9007199254740993`, `1.10`, `-7`, `1e400`, `null`} {
		f.Add("42", seed, `{"topic": "paid"}`)
	}
	f.Add(`a"<`, `"text"`, "")
	printer, err := parseText("email_text", "{{.data}}", strings.Clone)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, key, data, cause string) {
		// Postgres writes valid text and JSON, and no negative zero.
		if !utf8.ValidString(key) || !json.Valid([]byte("["+data+"]")) || !json.Valid([]byte(data)) ||
			cause != "" && !json.Valid([]byte(cause)) || strings.TrimSpace(data) == "-0" {
			return
		}
		d := &scheduler.Delivery{Handler: key, TaskID: 7, Attempt: 2, Timestamp: time.UnixMicro(1e15 + 10), Data: []byte(data), Cause: []byte(cause)}
		if key != "" {
			d.Key = &key
		}
		fields, err := templateFields(d)
		want, notJSON := decode(envelope(d))
		if err != nil || notJSON != nil || !reflect.DeepEqual(any(fields), want) {
			t.Fatalf("fields = %v (%v), want %v (%v)", fields, err, want, notJSON)
		}
		if number := strings.TrimSpace(data); strings.ContainsAny(number[:1], "-0123456789") {
			if got, err := render(printer, fields); got != number {
				t.Fatalf("%s prints as %s (%v)", number, got, err)
			}
		}
	})
}
