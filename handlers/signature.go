package handlers

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"hash"
	"strings"
	"sync"
)

const signingKeyPrefix = "whsec_"

var errSigningKey = errors.New(`must be "whsec_" and base64, or several of those separated by spaces; ` +
	`make one with: echo "whsec_$(openssl rand -base64 32)"`)

// signer signs by the Standard Webhooks rules, once with each of its keys.
type signer struct {
	macs sync.Pool // Of *[]hash.Hash: keying an HMAC costs more than signing a small body.
}

func newSigner(secret string) (*signer, error) {
	var keys [][]byte
	for field := range strings.FieldsSeq(secret) {
		encoded, prefixed := strings.CutPrefix(field, signingKeyPrefix)
		key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
		if !prefixed || err != nil || len(key) == 0 {
			return nil, errSigningKey
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, errSigningKey
	}
	return &signer{macs: sync.Pool{New: func() any {
		macs := make([]hash.Hash, len(keys))
		for i, key := range keys {
			macs[i] = hmac.New(sha256.New, key)
		}
		return &macs
	}}}, nil
}

// sign returns the value of the webhook-signature header.
func (s *signer) sign(id, timestamp string, body []byte) string {
	macs, _ := s.macs.Get().(*[]hash.Hash)
	defer s.macs.Put(macs)

	prefix := []byte(id + "." + timestamp + ".")
	header := make([]byte, 0, 128)
	for _, mac := range *macs {
		mac.Reset()
		mac.Write(prefix)
		mac.Write(body)
		header = base64.StdEncoding.AppendEncode(append(header, " v1,"...), mac.Sum(nil))
	}
	return string(header[1:])
}
