package uplinktest

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// network is a link in memory, which testing/synctest can run in simulated time. It is the server's listener.
type network struct {
	latency time.Duration // one way
	// bytesPerSecond, if set, is the speed of each direction of a connection. onWrite may be nil.
	bytesPerSecond int
	onWrite        func(bytes int)
	accepted       chan net.Conn
	closed         chan struct{}
	close          func()
	carrying       sync.WaitGroup
	dials          atomic.Int32
	// swallowBig makes a connection go silent at its first big write.
	swallowBig atomic.Bool

	mutex sync.Mutex
	state linkState
	open  map[*end]bool // the clients' ends
}

type linkState uint8

const (
	up linkState = iota
	// down refuses connections.
	down
	// swallowing accepts connections and bytes, as a modem does, and delivers none.
	swallowing
)

func newNetwork(latency time.Duration) *network {
	n := &network{latency: latency, accepted: make(chan net.Conn), closed: make(chan struct{}), open: map[*end]bool{}}
	n.close = sync.OnceFunc(func() { close(n.closed) })
	return n
}

func (n *network) Accept() (net.Conn, error) {
	select {
	case conn := <-n.accepted:
		return conn, nil
	case <-n.closed:
		return nil, net.ErrClosed
	}
}

func (n *network) Close() error   { n.close(); return nil }
func (n *network) Addr() net.Addr { return &net.TCPAddr{} }

func (n *network) dial(ctx context.Context, _ string) (net.Conn, error) {
	select {
	case <-time.After(2 * n.latency):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	client, server, silent := &end{network: n}, &end{network: n}, new(atomic.Bool)
	client.Conn, server.peer = net.Pipe()
	server.Conn, client.peer = net.Pipe()
	client.silent, server.silent = silent, silent

	n.mutex.Lock()
	state := n.state
	n.dials.Add(1)
	n.open[client] = state != down
	silent.Store(state == swallowing)
	n.mutex.Unlock()
	if state == down {
		return nil, errors.Join(errors.New("the link is down"), client.Close())
	}
	select {
	case n.accepted <- server:
	case <-n.closed:
	}
	return client, nil
}

// set changes the state. A connection that has met swallowing stays silent for good, and down cuts them all.
func (n *network) set(state linkState) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.state = state
	for e := range n.open {
		if state != up {
			e.silent.Store(true)
		}
		if state == down {
			_, _ = e.Conn.Close(), e.peer.Close()
		}
	}
}

// end is one end of a connection. Writing never blocks, and what is written arrives in order after the latency.
type end struct {
	net.Conn          // to read from
	peer     net.Conn // which the other end reads
	network  *network
	silent   *atomic.Bool

	mutex     sync.Mutex
	previous  chan struct{} // closed when the last write has arrived
	busyUntil time.Time     // when the last write has finished leaving this end
}

func (e *end) Write(data []byte) (int, error) {
	data = bytes.Clone(data)
	if e.network.onWrite != nil {
		e.network.onWrite(len(data))
	}
	e.carry(len(data), func() {
		if len(data) > 8<<10 && e.network.swallowBig.Load() {
			e.silent.Store(true)
		}
		if !e.silent.Load() {
			_, _ = e.peer.Write(data)
		}
	})
	return len(data), nil
}

func (e *end) Close() error {
	e.network.mutex.Lock()
	client := e.network.open[e]
	delete(e.network.open, e)
	e.network.mutex.Unlock()
	e.carry(0, func() {
		if client || !e.silent.Load() { // a server learns of it in the end
			_ = e.peer.Close()
		}
	})
	return e.Conn.Close()
}

func (e *end) carry(size int, arrive func()) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	previous, done := e.previous, make(chan struct{})
	e.previous = done
	delay := e.network.latency
	if speed := e.network.bytesPerSecond; speed > 0 {
		leaving := max(time.Until(e.busyUntil), 0) + time.Duration(size)*time.Second/time.Duration(speed)
		e.busyUntil, delay = time.Now().Add(leaving), delay+leaving
	}
	e.network.carrying.Go(func() {
		defer close(done)
		time.Sleep(delay)
		if previous != nil {
			<-previous
		}
		arrive()
	})
}
