// Package note defines what a route stores with a message, in queue.Message.Note, for the uplink that sends it. The note is
// fixed when the message is queued. A message that is sent again therefore makes the same point, row or record, even if the
// routes have changed since.
package note

import (
	"bytes"
	"strings"
)

// Note is a route's settings for one message, with the placeholders filled in. Its text is UTF-8.
type Note struct {
	// Stamp is the payload field for the receive time.
	Stamp string
	// Measurement is empty for the default.
	Measurement string
	// Tags are sorted by name. One whose value came out empty is left out.
	Tags []Tag
}

// Tag is a tag of a point, a column of a row or a header of a record.
type Tag struct{ Name, Value string }

// separator is a byte that UTF-8 never has. The stored form is the stamp, the measurement, and each tag's name and
// value, with a separator between them. A stamp alone is thus stored as it is.
const separator = "\xff"

// Encode gives the stored form, which is nil for an empty note.
func (n Note) Encode() []byte {
	encoded := append([]byte(nil), n.Stamp...)
	if n.Measurement == "" && len(n.Tags) == 0 {
		return encoded
	}
	add := func(text string) {
		encoded = append(append(encoded, separator...), strings.ReplaceAll(text, separator, "\uFFFD")...)
	}
	add(n.Measurement)
	for _, tag := range n.Tags {
		add(tag.Name)
		add(tag.Value)
	}
	return encoded
}

// Decode undoes Encode.
func Decode(encoded []byte) (n Note) {
	var rest string
	n.Stamp, rest, _ = strings.Cut(string(encoded), separator)
	n.Measurement, rest, _ = strings.Cut(rest, separator)
	for rest != "" {
		var tag Tag
		tag.Name, rest, _ = strings.Cut(rest, separator)
		tag.Value, rest, _ = strings.Cut(rest, separator)
		n.Tags = append(n.Tags, tag)
	}
	return n
}

// Stamp gives the Stamp of an encoded note, without decoding the rest.
func Stamp(encoded []byte) string {
	stamp, _, _ := bytes.Cut(encoded, []byte(separator))
	return string(stamp)
}
