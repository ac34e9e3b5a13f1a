package handlers

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"html"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// distinctiveLength is how long a text must be before finding it is no coincidence.
	distinctiveLength = 8
	// longestEscape is the most bytes that one escaped byte takes, as in \u002f.
	longestEscape = 6
	passwordMask  = "${password}"
)

var alphanumerics = regexp.MustCompile(`[A-Za-z0-9]+`)

// redactor replaces secrets with masks. It is filled while a handler opens, and only read after.
type redactor struct {
	hidden []hiddenText // Longest first, since one may contain another.
}

type hiddenText struct {
	text    string
	mask    []byte
	pattern *regexp.Regexp
	// anchor is a stretch that no encoding changes. Looking for it is far cheaper than pattern.
	anchor []byte
}

// hide masks text, however it is escaped for a URL, JSON, HTML or a Go error.
func (r *redactor) hide(text, mask string) {
	if text == "" || slices.ContainsFunc(r.hidden, func(h hiddenText) bool { return h.text == text }) {
		return
	}
	var pattern strings.Builder
	for char := range strings.SplitSeq(text, "") {
		pattern.WriteString(spellings(char))
	}
	entry := hiddenText{text: text, mask: []byte(mask), pattern: regexp.MustCompile(pattern.String())}
	entry.pattern.Longest()
	for _, run := range alphanumerics.FindAllString(text, -1) {
		if len(run) > len(entry.anchor) {
			entry.anchor = []byte(run)
		}
	}
	r.hidden = append(r.hidden, entry)
	slices.SortStableFunc(r.hidden, func(a, b hiddenText) int { return len(b.text) - len(a.text) })
}

// spellings returns a pattern for the ways in which encoders write a character, or a byte that is none.
func spellings(literal string) string {
	if alphanumerics.MatchString(literal) {
		return literal
	}
	char, _ := utf8.DecodeRuneInString(literal)
	var percent, unicode strings.Builder
	for _, b := range []byte(literal) {
		fmt.Fprintf(&percent, "%%%02x", b)
	}
	for _, unit := range utf16.AppendRune(nil, char) {
		fmt.Fprintf(&unicode, `\\u%04x`, unit)
	}
	entity := fmt.Sprintf("&#0*%d;|&#x0*%x;|%s", char, char, regexp.QuoteMeta(html.EscapeString(string(char))))
	quoted := strconv.QuoteToASCII(literal)
	other := map[rune]string{' ': `|\+`, '+': `| `, '"': `|&quot;`, '\'': `|&apos;`}[char]
	return fmt.Sprintf(`(?i:%s|%s|%s|%s%s|\\?%s)`,
		&percent, &unicode, entity, regexp.QuoteMeta(quoted[1:len(quoted)-1]), other, regexp.QuoteMeta(string(char)))
}

// hideWithParts also masks the pieces in which a secret can come back: one key of several, the
// token after "Bearer", or the password, path and parameters of a secret that is a URL.
func (r *redactor) hideWithParts(secret, mask string) {
	secret = strings.TrimSpace(secret)
	r.hide(secret, mask)
	if decoded, err := url.PathUnescape(secret); err == nil {
		r.hide(decoded, mask)
	}
	parts := strings.Fields(strings.ReplaceAll(secret, signingKeyPrefix, " "))
	if target, err := url.Parse(secret); err == nil && target.Host != "" {
		password, _ := target.User.Password()
		parts = append(parts, password, target.Path)
		parts = append(parts, strings.Split(target.Path, "/")...)
		for _, values := range target.Query() {
			parts = append(parts, values...)
		}
	}
	for _, part := range parts {
		if len(part) >= distinctiveLength {
			r.hide(part, mask)
		}
	}
}

// hideLogin masks the password of a URL, and the form that it takes in an Authorization header.
func (r *redactor) hideLogin(login *url.Userinfo) {
	if login != nil {
		password, _ := login.Password()
		r.hide(password, passwordMask)
		r.hide(basicCredentials(login), passwordMask)
	}
}

func basicCredentials(login *url.Userinfo) string {
	password, _ := login.Password()
	return base64.StdEncoding.EncodeToString([]byte(login.Username() + ":" + password))
}

func (r *redactor) redact(text []byte) []byte {
	for _, h := range r.hidden {
		if bytes.Contains(text, h.anchor) {
			text = h.pattern.ReplaceAllLiteral(text, h.mask)
		}
	}
	return text
}

// redactPrefix redacts the start of a longer text. It drops the end, where part of a secret may be.
func (r *redactor) redactPrefix(text []byte) []byte {
	if len(r.hidden) == 0 {
		return text
	}
	text = r.redact(text)
	return text[:max(0, len(text)-longestEscape*len(r.hidden[0].text))]
}
