package uplink

import (
	"encoding/base64"
	"errors"
	"unicode/utf8"
)

// ErrEmpty is the error for a message that holds nothing that its upstream can store. It is dropped, and counted.
var ErrEmpty = errors.New("it has nothing to write")

// Preview is what a message becomes at an upstream, for check --message.
type Preview struct {
	// Form names what the message becomes, in words that can follow "as", such as "a row in messages".
	Form string `json:"form,omitempty"`
	// Parts are its columns, headers and the like, in order. They hold no secret, and need not be printable.
	Parts []Part `json:"parts,omitempty"`
}

// Part is one line of a Preview.
type Part struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Add appends a part.
func (p *Preview) Add(name, value string) { p.Parts = append(p.Parts, Part{name, value}) }

// AddBytes appends a part that may not be text, and is then shown in base64.
func (p *Preview) AddBytes(name string, value []byte) {
	if utf8.Valid(value) {
		p.Add(name, string(value))
	} else {
		p.Add(name+" (base64)", base64.StdEncoding.EncodeToString(value))
	}
}
