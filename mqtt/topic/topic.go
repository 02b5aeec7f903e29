// Package topic holds MQTT's rules for topic names and filters.
package topic

import (
	"errors"
	"strings"
	"unicode/utf8"
)

// MaxLength is the longest name or filter that the protocol can carry, in bytes.
const MaxLength = 65535

func checkText(text string) error {
	switch {
	case text == "":
		return errors.New("it is empty")
	case len(text) > MaxLength:
		return errors.New("it is longer than 65,535 bytes")
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		return errors.New("it is not UTF-8 text without NUL")
	}
	return nil
}

// CheckName says why a message cannot be published to name, if it cannot.
func CheckName(name string) error {
	if strings.ContainsAny(name, "+#") {
		return errors.New("it has a wildcard (+ or #)")
	}
	return checkText(name)
}

// CheckFilter says why filter cannot be subscribed to, if it cannot.
func CheckFilter(filter string) error {
	for rest, more := filter, true; more; {
		var level string
		level, rest, more = strings.Cut(rest, "/")
		if strings.Contains(level, "#") && (level != "#" || more) {
			return errors.New("# must stand alone in the last level")
		}
		if strings.Contains(level, "+") && level != "+" {
			return errors.New("+ must stand alone in its level")
		}
	}
	return checkText(filter)
}

// Match reports whether a valid filter matches a name. A leading wildcard does not match a leading $.
func Match(filter, name string) bool {
	if strings.HasPrefix(name, "$") && !strings.HasPrefix(filter, "$") {
		return false
	}
	for {
		want, filterRest, filterMore := strings.Cut(filter, "/")
		if want == "#" {
			return true
		}
		level, nameRest, nameMore := strings.Cut(name, "/")
		if want != "+" && want != level {
			return false
		}
		if !filterMore || !nameMore {
			return !nameMore && (!filterMore || filterRest == "#")
		}
		filter, name = filterRest, nameRest
	}
}
