package cron

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // for machines and images that have no zone files
)

var wordStart = regexp.MustCompile(`(^|[/_-])[a-z]`)

// Zone loads an IANA time zone. The name may be in any letter case if its own is a regular one,
// as in UTC and America/New_York.
func Zone(name string) (*time.Location, error) {
	name = strings.TrimSpace(name)
	capitalized := wordStart.ReplaceAllStringFunc(strings.ToLower(name), strings.ToUpper)
	// To the time package these two mean UTC and this machine's zone.
	if name != "" && capitalized != "Local" {
		for _, spelling := range []string{name, capitalized, strings.ToUpper(name)} {
			if zone, err := time.LoadLocation(spelling); err == nil {
				return zone, nil
			}
		}
	}
	return nil, fmt.Errorf("timezone %q is not known; give an IANA name, such as Europe/Paris or UTC", name)
}
