package handlers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/pgdue/pgdue/scheduler"
)

// maxResponse is the most that is read of a response's headers, and of its body. It is more than
// history keeps because only a response that was read to its end leaves a reusable connection.
const maxResponse = 64 << 10

var reservedHTTPHeaders = []string{"Webhook-Id", "Webhook-Timestamp", "Webhook-Signature", "Content-Length", "Transfer-Encoding"}

// webhook posts deliveries to one URL. It uses the transport without a client, which would follow
// redirects and quote the URL in its errors.
type webhook struct {
	transport *http.Transport
	request   *http.Request // What every delivery's request starts as.
	body      bodyFunc
	signer    *signer // Nil to send unsigned.
	redactor  *redactor
}

func openWebhook(h scheduler.Handler, target *url.URL, secrets *keyring, proxyFor func(*url.URL) (*url.URL, error)) (scheduler.Action, error) {
	signer, err := signerFor(h.Secret, secrets)
	if err != nil {
		return nil, err
	}
	header, err := webhookHeader(h.Headers, target.User, secrets)
	if err != nil {
		return nil, err
	}
	proxy, err := proxyFor(target)
	if err != nil {
		return nil, fmt.Errorf("choose a proxy: %w", err)
	}
	if proxy != nil {
		secrets.hideLogin(proxy.User)
	}
	return &webhook{
		transport: &http.Transport{
			Proxy:                  http.ProxyURL(proxy),
			DialContext:            dialer.DialContext,
			TLSHandshakeTimeout:    dialTimeout,
			ForceAttemptHTTP2:      true,
			HTTP2:                  &http.HTTP2Config{SendPingTimeout: 5 * time.Second, PingTimeout: 5 * time.Second},
			DisableCompression:     true,
			WriteBufferSize:        writeBufferSize,
			MaxIdleConnsPerHost:    maxIdleConns,
			IdleConnTimeout:        idleTimeout,
			MaxResponseHeaderBytes: maxResponse,
		},
		request:  &http.Request{Method: http.MethodPost, URL: target, Host: header.Get("Host"), Header: header},
		body:     bodyFor(h.RawBody, header.Get("Content-Type")),
		signer:   signer,
		redactor: secrets.redactor,
	}, nil
}

func signerFor(name string, secrets *keyring) (*signer, error) {
	name = strings.TrimSpace(name)
	if name == "" {
		return nil, errors.New(`an http url needs a secret: "SHOP" signs with PGDUE_SECRET_SHOP, and "none" sends unsigned`)
	}
	if strings.EqualFold(name, "none") {
		return nil, nil //nolint:nilnil // No signer is what was asked for.
	}
	secret, err := secrets.lookup(name)
	if err != nil {
		return nil, fmt.Errorf("secret %q: %w", name, err)
	}
	signer, err := newSigner(secret)
	if err != nil {
		return nil, fmt.Errorf("secret %q: %s%s %w", name, secretPrefix, strings.ToUpper(name), err)
	}
	return signer, nil
}

func webhookHeader(headers map[string]string, login *url.Userinfo, secrets *keyring) (http.Header, error) {
	extra, contentType, err := expandHeaders(headers, reservedHTTPHeaders, secrets)
	if err != nil {
		return nil, err
	}
	header := http.Header{"Content-Type": {contentType}, "User-Agent": {"pgdue"}}
	if login != nil {
		header.Set("Authorization", "Basic "+basicCredentials(login))
	}
	for name, value := range extra {
		header.Set(name, value)
	}
	// The transport would send an empty one in its place.
	if !httpguts.ValidHostHeader(header.Get("Host")) {
		return nil, errors.New(`header "Host" must be an ASCII name such as shop.example.com`)
	}
	return header, nil
}

func (w *webhook) Deliver(ctx context.Context, d *scheduler.Delivery) ([]byte, error) {
	body, err := w.body(d)
	if err != nil {
		return nil, err
	}
	response, err := w.transport.RoundTrip(w.newRequest(ctx, d, body))
	if err != nil {
		return nil, fmt.Errorf("post the webhook: %w", err)
	}
	defer response.Body.Close()
	result := w.read(response)
	return result, webhookAnswer(response, result)
}

func (w *webhook) newRequest(ctx context.Context, d *scheduler.Delivery, body []byte) *http.Request {
	request := w.request.WithContext(ctx)
	request.ContentLength = int64(len(body))
	// With GetBody the transport sends again when a kept connection turns out closed before any write.
	request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	if len(body) > 0 {
		request.Body = io.NopCloser(bytes.NewReader(body))
	}

	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	request.Header = maps.Clone(request.Header)
	request.Header["Webhook-Id"] = []string{d.ID}
	request.Header["Webhook-Timestamp"] = []string{timestamp}
	if w.signer != nil {
		request.Header["Webhook-Signature"] = []string{w.signer.sign(d.ID, timestamp, body)}
	}
	if d.Traceparent != "" {
		request.Header["Traceparent"] = []string{d.Traceparent}
	}
	return request
}

// read returns the start of the body, redacted. A body that breaks off is no failure: the status
// and the headers have given the answer.
func (w *webhook) read(response *http.Response) []byte {
	if response.ContentLength == 0 {
		return nil
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponse))
	if err != nil || len(body) == maxResponse {
		return w.redactor.redactPrefix(body)
	}
	return w.redactor.redact(body)
}

func (w *webhook) Close() { w.transport.CloseIdleConnections() }
