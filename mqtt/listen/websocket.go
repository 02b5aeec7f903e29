package listen

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
)

// wsConn is a byte stream carried in binary WebSocket messages.
//
// The library's own adapter closes the connection when a deadline passes, and waits seconds in Close. So here
// a goroutine feeds incoming bytes into a pipe, whose deadlines are harmless.
type wsConn struct {
	net.Conn   // TCP or TLS
	out, in    net.Conn
	receiveErr error // set before in is closed
	receiver   sync.WaitGroup
	writeMu    sync.Mutex

	mu            sync.Mutex
	ws            *websocket.Conn // nil until upgraded
	closed        bool
	writing       bool
	writeDeadline time.Time
}

func newWSConn(under net.Conn) *wsConn {
	c := &wsConn{Conn: under}
	c.out, c.in = net.Pipe()
	return c
}

// upgrade answers the client's request, and returns its headers.
func (c *wsConn) upgrade() (http.Header, error) {
	ws, request, err := acceptWebSocket(c.Conn)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errors.Join(net.ErrClosed, ws.CloseNow())
	}
	c.ws = ws
	c.receiver.Go(func() {
		c.receiveErr = c.receive()
		c.in.Close()
	})
	return request, c.Conn.SetReadDeadline(time.Time{})
}

func (c *wsConn) receive() error {
	buffer := make([]byte, 4<<10)
	for {
		_, message, err := c.ws.Reader(context.Background()) // the type is ignored, since some clients send MQTT in text frames
		if err != nil {
			return err
		}
		for {
			n, err := message.Read(buffer)
			if errors.Is(err, io.EOF) {
				break
			}
			// Bytes that come with an error are from a frame that was cut, and the library has not unmasked them.
			if err != nil {
				return err
			}
			if n > 0 {
				if _, err := c.in.Write(buffer[:n]); err != nil {
					return err
				}
			}
		}
	}
}

func (c *wsConn) Read(p []byte) (int, error) {
	n, err := c.out.Read(p)
	switch {
	case errors.Is(err, io.ErrClosedPipe):
		err = net.ErrClosed
	case errors.Is(err, io.EOF) && !errors.Is(c.receiveErr, io.EOF) && websocket.CloseStatus(c.receiveErr) == -1:
		err = c.receiveErr
	}
	return n, err
}

// Write sends one message. As with TLS, a write that times out leaves the stream unusable.
func (c *wsConn) Write(p []byte) (int, error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.setWriting(true)
	defer c.setWriting(false)
	if err := c.ws.Write(context.Background(), websocket.MessageBinary, p); err != nil {
		if cause, ok := errors.AsType[*net.OpError](err); ok {
			return 0, cause
		}
		return 0, err
	}
	return len(p), nil
}

// setWriting applies the write deadline only during a Write. Left in place, an expired deadline would make the
// library's reply to a WebSocket ping fail.
func (c *wsConn) setWriting(writing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writing = writing
	var deadline time.Time
	if writing {
		deadline = c.writeDeadline
	}
	_ = c.Conn.SetWriteDeadline(deadline) // fails only when closed, and then so does the write
}

func (c *wsConn) SetWriteDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeDeadline = t
	if c.writing {
		return c.Conn.SetWriteDeadline(t)
	}
	return nil
}

func (c *wsConn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	// The pipe returns an error here once the peer has gone. Ignore it, so that Read reports the end, as it does on
	// TCP.
	_ = c.out.SetReadDeadline(t)
	if c.ws == nil {
		return c.Conn.SetReadDeadline(t)
	}
	return nil
}

func (c *wsConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// sendClose writes a close frame with status 1000 (normal closure). The library's Close would discard what is still to
// be read.
func (c *wsConn) sendClose() error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.mu.Lock()
	upgraded := c.ws != nil
	c.mu.Unlock()
	if !upgraded {
		return nil
	}
	_, err := c.Conn.Write([]byte{0x88, 2, 0x03, 0xE8})
	return err
}

func (c *wsConn) Close() error {
	c.mu.Lock()
	ws := c.ws
	c.closed = true
	c.mu.Unlock()

	c.out.Close()
	if ws != nil {
		// Send the closing frame, but do not wait for the peer's.
		_ = c.Conn.SetReadDeadline(time.Now())
		_ = ws.Close(websocket.StatusNormalClosure, "")
	}
	err := c.Conn.Close()
	c.receiver.Wait()
	return err
}
