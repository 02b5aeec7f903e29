// Package client is the client side of MQTT 3.1, 3.1.1 and 5, over a connection that the caller has dialled.
//
// A Client sends and receives packets on its caller's goroutine, which suits a command. A Pipeline runs one
// in the background, for an uplink. Neither keeps a message, and neither acknowledges, pings, resends or
// reconnects unless it is told to.
package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"layover/mqtt/wire"
)

const (
	readBuffer = 16 << 10
	// closeTimeout bounds the wait for a broker to close after DISCONNECT, and for a stream to close.
	closeTimeout = time.Second / 2
)

// The errors for a connection that fails without a reason from the broker.
var (
	ErrHungUp  = errors.New("the broker closed the connection")
	ErrNotMQTT = errors.New("the broker sent something that is not valid MQTT")
)

// Refusal is a CONNACK with a failure code. Text is the broker's reason string, and may hold anything.
type Refusal struct {
	Reason wire.Reason
	Text   string
}

func (r *Refusal) Error() string { return "refused: " + r.Reason.Describe(r.Text) }

// Lacks5 reports whether an error from connecting with MQTT 5 suggests that the broker does not support it, so that 3.1.1 is
// worth trying.
func Lacks5(err error) bool {
	refusal, refused := errors.AsType[*Refusal](err)
	return refused && refusal.Reason == wire.UnsupportedVersion || errors.Is(err, ErrHungUp)
}

// RandomID makes a client id that no other client has, in the 23 letters and digits that every broker must accept.
func RandomID() string { return "layover" + rand.Text()[:16] }

// Login puts credentials in a CONNECT, leaving out those that are empty.
func Login(connect *wire.Connect, username, password string) {
	if username != "" {
		connect.Username = &username
	}
	if password != "" {
		connect.Password = []byte(password)
	}
}

// Client is an accepted connection. It is for one goroutine.
type Client struct {
	Version wire.Version
	Connack wire.Connack

	stream        *timedStream
	in            *wire.Reader
	out           []byte
	stopAfterFunc func() bool
}

// timedStream notes when bytes last arrived, and bounds each read if it has a timeout.
type timedStream struct {
	net.Conn
	timeout  time.Duration
	opened   time.Time
	lastRead atomic.Int64 // nanoseconds after opened
}

func (s *timedStream) Read(buffer []byte) (int, error) {
	if s.timeout > 0 {
		_ = s.SetReadDeadline(time.Now().Add(s.timeout)) // if it fails, so does the read
	}
	n, err := s.Conn.Read(buffer)
	if n > 0 {
		s.lastRead.Store(int64(time.Since(s.opened)))
	}
	return n, err
}

// newClient wraps a stream. The timeout bounds each read, and each Send. Zero is for a caller that writes to the stream itself,
// and sets no bound on reads.
func newClient(stream net.Conn, version wire.Version, timeout time.Duration) *Client {
	timed := &timedStream{Conn: stream, timeout: timeout, opened: time.Now()}
	return &Client{Version: version, stream: timed, in: wire.NewReader(timed, readBuffer)}
}

// Connect logs in over a stream, which it takes over. The timeout bounds each wait. When the context ends,
// so does the connection.
func Connect(ctx context.Context, stream net.Conn, connect wire.Connect, timeout time.Duration) (*Client, error) {
	c := newClient(stream, connect.Version, timeout)
	c.stopAfterFunc = context.AfterFunc(ctx, func() { _ = stream.Close() })
	// A server that has already refused the TLS handshake fails the write, and says why in the read.
	_ = c.Send(&connect)
	if err := c.readConnack(); err != nil {
		c.stopAfterFunc()
		_ = stream.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return c, nil
}

func (c *Client) readConnack() error {
	// The first byte is looked at alone, since another protocol's answer would declare a length that never comes.
	first, err := c.in.FirstByte()
	failed, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, io.EOF), failed != nil && failed.Op == "read" && !failed.Timeout():
		return ErrHungUp
	case err != nil:
		return err
	case wire.Type(first>>4) != wire.CONNACK:
		return ErrNotMQTT
	}
	header, body, err := c.in.Next(maxControlPacket)
	if err != nil {
		return readError(err)
	}
	version := c.Version
	if len(body) == 2 {
		if code := wire.Reason(body[1]); code.Failed() {
			return &Refusal{Reason: code}
		}
		version = min(version, wire.V311) // a broker that lacks MQTT 5 answers in its own version
	}
	packet, err := wire.Decode(header, body, version)
	if err != nil {
		return readError(err)
	}
	c.Connack = *packet.(*wire.Connack)
	switch {
	case c.Connack.Reason.Failed():
		return &Refusal{c.Connack.Reason, c.Connack.ReasonString}
	case version != c.Version:
		return &Refusal{Reason: wire.UnsupportedVersion}
	}
	return nil
}

func readError(err error) error {
	if _, malformed := errors.AsType[*wire.Error](err); malformed {
		return fmt.Errorf("%w: %w", ErrNotMQTT, err)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrHungUp
	}
	return err
}

// Send writes packets in one piece.
func (c *Client) Send(packets ...wire.Packet) error {
	c.out = c.out[:0]
	for _, packet := range packets {
		c.out = packet.Append(c.out, c.Version)
	}
	_ = c.stream.SetWriteDeadline(time.Now().Add(c.stream.timeout)) // if it fails, so does the write
	_, err := c.stream.Write(c.out)
	return err
}

// Receive returns the next packet. A DISCONNECT is an error.
func (c *Client) Receive() (wire.Packet, error) {
	packet, err := c.in.Read(c.Version)
	if err != nil {
		return nil, readError(err)
	}
	if disconnect, ok := packet.(*wire.Disconnect); ok {
		return nil, fmt.Errorf("the broker disconnected: %s", disconnect.Reason.Describe(disconnect.ReasonString))
	}
	return packet, nil
}

// Buffered reports whether more has already arrived.
func (c *Client) Buffered() bool { return c.in.Buffered() > 0 }

// Close sends DISCONNECT, and lets the broker close first. Closing on unread bytes would reset the connection,
// which can destroy the DISCONNECT and so publish the will.
func (c *Client) Close() {
	if c.Send(&wire.Disconnect{}) == nil {
		_ = c.stream.SetReadDeadline(time.Now().Add(closeTimeout)) // if it fails, so does the read
		_, _ = io.Copy(io.Discard, c.stream.Conn)
	}
	c.stopAfterFunc()
	_ = c.stream.Close()
}
