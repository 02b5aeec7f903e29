package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
)

// WriteJSON writes a value and a newline. It escapes every character that a terminal might act on, which
// encoding/json does only for ASCII.
func WriteJSON[T any](out io.Writer, value T, indent string) error {
	var plain bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	text := plain.Bytes()
	unsafe := func(r rune) bool { return r > '~' && !unicode.IsGraphic(r) }
	if bytes.ContainsFunc(text, unsafe) {
		text = nil
		for _, r := range plain.String() {
			if !unsafe(r) {
				text = append(text, string(r)...)
				continue
			}
			for _, unit := range utf16.AppendRune(nil, r) {
				text = fmt.Appendf(text, `\u%04x`, unit)
			}
		}
	}
	_, err := out.Write(text)
	return err
}
