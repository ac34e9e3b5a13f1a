package handlers

import (
	"fmt"
	"regexp"
	"strings"
)

const secretPrefix = "PGDUE_SECRET_" //nolint:gosec // The start of a variable's name.

var placeholder = regexp.MustCompile(`\$\{([^{}]*)\}`)

// readSecrets returns the PGDUE_SECRET_* variables by the name that handlers use for them.
func readSecrets(env map[string]string) (map[string]string, error) {
	secrets := map[string]string{}
	for variable, value := range env {
		name, isSecret := strings.CutPrefix(variable, secretPrefix)
		if !isSecret || strings.TrimSpace(value) == "" {
			continue
		}
		if strings.HasPrefix(strings.TrimSpace(value), signingKeyPrefix) {
			if _, err := newSigner(value); err != nil {
				return nil, fmt.Errorf("%s %w", variable, err)
			}
		}
		secrets[name] = value
	}
	return secrets, nil
}

// keyring is how one handler gets at secrets: whatever it hands out, its redactor hides.
// Errors never quote a value: they reach the log and the dashboard.
type keyring struct {
	*redactor
	values map[string]string
}

func newKeyring(values map[string]string) *keyring {
	k := &keyring{redactor: &redactor{}, values: values}
	for name, value := range values {
		// An endpoint or a Go function may know a secret that its handler does not name.
		if len(value) >= distinctiveLength {
			k.hideWithParts(value, "${"+name+"}")
		}
	}
	return k
}

func (k *keyring) lookup(name string) (string, error) {
	name = strings.TrimSpace(name)
	if _, exact := k.values[name]; !exact {
		name = strings.ToUpper(name)
	}
	value, found := k.values[name]
	if !found {
		return "", fmt.Errorf("%s%s is not set; set it in the daemon's environment", secretPrefix, name)
	}
	k.hideWithParts(value, "${"+name+"}")
	return value, nil
}

// expand replaces each ${NAME} in text with that secret, verbatim.
func (k *keyring) expand(text string) (expanded string, err error) {
	expanded = placeholder.ReplaceAllStringFunc(text, func(match string) string {
		value, missing := k.lookup(match[len("${") : len(match)-len("}")])
		if err == nil {
			err = missing
		}
		return value
	})
	return strings.TrimSpace(expanded), err
}
