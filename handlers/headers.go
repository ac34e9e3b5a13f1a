package handlers

import (
	"fmt"
	"maps"
	"net/textproto"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// expandHeaders returns a handler's headers with their secrets filled in, and apart from them the
// content type.
func expandHeaders(headers map[string]string, reserved []string, secrets *keyring) (map[string]string, string, error) {
	expanded, contentType := map[string]string{}, jsonType
	var seen []string
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		value, err := secrets.expand(headers[name])
		if err != nil {
			return nil, "", fmt.Errorf("header %q: %w", name, err)
		}
		if !httpguts.ValidHeaderFieldValue(value) {
			return nil, "", fmt.Errorf("header %q: the value holds a line break or a control character; remove it", name)
		}
		name = strings.TrimSpace(name)
		canonical := textproto.CanonicalMIMEHeaderKey(name)
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			return nil, "", fmt.Errorf("header %q is not a valid name; write it as in X-Api-Key", name)
		case slices.Contains(reserved, canonical):
			return nil, "", fmt.Errorf("header %q is set by pgdue; remove it from headers", name)
		case slices.Contains(seen, canonical):
			return nil, "", fmt.Errorf("header %q is given twice; keep one spelling", name)
		case canonical == "Content-Type":
			contentType = value
		default:
			expanded[name] = value
		}
		seen = append(seen, canonical)
	}
	return expanded, contentType, nil
}
