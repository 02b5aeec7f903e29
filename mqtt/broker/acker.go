package broker

import (
	"bytes"
	"sync"
)

// acker writes the acknowledgements that were waiting for a save. One goroutine serves all connections in turn, because
// starting a goroutine for each would cost about as much as the write itself.
type acker struct {
	mu      sync.Mutex
	waiting []*conn
	running bool
}

// add queues a connection for the acker, and marks it as flushing so that no other writer starts. The caller must hold the
// connection's lock.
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

// flushAtOnce does one iteration of flush without blocking. Work that could block is handed to a new goroutine. A connection
// that has more to send goes to the back of the acker's queue, so that a busy one cannot hold up the others.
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
