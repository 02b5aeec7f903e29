// Package wire reads and writes the packets of MQTT 3.1, 3.1.1 and 5.0.
//
// A Reader splits a stream into packets, and never allocates memory on the strength of a declared length. Decoding checks
// the rules that need no session state, except for harmless violations that Mosquitto also accepts. It never panics, and
// fails with an *Error that carries the reason code to answer with. Decoded byte slices point into the body.
package wire

import "fmt"

// Version is a protocol level, as CONNECT gives it.
type Version byte

// The versions that exist.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

func (v Version) String() string {
	switch v {
	case V31:
		return "3.1"
	case V311:
		return "3.1.1"
	case V5:
		return "5"
	}
	return fmt.Sprintf("level %d", byte(v))
}

// Type is a kind of packet.
type Type byte

// The packet types, in the order of their numbers.
const (
	CONNECT Type = iota + 1
	CONNACK
	PUBLISH
	PUBACK
	PUBREC
	PUBREL
	PUBCOMP
	SUBSCRIBE
	SUBACK
	UNSUBSCRIBE
	UNSUBACK
	PINGREQ
	PINGRESP
	DISCONNECT
	AUTH
)

func (t Type) String() string {
	return [16]string{"packet type 0", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP",
		"SUBSCRIBE", "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH"}[t&15]
}

// fixedFlags are the low bits of the first byte, for every type but PUBLISH.
func (t Type) fixedFlags() byte {
	if t == PUBREL || t == SUBSCRIBE || t == UNSUBSCRIBE {
		return 2
	}
	return 0
}

// MaxLength is the longest body that a header can declare.
const MaxLength = 1<<28 - 1

// Header is the start of a packet.
type Header struct {
	Type  Type
	Flags byte
	// Length is that of the body.
	Length int
}

// ParseHeader reads the header at the start of data, and returns its size: zero if more bytes are needed.
func ParseHeader(data []byte) (Header, int, error) {
	length := 0
	for i := 1; i < len(data); i++ {
		length |= int(data[i]&0x7f) << (7 * (i - 1))
		if data[i] < 0x80 {
			return Header{Type: Type(data[0] >> 4), Flags: data[0] & 15, Length: length}, i + 1, nil
		}
		if i == 4 {
			return Header{}, 0, Errorf(MalformedPacket, "the packet's length takes more than four bytes")
		}
	}
	return Header{}, 0, nil
}

// Packet is a pointer to any of this package's packet structs.
type Packet interface {
	// Append encodes the packet at the end of dst. Strings and binary fields must be under 64 KiB.
	Append(dst []byte, version Version) []byte
	decode(*decoder)
}

// Decode reads a packet of any type. A CONNECT gives its own version, and ignores the argument.
//
// Beside an error it may return the part that it could read, so that a refused CONNECT can be answered in
// its own version.
func Decode(header Header, body []byte, version Version) (Packet, error) {
	var packet Packet
	switch header.Type {
	case CONNECT:
		packet = &Connect{}
	case CONNACK:
		packet = &Connack{}
	case PUBLISH:
		packet = &Publish{}
	case PUBACK, PUBREC, PUBREL, PUBCOMP:
		packet = &Ack{}
	case SUBSCRIBE:
		packet = &Subscribe{}
	case UNSUBSCRIBE:
		packet = &Unsubscribe{}
	case SUBACK, UNSUBACK:
		packet = &Suback{}
	case PINGREQ, PINGRESP:
		packet = &Ping{}
	case DISCONNECT:
		packet = &Disconnect{}
	case AUTH:
		return nil, Errorf(ProtocolError, "AUTH was sent, but no authentication method was agreed")
	default:
		return nil, Errorf(MalformedPacket, "packet type 0 is reserved")
	}
	d := newDecoder(header, body, version)
	packet.decode(&d)
	return packet, d.finish()
}

// Ping is PINGREQ or PINGRESP.
type Ping struct{ Type Type }

func (p *Ping) decode(d *decoder) {
	p.Type = d.header.Type
	d.skipRest()
}

// Append implements Packet.
func (p *Ping) Append(dst []byte, _ Version) []byte { return appendPacket(dst, p.Type, nil) }
