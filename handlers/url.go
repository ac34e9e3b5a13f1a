package handlers

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// No error here quotes a URL: it may hold a token, and a mistyped password can land in any part.

var userinfo = regexp.MustCompile(`://([^/?#]*)@`)

// expandURL returns a handler's url with its secrets filled in.
func expandURL(text string, secrets *keyring) (*url.URL, error) {
	expanded, err := secrets.expand(text)
	if err != nil {
		return nil, fmt.Errorf("url: %w", err)
	}
	// With one of these characters the URL may still parse, with part of the password as its host.
	login, _ := secrets.expand(userinfo.FindString(text))
	if strings.ContainsAny(strings.TrimPrefix(login, "://"), "/?#") {
		return nil, errors.New("url: the user or password holds /, ? or #; percent-encode it in the secret, as in %2F")
	}
	target, valid := parseURL(expanded)
	if !valid {
		return nil, errors.New("url does not give a URL such as https://example.com/hook, with a port up to 65535; " +
			"percent-encode #, spaces and special characters, in secrets too")
	}
	secrets.hideLogin(target.User)
	return target, nil
}

// parseURL also refuses what [url.Parse] lets through, and would fail or be cut off when used.
func parseURL(text string) (_ *url.URL, valid bool) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || strings.Contains(text, "#") || strings.Contains(u.RawQuery, " ") {
		return nil, false
	}
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	return u, u.Port() == "" || err == nil && port > 0
}

// parseParameters refuses a parameter that would be ignored: a misspelt or a repeated one.
func parseParameters(u *url.URL, known ...string) (_ url.Values, valid bool) {
	parameters, err := url.ParseQuery(u.RawQuery)
	for name, values := range parameters {
		if len(values) > 1 || !slices.Contains(known, name) {
			return nil, false
		}
	}
	return parameters, err == nil
}
