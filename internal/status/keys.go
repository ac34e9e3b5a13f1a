package status

import (
	"slices"
	"strings"
)

// KeySpellings returns what a typed or pasted key may mean, the likeliest first. A key is exact,
// so each is to be tried only if those before it have no tasks.
func KeySpellings(typed string) []string {
	key := BareKey(typed)
	return slices.Compact([]string{typed, strings.TrimSpace(typed), key, strings.ToLower(key), strings.ToUpper(key)})
}

// BareKey drops what pasting adds: outer spaces, and the # of "order #42".
func BareKey(typed string) string { return strings.TrimPrefix(strings.TrimSpace(typed), "#") }
