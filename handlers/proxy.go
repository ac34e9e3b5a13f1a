package handlers

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// readProxy returns the function that chooses a URL's proxy.
func readProxy(env map[string]string) (func(*url.URL) (*url.URL, error), error) {
	variable := func(name string) string {
		return cmp.Or(strings.TrimSpace(env[name]), strings.TrimSpace(env[strings.ToLower(name)]))
	}
	config := httpproxy.Config{HTTPProxy: variable("HTTP_PROXY"), HTTPSProxy: variable("HTTPS_PROXY"), NoProxy: variable("NO_PROXY")}
	return config.ProxyFunc(), errors.Join(checkProxy("HTTP_PROXY", config.HTTPProxy), checkProxy("HTTPS_PROXY", config.HTTPSProxy))
}

// checkProxy refuses a malformed value. The library would send without the proxy, or take part of
// the password for its address.
func checkProxy(name, value string) error {
	if value == "" {
		return nil
	}
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	proxy, err := url.Parse(value)
	if err != nil || proxy.Hostname() == "" || strings.Contains(proxy.Path+proxy.RawQuery+proxy.Fragment, "@") {
		return fmt.Errorf("%s must be a URL such as http://proxy.example.com:3128, with special characters in a password percent-encoded", name)
	}
	return nil
}
