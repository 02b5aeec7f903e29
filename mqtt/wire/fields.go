package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"unicode/utf8"
)

// decoder reads fields off a body. After its first failure it yields zero values, so that callers check once.
type decoder struct {
	header  Header
	version Version
	rest    []byte
	err     *Error
}

func newDecoder(header Header, body []byte, version Version) decoder {
	d := decoder{header: header, version: version, rest: body}
	// Like Mosquitto, this ignores the flags of pings and of acknowledgements other than PUBREL.
	if header.Type == PUBREL || header.Type == SUBSCRIBE || header.Type == UNSUBSCRIBE || header.Type == DISCONNECT {
		d.checkFlags()
	}
	return d
}

func (d *decoder) checkFlags() {
	// MQTT 3.1 leaves these bits unused, and sets DUP on whatever it repeats.
	if d.version != V31 && d.header.Flags != d.header.Type.fixedFlags() {
		d.fail(MalformedPacket, "its reserved flags are wrong")
	}
}

// skipRest ignores bytes after the last field, where they can hide nothing that matters.
func (d *decoder) skipRest() { d.rest = nil }

func (d *decoder) fail(reason Reason, text string) {
	if d.err == nil {
		d.err = &Error{Reason: reason, Text: fmt.Sprintf("bad %s: %s", d.header.Type, text)}
	}
	d.rest = nil
}

func (d *decoder) finish() error {
	if len(d.rest) > 0 {
		d.fail(MalformedPacket, "it has bytes after its last field")
	}
	if d.err != nil {
		return d.err
	}
	return nil
}

func (d *decoder) take(n int) []byte {
	if n > len(d.rest) {
		d.fail(MalformedPacket, "it ends in the middle of a field")
		return nil
	}
	field := d.rest[:n:n]
	d.rest = d.rest[n:]
	return field
}

func (d *decoder) number(size int) (value uint32) {
	for _, b := range d.take(size) {
		value = value<<8 | uint32(b)
	}
	return value
}

func (d *decoder) byte() byte     { return byte(d.number(1)) }
func (d *decoder) uint16() uint16 { return uint16(d.number(2)) }
func (d *decoder) binary() []byte { return d.take(int(d.uint16())) }
func (d *decoder) string() string { return string(d.text()) }

func (d *decoder) varint() (value uint32) {
	for shift := 0; shift < 28; shift += 7 {
		b := d.byte()
		value |= uint32(b&0x7f) << shift
		if b == 0 && shift > 0 {
			break
		}
		if b < 0x80 {
			return value
		}
	}
	d.fail(MalformedPacket, "a variable-length number is too long")
	return 0
}

func (d *decoder) text() []byte {
	field := d.binary()
	d.checkText(field)
	return field
}

func isText(field []byte) bool { return utf8.Valid(field) && bytes.IndexByte(field, 0) < 0 }

func (d *decoder) checkText(field []byte) {
	if !isText(field) {
		d.fail(MalformedPacket, "a string is not UTF-8 text without NUL")
	}
}

func (d *decoder) packetID() uint16 {
	id := d.uint16()
	if id == 0 {
		d.fail(ProtocolError, "its packet id is 0")
	}
	return id
}

func appendUint16(dst []byte, value uint16) []byte { return binary.BigEndian.AppendUint16(dst, value) }
func appendUint32(dst []byte, value uint32) []byte { return binary.BigEndian.AppendUint32(dst, value) }
func appendVarint(dst []byte, value int) []byte    { return binary.AppendUvarint(dst, uint64(value)) }

func appendField[T string | []byte](dst []byte, field T) []byte {
	return append(appendUint16(dst, uint16(len(field))), field...)
}

func appendPacket(dst []byte, kind Type, body []byte) []byte {
	dst = append(dst, byte(kind)<<4|kind.fixedFlags())
	return append(appendVarint(dst, len(body)), body...)
}

func varintSize(value int) int {
	size := 1
	for ; value >= 0x80; value >>= 7 {
		size++
	}
	return size
}

func bit(set bool, mask byte) byte {
	if set {
		return mask
	}
	return 0
}
