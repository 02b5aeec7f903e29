// Package printable makes text that others have chosen safe to show.
package printable

import (
	"strconv"
	"strings"
	"unicode"
)

// Escape writes each unprintable character as a Go escape, so that the text stays on one line of a terminal or a comment.
func Escape(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// Clip cuts text that is longer than most bytes, between two characters, and adds "...".
func Clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}
