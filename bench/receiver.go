package main

import (
	"bufio"
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"hash"
	"io"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/pgdue/pgdue/bench/job"
)

// A receiver takes webhooks, and fails the trial on a bad signature or a repeat. It shares the
// cores with what is measured, so it reads just enough HTTP to cost one read and one write a request.
type receiver struct {
	url     string
	delay   time.Duration
	failing bool
	// arrivals holds the Unix nanosecond at which each key came.
	arrivals []atomic.Int64
}

var (
	answerOK     = []byte("HTTP/1.1 204 No Content\r\n\r\n")
	answerFailed = []byte("HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\n\r\n")
)

// receive expects keys from 0 to lastKey. It answers after delay, and if failing fails every tenth.
func (t *trial) receive(lastKey int, delay time.Duration, failing bool) *receiver {
	r := &receiver{delay: delay, failing: failing, arrivals: make([]atomic.Int64, lastKey+1)}
	secret, err := base64.StdEncoding.DecodeString(job.Secret)
	t.check(err)
	r.url = "http://" + t.listen(func(conn net.Conn) {
		if err := r.serve(conn, hmac.New(sha256.New, secret)); err != nil {
			t.cancel(fmt.Errorf("receiver: %w", err))
		}
	})
	return r
}

// serve returns nil when the connection ends, and an error for a wrong request.
func (r *receiver) serve(conn net.Conn, mac hash.Hash) error {
	in := bufio.NewReaderSize(conn, 16<<10)
	var req request
	for req.read(in) {
		if !req.signed(mac) {
			return fmt.Errorf("bad signature on %.200s", req.body)
		}
		key, ok := req.key()
		if !ok || key >= len(r.arrivals) {
			return fmt.Errorf("unknown key in %.200s", req.body)
		}
		if !r.arrivals[key].CompareAndSwap(0, time.Now().UnixNano()) {
			return fmt.Errorf("key %d came twice", key)
		}
		time.Sleep(r.delay)
		answer := answerOK
		if r.failing && key%10 == 9 {
			answer = answerFailed
		}
		_, _ = conn.Write(answer) // The next read sees a failure.
	}
	return nil
}

// keys returns those that have come.
func (r *receiver) keys() []int {
	var keys []int
	for key := range r.arrivals {
		if r.arrivals[key].Load() != 0 {
			keys = append(keys, key)
		}
	}
	return keys
}

// A request keeps its buffers from one use to the next.
type request struct {
	id, timestamp, signature, body, sum, encoded []byte
}

func (q *request) read(in *bufio.Reader) bool {
	length := 0
	q.signature = q.signature[:0]
	for {
		line, err := in.ReadSlice('\n')
		if err != nil {
			return false
		}
		if len(line) <= len("\r\n") {
			break
		}
		name, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimSpace(value)
		switch {
		case bytes.EqualFold(name, []byte("content-length")):
			length, _ = strconv.Atoi(string(value)) // Without it the signature fails.
		case bytes.EqualFold(name, []byte("webhook-id")):
			q.id = append(append(q.id[:0], value...), '.')
		case bytes.EqualFold(name, []byte("webhook-timestamp")):
			q.timestamp = append(append(q.timestamp[:0], value...), '.')
		case bytes.EqualFold(name, []byte("webhook-signature")):
			q.signature = append(q.signature, value...)
		}
	}
	q.body = slices.Grow(q.body[:0], length)[:length]
	_, err := io.ReadFull(in, q.body)
	return err == nil
}

func (q *request) signed(mac hash.Hash) bool {
	mac.Reset()
	mac.Write(q.id)
	mac.Write(q.timestamp)
	mac.Write(q.body)
	q.sum = mac.Sum(q.sum[:0])
	q.encoded = base64.StdEncoding.AppendEncode(append(q.encoded[:0], "v1,"...), q.sum)
	return hmac.Equal(q.encoded, q.signature)
}

func (q *request) key() (int, bool) {
	_, rest, _ := bytes.Cut(q.body, []byte(`"key":`))
	digits, _, _ := bytes.Cut(bytes.TrimLeft(rest, ` "`), []byte(`"`))
	key, err := strconv.Atoi(string(digits))
	return key, err == nil && key >= 0
}
