package postgres

import (
	"bytes"
	"encoding/json"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// These are well within what jsonb takes, even on a server with a small stack.
const (
	maxJSONBytes = 16 << 20
	maxJSONDepth = 500
	// maxDigits bounds both the length of a number and its exponent, since jsonb prints every digit.
	maxDigits = 1000
)

const byteOrderMark = "\uFEFF"

// jsonStart says where a payload's JSON starts, which is behind any byte order mark. ok is false unless a database with
// that encoding can hold it as jsonb. To send any other would fail the whole statement.
func jsonStart(payload []byte, encoding string) (offset int, ok bool) {
	text := bytes.TrimPrefix(payload, []byte(byteOrderMark))
	ok = len(text) <= maxJSONBytes && json.Valid(text) && utf8.Valid(text) && fitsJSONB(text, encoding)
	return len(payload) - len(text), ok
}

// fitsJSONB reports whether jsonb can hold text, which must be valid JSON.
func fitsJSONB(text []byte, encoding string) bool {
	depth := 0
	for len(text) > 0 {
		length, fits := 1, true
		switch c := text[0]; {
		case c == '{' || c == '[':
			depth++
			fits = depth <= maxJSONDepth
		case c == '}' || c == ']':
			depth--
		case c == '"':
			length, fits = scanString(text, encoding)
		case '0' <= c && c <= '9':
			length, fits = scanNumber(text)
		}
		if !fits {
			return false
		}
		text = text[length:]
	}
	return true
}

// scanString gives the length of the JSON string at the start of text. fits is false if the string has \u0000, half a
// surrogate pair, or a character that the database's encoding may lack. SQL_ASCII takes any raw bytes, but no escape for a
// character beyond ASCII.
func scanString(text []byte, encoding string) (length int, fits bool) {
	for i := 1; ; i++ {
		switch c := text[i]; {
		case c == '"':
			return i + 1, true
		case c >= utf8.RuneSelf && encoding != "UTF8" && encoding != "SQL_ASCII":
			return 0, false
		case c != '\\':
		case text[i+1] != 'u':
			i++
		default:
			r := escapedRune(text[i:])
			if utf16.IsSurrogate(r) {
				i += escapeBytes
				if utf16.DecodeRune(r, escapedRune(text[i:])) == utf8.RuneError {
					return 0, false
				}
			}
			if r == 0 || r >= utf8.RuneSelf && encoding != "UTF8" {
				return 0, false
			}
			i += escapeBytes - 1
		}
	}
}

const escapeBytes = len(`\u0000`)

// escapedRune reads a \u escape at the start of text, and gives zero if there is none.
func escapedRune(text []byte) rune {
	if !bytes.HasPrefix(text, []byte(`\u`)) {
		return 0
	}
	code, _ := strconv.ParseUint(string(text[2:escapeBytes]), 16, 16) // the JSON is valid
	return rune(code)
}

func scanNumber(text []byte) (length int, fits bool) {
	exponentAt := 0
	for ; length < len(text); length++ {
		if c := text[length]; c == 'e' || c == 'E' {
			exponentAt = length + 1
		} else if (c < '0' || c > '9') && c != '.' && c != '+' && c != '-' {
			break
		}
	}
	if exponentAt == 0 || length > maxDigits {
		return length, length <= maxDigits
	}
	exponent, err := strconv.Atoi(string(text[exponentAt:length]))
	return length, err == nil && -maxDigits <= exponent && exponent <= maxDigits
}
