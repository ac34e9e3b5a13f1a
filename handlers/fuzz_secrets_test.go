package handlers

import (
	"encoding/json"
	"html"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// A placeholder becomes its secret once and verbatim, and no error quotes the secret.
func FuzzExpand(f *testing.F) {
	f.Add("Bearer ", "t0k", "")
	f.Add("$", "${KEY}$1", "}")
	f.Add("${", "a b", "${OTHER}")
	f.Add("${key}", "\xff\n", "${ KEY }")
	f.Fuzz(func(t *testing.T, before, secret, after string) {
		secret = "MARK" + secret
		got, err := newKeyring(map[string]string{"KEY": secret}).expand(before + "${KEY}" + after)
		switch around := before + " " + after; {
		case !strings.Contains(around, "${"):
			if want := strings.TrimSpace(before + secret + after); got != want || err != nil {
				t.Fatalf("got %q (%v), want %q", got, err, want)
			}
		case err == nil && !strings.Contains(got, strings.TrimSpace(secret)):
			t.Fatalf("%q lacks the secret", got)
		case err != nil && strings.Contains(err.Error(), "MARK") && !strings.Contains(strings.ToUpper(around), "MARK"):
			t.Fatalf("the error quotes the secret: %v", err)
		}
	})
}

// With each key that is accepted, the specification's own library makes the same signature.
func FuzzSigningKeys(f *testing.F) {
	for _, seed := range []string{"whsec_YQ==", "whsec_YQ whsec_Yg==\n", "whsec_", "whsec_Y", "YQ==", "whsec_YQ==,whsec_Yg==", "whsec_YQwhsec_", " "} {
		f.Add(seed, []byte(`{"a": 1}`))
	}
	f.Fuzz(func(t *testing.T, secret string, body []byte) {
		signer, err := newSigner(secret)
		if err != nil {
			return
		}
		var want []string
		for key := range strings.FieldsSeq(secret) {
			key = strings.TrimRight(key, "=")
			reference, err := standardwebhooks.NewWebhook(key + strings.Repeat("=", -(len(key)-len(signingKeyPrefix))&3))
			if err != nil {
				t.Fatal(err)
			}
			signature, _ := reference.Sign("msg_1", time.Unix(1000, 0), body)
			want = append(want, signature)
		}
		if got := signer.sign("msg_1", "1000", body); got != strings.Join(want, " ") {
			t.Fatalf("signature = %q, want %q", got, want)
		}
	})
}

// However an endpoint escapes a secret, and wherever its response is cut, none of it is left.
func FuzzRedact(f *testing.F) {
	f.Add("a/b+c=", "token: ", uint16(20))
	f.Add(`é密"'\<> &`, "", uint16(3))
	f.Add("\r\n\x01\x7f😀", "%", uint16(100))
	f.Add("\xff%zz", "\xc3", uint16(9))
	f.Fuzz(func(t *testing.T, middle, around string, cut uint16) {
		if strings.ContainsAny(middle+around, "MARK") {
			return
		}
		secret := "MARK" + middle + "KRAM"
		var r redactor
		r.hideWithParts(secret, "${S}")
		asJSON, _ := json.Marshal(secret)
		for _, escaped := range []string{
			secret, url.QueryEscape(secret), url.PathEscape(secret), html.EscapeString(secret),
			string(asJSON), strconv.Quote(secret), strconv.QuoteToASCII(secret),
		} {
			text := []byte(around + escaped + around)
			for _, got := range [][]byte{r.redact(text), r.redactPrefix(text[:int(cut)%len(text)])} {
				if strings.ContainsAny(string(got), "MARK") {
					t.Fatalf("%q is redacted to %q", text, got)
				}
			}
		}
		if got := string(r.redact([]byte(around))); got != around && len(around) < distinctiveLength {
			t.Fatalf("%q holds no secret, and became %q", around, got)
		}
	})
}
