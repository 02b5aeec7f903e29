package codec

import (
	"bytes"
	"strings"
)

// A template is a value's text with each number replaced by a mark.
const (
	fieldMark    = 0
	checksumMark = 1

	maxTemplatedBytes = 8 << 10
	maxFields         = 512
)

// Classes of bytes. The zero class is everything else.
const (
	classDigit = 1 << iota
	classLowerHex
	classUpperHex
	classLetter // the other letters of ASCII
)

var classes = func() (table [256]uint8) {
	for class, members := range map[uint8]string{
		classDigit:    "0123456789",
		classLowerHex: "abcdef",
		classUpperHex: "ABCDEF",
		classLetter:   "ghijklmnopqrstuvwxyzGHIJKLMNOPQRSTUVWXYZ",
	} {
		for _, b := range []byte(members) {
			table[b] = class
		}
	}
	return table
}()

// parser splits a value into its template and its numbers. Decoders use it too, so its rules are part of the format.
type parser struct {
	template []byte
	tokens   []token
	taken    int // how many bytes of the value template and tokens cover so far
}

// parse reports whether data can have a template. The results last until the next call.
func (p *parser) parse(data []byte) bool {
	p.template, p.tokens, p.taken = p.template[:0], p.tokens[:0], 0
	if len(data) > maxTemplatedBytes || bytes.IndexByte(data, fieldMark) >= 0 || bytes.IndexByte(data, checksumMark) >= 0 {
		return false
	}
	body, lineEnd, hasChecksum := cutChecksum(data)
	for i := 0; i < len(body) && len(p.tokens) <= maxFields; {
		switch {
		case classes[body[i]] != 0:
			i = p.parseWord(body, i)
		case body[i] == '-' && isDigitAt(body, i+1) && (i == 0 || classes[body[i-1]] == 0):
			i = p.parseDecimal(body, i)
		default:
			i++
		}
	}
	p.template = append(p.template, body[p.taken:]...)
	if hasChecksum {
		p.template = append(append(p.template, checksumMark), lineEnd...)
	}
	return len(p.tokens) <= maxFields
}

// parseWord takes the numbers in the run of letters and digits at start, and returns where it stopped.
func (p *parser) parseWord(data []byte, start int) int {
	end, seen := start, uint8(0)
	for end < len(data) && classes[data[end]] != 0 {
		seen |= classes[data[end]]
		end++
	}
	letters := seen &^ classDigit
	switch {
	case letters == classLowerHex && end-start > 1:
		p.parseHex(data[:end], start, lowerHex)
	case letters == classUpperHex && end-start > 1:
		p.parseHex(data[:end], start, upperHex)
	case seen&classDigit != 0:
		for i := start; i < end && len(p.tokens) <= maxFields; {
			if isDigitAt(data, i) {
				i = p.parseDecimal(data, i)
			} else {
				i++
			}
		}
	}
	// The last number may have gone on past a point.
	return max(end, p.taken)
}

// parseDecimal takes the number at start, and returns where it ends. Digits beyond the most that fit are left for
// the next number.
func (p *parser) parseDecimal(data []byte, start int) int {
	t := token{number: number{format: format{width: 1}}}
	negative := data[start] == '-'
	first := start + boolIndex(negative)
	i := first
	for ; isDigitAt(data, i) && t.digits < maxDecimalDigits; i++ {
		t.value = t.value*10 + uint64(data[i]-'0')
		t.digits++
	}
	if data[first] == '0' {
		t.width = t.digits
	}
	if t.digits < maxDecimalDigits && isDigitAt(data, i+1) && data[i] == '.' {
		for i++; isDigitAt(data, i) && t.digits+t.decimals < maxDecimalDigits; i++ {
			t.value = t.value*10 + uint64(data[i]-'0')
			t.decimals++
		}
	}
	if negative {
		t.value = ^t.value
	}
	p.add(t, data, start, i)
	return i
}

// parseHex parses data[start:] as hex numbers of at most maxHexDigits each.
func (p *parser) parseHex(data []byte, start int, n notation) {
	for start < len(data) && len(p.tokens) <= maxFields {
		end := min(start+maxHexDigits, len(data))
		t := token{number: number{format: format{notation: n, width: 1}}, digits: uint8(end - start)}
		for _, b := range data[start:end] {
			t.value = t.value<<4 | uint64(b&15+b>>6*9) // a letter of either case has bit 6 set, and counts from 1
		}
		if data[start] == '0' {
			t.width = t.digits
		}
		p.add(t, data, start, end)
		start = end
	}
}

// add takes the token that is written at data[start:end], and the text before it.
func (p *parser) add(t token, data []byte, start, end int) {
	p.template = append(append(p.template, data[p.taken:start]...), fieldMark)
	p.tokens = append(p.tokens, t)
	p.taken = end
}

func isDigitAt(data []byte, i int) bool { return i < len(data) && data[i]-'0' <= 9 }

// cutChecksum splits data around a correct checksum at the end of its line, if it has one.
func cutChecksum(data []byte) (body, lineEnd []byte, found bool) {
	line := bytes.TrimSuffix(bytes.TrimSuffix(data, []byte("\n")), []byte("\r"))
	end := len(line) - 2
	if end < 2 || line[end-1] != '*' || [2]byte(line[end:]) != checksum(line[:end]) {
		return data, nil, false
	}
	return line[:end], data[len(line):], true
}

// checksum is the XOR of the bytes between the first and the last, in upper-case hex.
func checksum(body []byte) [2]byte {
	const digits = "0123456789ABCDEF"
	var sum byte
	for i := 1; i < len(body)-1; i++ {
		sum ^= body[i]
	}
	return [2]byte{digits[sum>>4], digits[sum&15]}
}

// render undoes parse. It reuses buffer.
func render(buffer []byte, template string, fields []field) []byte {
	out := buffer[:0]
	for i := range fields {
		mark := strings.IndexByte(template, fieldMark)
		out = fields[i].appendTo(append(out, template[:mark]...))
		template = template[mark+1:]
	}
	mark := strings.IndexByte(template, checksumMark)
	if mark >= 0 {
		out = append(out, template[:mark]...)
		sum := checksum(out)
		out, template = append(out, sum[:]...), template[mark+1:]
	}
	return append(out, template...)
}
