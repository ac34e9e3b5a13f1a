package handlers

import (
	"errors"
	"fmt"
	"net/mail"
	"strings"
	"unicode"

	"golang.org/x/net/idna"
)

const (
	// maxAddress is the limit of RFC 5321, in bytes.
	maxAddress = 254
	// maxName is how many characters of a name are kept, so that it fits a header's line.
	maxName = 200
)

// In email_to only the template's own text separates recipients, and a name from its address. The
// same characters in a value travel as control characters, so that no value can add a recipient.
var (
	disguise = strings.NewReplacer(",", "\x01", "<", "\x02", `"`, "\x03")
	reveal   = strings.NewReplacer("\x01", ",", "\x02", "<", "\x03", `"`)
)

func escapeRecipient(value string) string { return disguise.Replace(oneLine(value)) }

// oneLine replaces line breaks and other control characters with spaces.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}

// parseRecipients reads what email_to rendered.
func parseRecipients(list string) ([]*mail.Address, error) {
	var addresses []*mail.Address
	for _, entry := range splitOutsideQuotes(list) {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		nameEnd := max(0, strings.LastIndex(entry, "<"))
		address, err := parseAddress(reveal.Replace(entry[nameEnd:]))
		if err != nil {
			return nil, fmt.Errorf("email_to: %w", err)
		}
		if name := strings.Trim(entry[:nameEnd], "\" \t\r\n"); name != "" {
			address.Name = displayName(reveal.Replace(name))
		}
		addresses = append(addresses, address)
	}
	if len(addresses) == 0 {
		return nil, errors.New("email_to gives no address for this task")
	}
	return addresses, nil
}

func splitOutsideQuotes(list string) (entries []string) {
	start, quoted := 0, false
	for i, char := range list {
		if quoted = quoted != (char == '"'); char == ',' && !quoted {
			entries, start = append(entries, list[start:i]), i+1
		}
	}
	return append(entries, list[start:])
}

// parseAddress reads one address, and puts its domain in the ASCII form that every server takes.
func parseAddress(text string) (*mail.Address, error) {
	address, err := mail.ParseAddress(text)
	if err == nil {
		address.Name = displayName(address.Name)
		address.Address, err = withASCIIDomain(address.Address)
	}
	if err != nil || len(address.Address) > maxAddress || strings.ContainsFunc(address.Address, unicode.IsControl) {
		return nil, fmt.Errorf("%.200q is not one address such as ann@example.com or Ann <ann@example.com>", text)
	}
	return address, nil
}

func withASCIIDomain(address string) (string, error) {
	domainStart := strings.LastIndex(address, "@") + 1
	if isASCII(address[domainStart:]) {
		return address, nil
	}
	domain, err := idna.Lookup.ToASCII(address[domainStart:])
	if err == nil {
		// Some characters become dots or nothing, which may leave no valid domain.
		_, err = mail.ParseAddress("a@" + domain)
	}
	return address[:domainStart] + domain, err
}

// displayName leaves what the libraries can write in a header. They fold a run of spaces into empty
// lines, and leave a backslash bare among encoded characters, where it is not allowed.
func displayName(name string) string {
	name = strings.Join(strings.Fields(oneLine(name)), " ")
	if len(name) > maxName {
		name = fmt.Sprintf("%.*s", maxName, name)
	}
	if !isASCII(name) {
		name = strings.ReplaceAll(name, `\`, "＼")
	}
	return name
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(char rune) bool { return char > unicode.MaxASCII })
}
