package link

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"sync"
	"time"
)

// checkedBit, in a frame's first byte, says that a checksum follows the body.
const checkedBit = 0x80

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Conn reads and writes frames. One goroutine may read while any number write. Deadlines and closing are the caller's.
type Conn struct {
	began time.Time

	reader      *bufio.Reader
	readSum     uint32
	readChecked bool // a frame had a checksum, so all later ones must

	checksum bool
	writing  sync.Mutex
	writer   io.Writer
	writeSum uint32
}

// NewConn returns a Conn for the bytes that follow the CONNACK. If r is a *bufio.Reader, it is used as it is. If checksum is
// set, each frame is written with a checksum, which is meant for a transport without TLS.
func NewConn(r io.Reader, w io.Writer, checksum bool) *Conn {
	reader, buffered := r.(*bufio.Reader)
	if !buffered {
		reader = bufio.NewReaderSize(r, 1024)
	}
	return &Conn{began: time.Now(), reader: reader, writer: w, checksum: checksum}
}

// Clock is the milliseconds since NewConn. An office dates its commands by it, so no wall clock need be right.
func (c *Conn) Clock() int64 { return time.Since(c.began).Milliseconds() }

// Write sends frames in one write, and so in as few TLS records as they fit.
func (c *Conn) Write(frames ...Frame) error {
	if len(frames) == 0 {
		return nil
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	var out, body []byte
	for _, frame := range frames {
		body = encode(body[:0], frame.fields)
		if len(body) > MaxFrame {
			return fmt.Errorf("a frame of %d bytes is over the link's limit of %d", len(body), MaxFrame)
		}
		start := len(out)
		out = append(binary.AppendUvarint(append(out, byte(frame.kind())), uint64(len(body))), body...)
		if c.checksum {
			out[start] |= checkedBit
			c.writeSum = crc32.Update(c.writeSum, castagnoli, out[start:])
			out = binary.BigEndian.AppendUint32(out, c.writeSum)
		}
	}
	_, err := c.writer.Write(out)
	return err
}

// Read returns the next frame, which the caller may keep. An error either comes from the transport or wraps ErrProtocol.
func (c *Conn) Read() (Frame, error) {
	for {
		k, body, err := c.readRaw()
		if err != nil {
			return nil, err
		}
		frame := newFrame(k)
		if frame == nil {
			continue // it is optional
		}
		err = decode(body, frame.fields)
		if err != nil {
			return nil, broken("a frame of type %d is not valid: %v", k, err)
		}
		return frame, nil
	}
}

func (c *Conn) readRaw() (k kind, body []byte, err error) {
	first, err := c.reader.ReadByte()
	if err != nil {
		return 0, nil, err
	}
	k, checked := kind(first&^checkedBit), first&checkedBit != 0
	switch {
	case k < firstOptionalKind && newFrame(k) == nil:
		return 0, nil, broken("a frame has the unknown type %d, so it is damaged or from a later version", k)
	case c.readChecked && !checked:
		return 0, nil, broken("a frame is damaged: it has no checksum")
	}
	header, length, err := c.readLength([]byte{first})
	if err == nil {
		body, err = c.readBody(length)
	}
	if err == nil && checked {
		err = c.verify(header, body)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("the connection ended inside a frame: %w", io.ErrUnexpectedEOF)
	}
	return k, body, err
}

// readLength reads a varint of at most three bytes, and appends those to header.
func (c *Conn) readLength(header []byte) ([]byte, int, error) {
	for range 3 {
		next, err := c.reader.ReadByte()
		if err != nil {
			return nil, 0, err
		}
		header = append(header, next)
		length, n := binary.Uvarint(header[1:])
		if n > 0 && length <= MaxFrame {
			return header, int(length), nil
		}
	}
	return nil, 0, broken("a frame is longer than the limit of %d bytes", MaxFrame)
}

// readBody grows its buffer as the bytes arrive, so that a peer which only announces a large frame costs little memory.
func (c *Conn) readBody(length int) (body []byte, err error) {
	for len(body) < length && err == nil {
		have := len(body)
		step := min(length-have, max(have, 16<<10))
		body = slices.Grow(body, step)[:have+step]
		_, err = io.ReadFull(c.reader, body[have:])
	}
	return body, err
}

// verify reads and checks a frame's checksum. The checksum runs over all frames so far, so it also detects a frame that is
// missing or repeated.
func (c *Conn) verify(header, body []byte) error {
	var sum [4]byte
	_, err := io.ReadFull(c.reader, sum[:])
	if err != nil {
		return err
	}
	c.readChecked = true
	c.readSum = crc32.Update(crc32.Update(c.readSum, castagnoli, header), castagnoli, body)
	if c.readSum != binary.BigEndian.Uint32(sum[:]) {
		return broken("a frame is damaged: its checksum is wrong")
	}
	return nil
}

func broken(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}
