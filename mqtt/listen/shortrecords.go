package listen

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"net"
	"slices"

	"golang.org/x/crypto/cryptobyte"
)

// A microcontroller that has no memory for TLS's 16 KiB records asks for shorter ones in its ClientHello. crypto/tls ignores
// the request, so two wrappers enforce it. shortWriter sits above crypto/tls and handles application data. recordSplitter
// sits below it and handles the handshake.

const (
	recordHeaderSize    = 5
	handshakeHeaderSize = 4
	maxRecordSize       = 16 << 10
	// maxHelloBytes bounds the bytes that are buffered until the ClientHello has been read, since a peer can delay that by
	// sending alerts. A small device's ClientHello is far shorter.
	maxHelloBytes = 32 << 10

	recordChangeCipherSpec = 20
	recordHandshake        = 22
	recordApplicationData  = 23

	extensionMaxFragmentLength = 1  // RFC 6066
	extensionRecordSizeLimit   = 28 // RFC 8449
)

// shortWriter cuts writes into pieces, of which crypto/tls makes one record each.
type shortWriter struct {
	net.Conn
	splitter *recordSplitter
}

func (w shortWriter) Write(p []byte) (written int, err error) {
	if w.splitter.limit == 0 {
		return w.Conn.Write(p)
	}
	for piece := range slices.Chunk(p, w.splitter.limit) {
		n, err := w.Conn.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// recordSplitter lies between crypto/tls and the socket. It cuts up the handshake's outgoing records, which changes nothing
// that the handshake signs.
type recordSplitter struct {
	net.Conn
	hello      []byte // what has been read, until configure has seen it
	configured bool
	limit      int // in bytes of plaintext; zero if the client has none

	// After the handshake only Write uses these, and crypto/tls makes one such call at a time.
	splitting bool
	suite     uint16
	keyLog    handshakeKeyLog
	resplit   *resplitter
}

// Read passes bytes through unchanged, and keeps a copy of the ClientHello for configure.
func (s *recordSplitter) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if !s.configured && len(s.hello) < maxHelloBytes {
		s.hello = append(s.hello, p[:n]...)
	}
	return n, err
}

// configure is called once the ClientHello has been read.
func (s *recordSplitter) configure(config *tls.Config, hello *tls.ClientHelloInfo) {
	s.limit, s.hello, s.configured = requestedLimit(s.hello), nil, true
	if s.limit == 0 {
		return
	}
	s.splitting, config.KeyLogWriter = true, &s.keyLog
	// A TLS 1.3 session ticket is encrypted under a key that the splitter does not have, so it cannot be split. Tickets are
	// turned off where one could be too long: if it would hold the client's certificates, or the limit is very small.
	config.SessionTicketsDisabled = slices.Contains(hello.SupportedVersions, tls.VersionTLS13) &&
		(config.ClientAuth != tls.NoClientCert || s.limit < 256)
}

// finish ends the splitting, and forgets the handshake's key.
func (s *recordSplitter) finish() { s.splitting, s.keyLog, s.resplit = false, handshakeKeyLog{}, nil }

// Write relies on crypto/tls writing whole records.
func (s *recordSplitter) Write(p []byte) (int, error) {
	if !s.splitting {
		return s.Conn.Write(p)
	}
	var out []byte
	for rest := p; len(rest) > 0; {
		size := recordHeaderSize + int(binary.BigEndian.Uint16(rest[3:]))
		var err error
		out, err = s.split(out, rest[:recordHeaderSize], rest[recordHeaderSize:size])
		if err != nil {
			return 0, err
		}
		rest = rest[size:]
	}
	_, err := s.Conn.Write(out)
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// split appends a record to out, as several if it is too long.
func (s *recordSplitter) split(out, header, body []byte) (_ []byte, err error) {
	switch {
	case !s.splitting:
	case header[0] == recordHandshake:
		if s.suite == 0 {
			s.suite = suiteOf(body)
		}
		for piece := range slices.Chunk(body, s.limit) {
			out = append(appendHeader(out, header, len(piece)), piece...)
		}
		return out, nil
	case header[0] == recordChangeCipherSpec && !isTLS13Suite(s.suite):
		s.finish() // only the short Finished is left
	case header[0] == recordApplicationData && s.keyLog.secret != nil:
		if s.resplit == nil {
			s.resplit, err = newResplitter(s.suite, s.keyLog.secret)
			if err != nil {
				return nil, err
			}
		}
		pieces, isHandshake := s.resplit.split(header, body, s.limit)
		if isHandshake {
			return append(out, pieces...), nil
		}
		s.finish()
	}
	return append(append(out, header...), body...), nil
}

func appendHeader(out, original []byte, length int) []byte {
	return binary.BigEndian.AppendUint16(append(out, original[:3]...), uint16(length))
}

// skipHelloStart passes over what a ClientHello and a ServerHello both begin with: the version, a random number and a session id.
func skipHelloStart(message *cryptobyte.String) bool {
	var sessionID cryptobyte.String
	return message.Skip(2+32) && message.ReadUint8LengthPrefixed(&sessionID)
}

func suiteOf(serverHello cryptobyte.String) (suite uint16) {
	_ = serverHello.Skip(handshakeHeaderSize) && skipHelloStart(&serverHello) && serverHello.ReadUint16(&suite)
	return suite
}

// requestedLimit reads the longest plaintext that a client takes in one record, from the records of its ClientHello. It is zero
// if the client takes any.
func requestedLimit(records cryptobyte.String) int {
	var joined bytes.Buffer
	for {
		var (
			kind uint8
			body cryptobyte.String
		)
		if !records.ReadUint8(&kind) || !records.Skip(2) || !records.ReadUint16LengthPrefixed(&body) {
			break
		}
		if kind == recordHandshake {
			joined.Write(body)
		}
	}
	var hello, suites, compressions, extensions cryptobyte.String
	message := cryptobyte.String(joined.Bytes())
	whole := message.Skip(1) && message.ReadUint24LengthPrefixed(&hello) && skipHelloStart(&hello) &&
		hello.ReadUint16LengthPrefixed(&suites) && hello.ReadUint8LengthPrefixed(&compressions) && hello.ReadUint16LengthPrefixed(&extensions)
	limit := maxRecordSize
	for whole {
		var (
			id    uint16
			value cryptobyte.String
		)
		whole = extensions.ReadUint16(&id) && extensions.ReadUint16LengthPrefixed(&value)
		switch {
		case id == extensionMaxFragmentLength && len(value) == 1 && value[0] >= 1 && value[0] <= 4:
			limit = min(limit, 256<<value[0])
		case id == extensionRecordSizeLimit && len(value) == 2:
			// In TLS 1.3 the size includes a byte for the record's type.
			if size := int(binary.BigEndian.Uint16(value)); size >= 64 && size < maxRecordSize {
				limit = min(limit, size-1)
			}
		}
	}
	if limit == maxRecordSize {
		return 0
	}
	return limit
}
