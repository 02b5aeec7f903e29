package uplink

import (
	"errors"
	"net/url"
	"strings"
	"unicode"

	"layover/gateway/uplink/dial"
	"layover/internal/printable"
	"layover/internal/problem"
)

// Fault is an error that knows which problem it is a sign of. Any other error counts as problem.UpstreamUnreachable.
type Fault = dial.Fault

// CodeOf names the problem that an error is a sign of.
func CodeOf(err error) problem.Code {
	if fault, ok := errors.AsType[*Fault](err); ok {
		return fault.Code
	}
	return problem.UpstreamUnreachable
}

// Address is a URL as it may be shown: scheme, host and port. Webhooks keep secrets even in the path.
func Address(u *url.URL) string {
	return u.Scheme + "://" + u.Host
}

// Excerpt makes text from the other side fit for a log, a terminal or a parked message's reason: one
// short line of printable characters.
func Excerpt(text string) string {
	words := strings.FieldsFunc(strings.ToValidUTF8(printable.Clip(text, 300), ""), func(r rune) bool {
		return r == ' ' || !unicode.IsPrint(r)
	})
	return strings.Join(words, " ")
}
