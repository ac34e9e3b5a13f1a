package admin

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// mishap is a task that is dead or being retried, and why.
type mishap struct {
	ID             int64
	Handler, Error string
	At             pgtype.Timestamptz
}

// pattern is the error with … for each word that has a digit, such as an id, a port or a time.
// An HTTP status stays. It is not a regexp, since a page makes thousands of patterns.
func (m mishap) pattern() string {
	var pattern strings.Builder
	for rest := m.Error; rest != ""; {
		end := strings.IndexFunc(rest, func(r rune) bool {
			return (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && r != '-' && r != '_'
		})
		if end < 0 {
			end = len(rest)
		}
		word := rest[:max(end, 1)]
		rest = rest[len(word):]
		if strings.ContainsAny(word, "0123456789") && !strings.HasSuffix(pattern.String(), "HTTP ") {
			word = "…"
		}
		pattern.WriteString(word)
	}
	return pattern.String()
}

// group is a handler's mishaps with one pattern.
type group struct {
	Handler, Pattern string
	// Shown is the error itself if it is the same for all, and otherwise the pattern.
	Shown           string
	Tasks           count
	Example         int64
	FirstAt, LastAt pgtype.Timestamptz
}

// groupByError returns the largest group first. Its times are right for mishaps given newest first.
func groupByError(mishaps []mishap) []*group {
	var groups []*group
	known := map[[2]string]*group{}
	for _, m := range mishaps {
		key := [2]string{m.Handler, m.pattern()}
		g := known[key]
		if g == nil {
			g = &group{Handler: m.Handler, Pattern: key[1], Shown: m.Error, Example: m.ID, LastAt: m.At}
			known[key], groups = g, append(groups, g)
		}
		if g.Shown != m.Error {
			g.Shown = g.Pattern
		}
		g.Tasks.N++
		g.FirstAt = m.At
	}
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Compare(b.Tasks.N, a.Tasks.N) })
	return groups
}

func idsOf(mishaps []mishap) []int64 {
	ids := make([]int64, len(mishaps))
	for i, m := range mishaps {
		ids[i] = m.ID
	}
	return ids
}
