package uplink

import "regexp"

// quoteLead is layover's own start of an error, after which come an upstream's or an encoder's words. Those may repeat
// the payload, as InfluxDB's do. It is an HTTP status, an SQLSTATE, an MQTT reason code, or the fault of a line.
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
