package handlers

import (
	"errors"
	"fmt"
	"net/mail"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/net/idna"
)

// In email_to only the template's own text separates recipients, and a name from its address. The
// same characters in a value travel as control characters, so that no value can add a recipient.
var (
	disguise  = strings.NewReplacer(",", "\x01", "<", "\x02", `"`, "\x03")
	reveal    = strings.NewReplacer("\x01", ",", "\x02", "<", "\x03", `"`)
	recipient = regexp.MustCompile(`(?:"[^"]*"|[^,])+`)
)

func escapeRecipient(value string) string { return disguise.Replace(oneLine(value)) }

// oneLine replaces line breaks and other control characters with spaces.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}

// parseRecipients reads what email_to rendered.
func parseRecipients(list string) ([]*mail.Address, error) {
	var addresses []*mail.Address
	for _, entry := range recipient.FindAllString(list, -1) {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		nameEnd := max(0, strings.LastIndex(entry, "<"))
		address, err := parseAddress(reveal.Replace(entry[nameEnd:]))
		if err != nil {
			return nil, fmt.Errorf("email_to: %w", err)
		}
		if name := strings.Trim(entry[:nameEnd], "\" \t\r\n"); name != "" {
			address.Name = oneLine(reveal.Replace(name))
		}
		addresses = append(addresses, address)
	}
	if len(addresses) == 0 {
		return nil, errors.New("email_to gives no address for this task")
	}
	return addresses, nil
}

// parseAddress reads one address, and puts its domain in the ASCII form that every server takes.
func parseAddress(text string) (*mail.Address, error) {
	address, err := mail.ParseAddress(text)
	if err == nil {
		domainStart := strings.LastIndex(address.Address, "@") + 1
		if domain := address.Address[domainStart:]; !isASCII(domain) {
			domain, err = idna.Lookup.ToASCII(domain)
			address.Address = address.Address[:domainStart] + domain
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%.200q is not one address such as ann@example.com or Ann <ann@example.com>", text)
	}
	return address, nil
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(char rune) bool { return char > unicode.MaxASCII })
}
