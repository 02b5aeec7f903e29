package mqtttest

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"layover/mqtt/wire"
)

// Sink is an upstream that acknowledges everything as fast as it can, sets no limits, and keeps nothing.
// It is for loads that a real broker would be the bottleneck of.
type Sink struct {
	received atomic.Int64
	first    atomic.Pointer[time.Time]
}

// StartSink listens on an address until the test ends. see, if not nil, is shown each message, from the
// goroutine of its connection, and must not keep it.
func StartSink(t testing.TB, address string, see func(*wire.Publish)) *Sink {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	s := &Sink{}
	var running sync.WaitGroup
	running.Go(func() {
		// Like a broker with one client id, it lets each connection take over from the last.
		endLast := func() {}
		defer func() { endLast() }()
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			endLast()
			ended := make(chan struct{})
			endLast = func() {
				conn.Close()
				<-ended
			}
			go func() {
				defer close(ended)
				defer conn.Close()
				s.serve(conn, see)
			}()
		}
	})
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	return s
}

// Received counts the messages so far, repeats included.
func (s *Sink) Received() int { return int(s.received.Load()) }

// First is when the first message came. There must have been one.
func (s *Sink) First() time.Time { return *s.first.Load() }

func (s *Sink) serve(conn net.Conn, see func(*wire.Publish)) {
	out := &answers{Conn: conn}
	in := wire.NewReader(out, 64<<10)
	var version wire.Version
	var publish wire.Publish
	for {
		header, body, err := in.Next(wire.MaxLength)
		if err != nil {
			return
		}
		switch header.Type {
		case wire.CONNECT:
			packet, err := wire.Decode(header, body, version)
			if err != nil {
				return
			}
			version = packet.(*wire.Connect).Version
			out.held = (&wire.Connack{}).Append(out.held, version)
		case wire.PINGREQ:
			out.held = (&wire.Ping{Type: wire.PINGRESP}).Append(out.held, version)
		case wire.PUBLISH:
			if publish.Decode(header, body, version) != nil {
				return
			}
			if see != nil {
				see(&publish)
			}
			if s.first.Load() == nil {
				s.first.Store(new(time.Now()))
			}
			s.received.Add(1)
			if publish.QoS > 0 {
				out.held = (&wire.Ack{Type: wire.PUBACK, ID: publish.ID}).Append(out.held, version)
			}
		}
	}
}

// answers holds what is to be written until the reader has nothing left, so that many go in one write.
type answers struct {
	net.Conn
	held []byte
}

func (a *answers) Read(into []byte) (int, error) {
	if len(a.held) > 0 {
		if _, err := a.Write(a.held); err != nil {
			return 0, err
		}
		a.held = a.held[:0]
	}
	return a.Conn.Read(into)
}
