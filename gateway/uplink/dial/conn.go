package dial

import (
	"net"
	"sync"
	"time"
)

// writePiece bounds one write to the socket, so that a long one shows progress on the way.
const writePiece = 16 << 10

// Conn is a connection to an upstream, past any proxy and with any TLS handshake done.
type Conn struct {
	net.Conn
	wire *wireConn
}

// Progress is what has moved on a connection's socket, beneath TLS.
type Progress struct {
	// Sent has been handed to the operating system, and Received has been read from it.
	Sent, Received int64
	// Acked is the part of Sent that the next hop has acknowledged, which may be a modem that still holds
	// it. Where the operating system does not tell, it is all of Sent.
	Acked int64
	// LastRead is when bytes last arrived. LastMoved is the later of LastRead and the last time that a call of Progress
	// found that Acked had grown. Both start as the time of connecting.
	LastRead, LastMoved time.Time
	// Unreachable says that the operating system keeps trying the next hop, and gets no answer.
	Unreachable bool
}

// Progress may be called from any goroutine, also during a blocked read or write.
func (c *Conn) Progress() Progress {
	w := c.wire
	w.mutex.Lock()
	defer w.mutex.Unlock()
	held, unreachable := inspect(w.Conn)
	w.progress.Unreachable = unreachable
	if acked := w.progress.Sent - held; acked > w.progress.Acked {
		w.progress.Acked, w.progress.LastMoved = acked, time.Now()
	}
	return w.progress
}

// Abort closes the socket at once and discards what it has not sent. Close, in contrast, may wait to say
// goodbye over TLS, and leaves the operating system to deliver stale bytes when a dead link returns.
func (c *Conn) Abort() {
	c.Discard()
	_ = c.wire.Close()
}

// Discard makes a later Close drop what the socket has not sent.
func (c *Conn) Discard() {
	c.wire.account.discard()
	if tcp, ok := c.wire.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
}

// wireConn counts the bytes of a socket.
type wireConn struct {
	net.Conn
	account *account

	writing  sync.Mutex // keeps the pieces of one write together
	mutex    sync.Mutex
	progress Progress
}

func newWireConn(socket net.Conn, meter *Meter) *wireConn {
	now := time.Now()
	return &wireConn{Conn: socket, account: openAccount(socket, meter), progress: Progress{LastRead: now, LastMoved: now}}
}

func (w *wireConn) Close() error {
	w.account.close()
	return w.Conn.Close()
}

func (w *wireConn) Read(buffer []byte) (int, error) {
	n, err := w.Conn.Read(buffer)
	if n > 0 {
		w.account.moved(0, n)
		w.mutex.Lock()
		w.progress.Received += int64(n)
		w.progress.LastRead = time.Now()
		w.progress.LastMoved = w.progress.LastRead
		w.mutex.Unlock()
	}
	return n, err
}

func (w *wireConn) Write(data []byte) (written int, err error) {
	w.writing.Lock()
	defer w.writing.Unlock()
	for written < len(data) && err == nil {
		var n int
		n, err = w.Conn.Write(data[written:min(len(data), written+writePiece)])
		written += n
		w.account.moved(n, 0)
		w.mutex.Lock()
		w.progress.Sent += int64(n)
		w.mutex.Unlock()
	}
	return written, err
}
