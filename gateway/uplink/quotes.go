package uplink

import "regexp"

// quoteLead matches the part of an error that layover writes itself: an HTTP status, an SQLSTATE, an MQTT reason code, or
// the words for invalid line protocol. The text after it comes from an upstream or an encoder, and may repeat the payload,
// as InfluxDB's errors do.
const quoteLead = `(HTTP \d{3}[A-Za-z '-]*|SQLSTATE \w{5}|\(0x[0-9A-F]{2}\)|not valid line protocol): `

const withheld = "$1 (the rest may quote a payload, so it needs manage = true)"

var (
	quoteInText = regexp.MustCompile(`(?s)` + quoteLead + `.*`)
	quoteInJSON = regexp.MustCompile(quoteLead + `(?:[^"\\]|\\.)*`)
)

// WithoutQuote cuts a text where it starts to quote an upstream, for an office that may not see payloads.
func WithoutQuote(text string) string { return quoteInText.ReplaceAllString(text, withheld) }

// JSONWithoutQuotes is WithoutQuote for each string in a JSON text.
func JSONWithoutQuotes(text []byte) []byte { return quoteInJSON.ReplaceAll(text, []byte(withheld)) }
