package wire

import (
	"bytes"
	"io"
)

// initialBufferSize is small, since most of a broker's connections are nearly idle.
const initialBufferSize = 512

// Reader splits a stream into packets. Its memory grows with the bytes that arrive, not with the length that a header
// declares.
type Reader struct {
	stream io.Reader
	// buffer doubles whenever the stream fills it, up to maxBuffer. Its bytes from start to end are unread.
	buffer     []byte
	start, end int
	maxBuffer  int
	// borrowed says that the last body from Next points into the buffer.
	borrowed bool
}

// NewReader reads through a buffer that grows up to the given size.
func NewReader(stream io.Reader, maxBuffer int) *Reader {
	return &Reader{stream: stream, maxBuffer: maxBuffer}
}

// Buffered is how many bytes have arrived beyond the last packet.
func (r *Reader) Buffered() int { return r.end - r.start }

// Has reports whether the next packet is of a type, and all of it has arrived. It does not wait.
func (r *Reader) Has(kind Type) bool {
	header, size, _ := ParseHeader(r.buffer[r.start:r.end]) // size is zero for a bad one
	return size > 0 && header.Type == kind && size+header.Length <= r.Buffered()
}

// Rest returns a reader of the buffered bytes followed by stream. The Reader must not be used afterwards.
func (r *Reader) Rest(stream io.Reader) io.Reader {
	return io.MultiReader(bytes.NewReader(r.buffer[r.start:r.end]), stream)
}

// peek waits until count bytes are unread, and returns all the unread bytes. count must not exceed maxBuffer.
func (r *Reader) peek(count int) ([]byte, error) {
	for r.Buffered() < count {
		unread := r.buffer[r.start:r.end]
		if r.end == len(r.buffer) && len(r.buffer) < r.maxBuffer {
			r.buffer = make([]byte, min(max(initialBufferSize, 2*len(r.buffer)), r.maxBuffer))
		}
		r.start, r.end = 0, copy(r.buffer, unread)
		n, err := r.stream.Read(r.buffer[r.end:])
		r.end += n
		if n == 0 && err != nil { // an error that came with bytes will come again
			return nil, err
		}
	}
	return r.buffer[r.start:r.end], nil
}

// FirstByte returns the next byte without consuming it, so that another protocol can be told from MQTT.
func (r *Reader) FirstByte() (byte, error) {
	unread, err := r.peek(1)
	if err != nil {
		return 0, err
	}
	return unread[0], nil
}

// Header waits for the next packet's header, and returns it with its size. It consumes nothing.
func (r *Reader) Header() (header Header, size int, err error) {
	for count := 2; size == 0 && err == nil; count++ {
		var unread []byte
		if unread, err = r.peek(count); err == nil {
			header, size, err = ParseHeader(unread)
		}
	}
	return header, size, err
}

// Body consumes the packet that Header returned. The body is valid until the next call. If the packet is larger than
// the buffer, only its start is returned, and the caller must read the rest from the stream.
func (r *Reader) Body(header Header, headerSize int) ([]byte, error) {
	size := min(headerSize+header.Length, r.maxBuffer)
	unread, err := r.peek(size)
	if err != nil {
		return nil, err
	}
	r.start += size
	return unread[headerSize:size:size], nil
}

// Next returns a packet's header, and at most limit bytes of its body; the rest is skipped. The body is valid
// until the next call, unless it is passed to Keep.
func (r *Reader) Next(limit int) (Header, []byte, error) {
	header, size, err := r.Header()
	if err != nil {
		return header, nil, err
	}
	body, err := r.Body(header, size)
	wanted := min(header.Length, limit)
	r.borrowed = len(body) >= wanted
	for err == nil && len(body) < wanted {
		grown := make([]byte, min(wanted, 4*len(body)))
		_, err = io.ReadFull(r.stream, grown[copy(grown, body):])
		body = grown
	}
	if err == nil && len(body) < header.Length {
		_, err = io.CopyN(io.Discard, r.stream, int64(header.Length-len(body)))
	}
	if err != nil {
		return header, nil, err
	}
	return header, body[:wanted], nil
}

// Keep returns the body from the last Next in memory that the caller owns. It copies only if the body is in the buffer.
func (r *Reader) Keep(body []byte) []byte {
	if r.borrowed {
		return bytes.Clone(body)
	}
	return body
}

// Read decodes the next packet, in memory of its own.
func (r *Reader) Read(version Version) (Packet, error) {
	header, body, err := r.Next(MaxLength)
	if err != nil {
		return nil, err
	}
	return Decode(header, r.Keep(body), version)
}
