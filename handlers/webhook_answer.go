package handlers

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pgdue/pgdue/scheduler"
)

const (
	// excerptLength is how many characters of a response an error quotes.
	excerptLength = 200
	maxRetryAfter = 365 * 24 * time.Hour
)

var decimal = regexp.MustCompile(`^\d+(\.\d+)?$`)

// webhookAnswer decides what a response means for the task.
func webhookAnswer(response *http.Response, body []byte) error {
	accepted := response.StatusCode/100 == 2
	asked := response.Header.Get("Pgdue-Outcome")
	switch outcome := strings.ToLower(asked); {
	case outcome == "later":
		return scheduler.Later(retryAfter(response.Header))
	case outcome == "dead" || response.StatusCode == http.StatusGone:
		return scheduler.Dead(errors.New(describe(response, body)))
	case !accepted:
		return scheduler.RetryAfter(errors.New(describe(response, body)), retryAfter(response.Header))
	case outcome == "skipped":
		return scheduler.Skip(describe(response, body))
	case outcome == "" || outcome == "done":
		return nil
	default:
		// Taking a misspelt "skipped" for done would set off whatever follows done.
		return fmt.Errorf("HTTP %s with Pgdue-Outcome %q; send done, skipped, dead or later", response.Status, asked)
	}
}

// describe puts a response in one line.
func describe(response *http.Response, body []byte) string {
	line := "HTTP " + response.Status
	if location := response.Header.Get("Location"); location != "" && response.StatusCode/100 == 3 {
		// The query may echo a token.
		location, _, _ = strings.Cut(location, "?")
		return line + ": redirects are not followed; the endpoint points to " + location
	}
	if excerpt := strings.Fields(fmt.Sprintf("%.*s", excerptLength, body)); len(excerpt) > 0 {
		line += ": " + strings.Join(excerpt, " ")
	}
	return line
}

// retryAfter reads Retry-After, as seconds or as a date. It is zero if absent or malformed.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if decimal.MatchString(value) {
		seconds, _ := strconv.ParseFloat(value, 64) // Too large a number gives infinity.
		return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is by the endpoint's clock, which need not agree with ours.
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(at.Sub(now), 0), maxRetryAfter)
}
