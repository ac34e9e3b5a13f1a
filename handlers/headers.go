package handlers

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// expandHeaders returns a handler's headers with their secrets filled in, and apart from them the
// content type.
func expandHeaders(headers map[string]string, secrets *keyring) (expanded map[string]string, contentType string, err error) {
	expanded, contentType = map[string]string{}, jsonType
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		value, err := secrets.expand(headers[name])
		if err != nil {
			return nil, "", fmt.Errorf("header %q: %w", name, err)
		}
		if !httpguts.ValidHeaderFieldValue(value) {
			return nil, "", fmt.Errorf("header %q: the value holds a line break or a control character; remove it", name)
		}
		if name = strings.TrimSpace(name); strings.EqualFold(name, "Content-Type") {
			contentType = value
		} else {
			expanded[name] = value
		}
	}
	return expanded, contentType, nil
}
