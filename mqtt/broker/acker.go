package broker

import (
	"bytes"
	"sync"
)

// acker writes the acknowledgements that a save has released, for one connection after another. A goroutine for each
// connection would cost about as much again as its write.
type acker struct {
	mu      sync.Mutex
	waiting []*conn
	running bool
}

// add takes a connection's turn at writing. It needs the connection's lock.
func (a *acker) add(c *conn) {
	c.flushing = true
	c.helpers.Add(1)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waiting = append(a.waiting, c)
	if !a.running {
		a.running = true
		go a.run()
	}
}

func (a *acker) run() {
	out := batches.Get().(*batch)
	defer batches.Put(out)
	for {
		a.mu.Lock()
		conns := a.waiting
		a.waiting, a.running = nil, len(conns) > 0
		a.mu.Unlock()
		if len(conns) == 0 {
			return
		}
		for _, c := range conns {
			c.flushAtOnce(out)
			c.helpers.Done()
		}
	}
}

// flushAtOnce is one turn of flush, unless that would have to wait, which it leaves to a goroutine. A connection with more
// to send goes behind the others, so that a busy one cannot hold them up.
func (c *conn) flushAtOnce(out *batch) {
	*out = batch{bytes: out.bytes[:0]}
	turn, ok := c.takeReplies(out)
	if !ok {
		return
	}
	written := 0
	if !turn.needsBroker() && !turn.broken {
		written = c.broker.writeAtOnce(c.socket, out.bytes)
		c.broker.traffic.bytesSent.Add(uint64(written))
	}
	if written == 0 || written < len(out.bytes) {
		rest := &batch{bytes: bytes.Clone(out.bytes[written:])}
		c.helpers.Go(func() {
			c.finishTurn(turn, rest)
			c.flush()
		})
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hasOutput() {
		c.broker.acker.add(c)
	} else {
		c.flushing = false
		c.changed.Broadcast()
	}
}
