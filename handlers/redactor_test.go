package handlers_test

import (
	"encoding/json"
	"fmt"
	"html"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/pgdue/pgdue/scheduler"
)

func TestEchoedSecretsAreMaskedInEveryEncoding(t *testing.T) {
	asJSON := func(text string) string {
		quoted, _ := json.Marshal(text)
		return string(quoted[1 : len(quoted)-1])
	}
	encodings := []func(string) string{
		strings.Clone, url.QueryEscape, url.PathEscape, html.EscapeString, asJSON,
		func(text string) string { return strings.ReplaceAll(asJSON(text), "/", `\/`) },
		func(text string) string { return (&url.URL{Path: text}).EscapedPath() },
		func(text string) string { quoted := strconv.QuoteToASCII(text); return quoted[1 : len(quoted)-1] },
	}
	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusForbidden)
		for _, encode := range encodings {
			_, _ = io.WriteString(w, encode(r.Header.Get("X-Key"))+",")
		}
	})
	alphabet := []rune(`ab7/+=&?#%"'\<> .*(é密`)
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		secret := []rune("M")
		for range random.IntN(12) {
			secret = append(secret, alphabet[random.IntN(len(alphabet))])
		}
		h := unsigned(endpoint)
		h.Headers = map[string]string{"X-Key": "${KEY}"}
		result, err := open(t, h, "PGDUE_SECRET_KEY="+string(secret)).Deliver(t.Context(), delivery(`{}`))
		want := strings.Repeat("${KEY},", len(encodings))
		equal(t, "result for "+string(secret), string(result), want)
		wantAnswer(t, err, scheduler.AnswerFailed, want)
	}
}

func TestPartsOfSecretsAreMasked(t *testing.T) {
	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		_, _ = fmt.Fprintln(w, r.URL.Path, r.FormValue("key"), password, r.Header.Get("Authorization"), nextKey[len("whsec_"):], "apple")
	})
	hook := strings.Replace(endpoint, "://", "://app:p%2Fw@", 1) + "/hooks/MARK-path?key=MARK-query"
	action := open(t, unsigned("${HOOK}"), "PGDUE_SECRET_HOOK="+hook, "PGDUE_SECRET_SHOP="+shopKey+" "+nextKey, "PGDUE_SECRET_USER=app")
	result, err := action.Deliver(t.Context(), delivery(`{}`))
	must(t, err)
	equal(t, "result", string(result), "${HOOK} ${HOOK} ${password} Basic ${password} ${SHOP} apple\n")
}

func TestCuttingLeavesNoPartOfASecret(t *testing.T) {
	secret := strings.Repeat("MARK", 50) + "."
	for _, padding := range []int{0, 190} {
		endpoint := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusBadGateway)
			_, _ = io.WriteString(w, strings.Repeat("x", padding)+strings.Repeat(secret, 1000))
		})
		result, err := open(t, unsigned(endpoint), "PGDUE_SECRET_KEY="+secret).Deliver(t.Context(), delivery(`{}`))
		wantRefusal(t, err, "${KEY}")
		equal(t, "secrets in the result", strings.Count(string(result), "MARK"), 0)
	}
}
