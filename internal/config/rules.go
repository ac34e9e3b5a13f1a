package config

import (
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"
	"time"
)

// rules say what each variable may hold. A rule's parse returns the value's standard spelling,
// or nothing if the value is wrong.
var rules = []struct {
	name  string
	parse func(string) string
	want  string
}{
	{"PGDUE_LISTEN", address, "an address such as :8080 or 127.0.0.1:8080, or off"},
	{"PGDUE_WORKERS", number(1, 100_000), "a whole number from 1 to 100000, such as 256"},
	{"PGDUE_MAX_CONNS", number(2, 1000), "a whole number from 2 to 1000, such as 8"},
	{"PGDUE_HANDLERS", names, "names separated by commas, such as cancel_unpaid,remind_unpaid"},
	{"PGDUE_MIGRATE", oneOf("true t yes y on 1", "false f no n off 0"), "true or false"},
	{"PGDUE_SHUTDOWN_TIMEOUT", duration, "a time above zero with its unit, such as 25s or 2m"},
	{"PGDUE_LOG_LEVEL", oneOf("debug", "info", "warn warning", "error"), "debug, info, warn or error"},
	{"PGDUE_LOG_FORMAT", oneOf("text", "json"), "text or json"},
}

// normalize respells values in place, and reports every wrong one.
func normalize(values map[string]string) error {
	var wrong []error
	for _, rule := range rules {
		given, set := values[rule.name]
		if !set {
			continue
		}
		if values[rule.name] = rule.parse(given); values[rule.name] == "" {
			wrong = append(wrong, fmt.Errorf("%s is %q; it must be %s", rule.name, given, rule.want))
		}
	}
	return errors.Join(wrong...)
}

func address(value string) string {
	if strings.EqualFold(value, Off) {
		return Off
	}
	if !strings.Contains(value, ":") {
		value = ":" + value
	}
	if _, port, err := net.SplitHostPort(value); err != nil || number(0, math.MaxUint16)(port) == "" {
		return ""
	}
	return value
}

func number(least, most int) func(string) string {
	return func(value string) string {
		n, err := strconv.Atoi(value)
		if err != nil || n < least || n > most {
			return ""
		}
		return strconv.Itoa(n) // without leading zeros, which envconfig reads as octal
	}
}

func names(value string) string {
	var list []string
	for name := range strings.SplitSeq(value, ",") {
		if name = strings.TrimSpace(name); name != "" {
			list = append(list, name)
		}
	}
	return strings.Join(list, ",")
}

func duration(value string) string {
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(value, " ", "")))
	if err != nil || d <= 0 {
		return ""
	}
	return d.String()
}

// oneOf takes the spellings of each choice, separated by spaces, with the standard one first.
func oneOf(choices ...string) func(string) string {
	standard := map[string]string{}
	for _, choice := range choices {
		spellings := strings.Fields(choice)
		for _, spelling := range spellings {
			standard[spelling] = spellings[0]
		}
	}
	return func(value string) string { return standard[strings.ToLower(value)] }
}
