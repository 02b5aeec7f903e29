package dial

import (
	"fmt"
	"strings"
	"unicode"

	"layover/internal/problem"
	"layover/internal/textfile"
)

const maxSecretBytes = 65535 // the longest password that MQTT can carry

// ReadSecret reads a password or token: one line of text, without the blanks around it. Its errors name
// the file and never quote it.
func ReadSecret(file string) (string, error) {
	text, err := textfile.Read(file, maxSecretBytes)
	secret := strings.TrimSpace(string(text))
	switch {
	case err != nil:
	case secret == "":
		err = fmt.Errorf("%s is empty", file)
	case strings.ContainsFunc(secret, unicode.IsControl):
		err = fmt.Errorf("%s must hold one line of text", file)
	default:
		return secret, nil
	}
	return "", &Fault{Code: problem.UpstreamCredentials, Err: err}
}

// ReadPassword gives the password that is in a file, or if there is no file, the one given.
func ReadPassword(given, file string) (string, error) {
	if file == "" {
		return given, nil
	}
	password, err := ReadSecret(file)
	if err != nil {
		return "", fmt.Errorf("password_file: %w", err)
	}
	return password, nil
}
