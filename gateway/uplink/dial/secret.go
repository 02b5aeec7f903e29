package dial

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"layover/internal/problem"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxSecretBytes = 65535 // the longest password that MQTT can carry

// ReadSecret reads a password or token: one line of text, without the blanks around it. Its errors name
// the file and never quote it.
func ReadSecret(file string) (string, error) {
	text, err := readText(file, maxSecretBytes)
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

// readText reads a file as UTF-8, or as whatever its byte order mark says.
func readText(file string, limit int64) ([]byte, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, textunicode.BOMOverride(transform.Nop)), limit+1))
	if err == nil && int64(len(text)) > limit {
		return nil, fmt.Errorf("%s is longer than %d bytes", file, limit)
	}
	return text, err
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
