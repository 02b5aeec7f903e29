package broker

import (
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"layover/mqtt/wire"
)

// writeChunk is about how much goes into one write. A payload that is larger is not copied.
const writeChunk = 32 << 10

// batch is what one turn of a connection's writer sends.
type batch struct {
	bytes []byte
	// payload ends the last packet in bytes.
	payload []byte
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// wake tells the writer that the outbox has changed.
func (c *conn) wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deliverable = true
	c.startFlush()
}

func (c *conn) hasOutput() bool {
	return !c.finished && (c.ready > 0 || c.greeted && (c.deliverable || c.pings > 0))
}

func (c *conn) startFlush() {
	if !c.flushing && c.hasOutput() {
		c.flushing = true
		c.helpers.Go(c.flush)
	}
}

// flush writes until there is nothing left. After a failed write it only discards: the socket stays open,
// since the reader may have whole packets still to take from it.
func (c *conn) flush() {
	out := batches.Get().(*batch)
	defer batches.Put(out)
	for {
		out.bytes, out.payload = out.bytes[:0], nil
		turn, ok := c.takeReplies(out)
		if !ok {
			return
		}
		if turn.deliverable || turn.holdsEnded > 0 || turn.refusedIDs != nil {
			c.broker.fillBatch(c, turn, out)
		}
		if turn.broken {
			continue
		}
		err := c.write(out.bytes)
		if err == nil {
			err = c.write(out.payload)
		}
		if err != nil {
			c.writeFailed(err)
		}
	}
}

// turn is what the writer has to do under the broker's lock before it writes.
type turn struct {
	deliverable bool
	broken      bool
	holdsEnded  int
	refusedIDs  []uint16 // of QoS 2 publishes, which the client may use again once it has been told
}

func (c *conn) takeReplies(out *batch) (next turn, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.changed.Broadcast()
	if !c.hasOutput() {
		c.flushing = false
		return next, false
	}
	acked := false
	for i := range c.replies[:c.ready] {
		switch r := &c.replies[i]; {
		case r.packet != nil:
			out.bytes = append(out.bytes, *r.packet...)
			c.replyBytes -= len(*r.packet)
			if r.endsHold {
				next.holdsEnded++
			}
		case r.ack.Type != 0:
			out.bytes, acked = r.ack.Append(out.bytes, c.version), true
			if r.ack.Type == wire.PUBREC && r.ack.Reason == wire.QuotaExceeded && !c.broken {
				next.refusedIDs = append(next.refusedIDs, r.ack.ID)
			}
		}
	}
	if acked {
		c.lastAck = c.broker.uptime()
	}
	c.replies, c.ready, c.greeted = slices.Delete(c.replies, 0, c.ready), 0, true
	for pong := (wire.Ping{Type: wire.PINGRESP}); c.pings > 0; c.pings-- {
		out.bytes = pong.Append(out.bytes, c.version)
	}
	next.deliverable, next.broken, c.deliverable = c.deliverable, c.broken, false
	return next, true
}

func (c *conn) write(data []byte) error {
	first := true
	for chunk := range slices.Chunk(data, 2*writeChunk) {
		c.mu.Lock()
		if c.cause == nil {
			_ = c.socket.SetWriteDeadline(time.Now().Add(c.broker.limits().StallTimeout)) // if it fails, so does the write
		} else if first {
			_ = c.socket.SetWriteDeadline(time.Now().Add(partingTimeout))
		}
		c.mu.Unlock()
		if _, err := c.socket.Write(chunk); err != nil {
			return err
		}
		first = false
	}
	return nil
}

// hurryWrites shortens the deadline of a write that began before the connection had a cause to end.
func (c *conn) hurryWrites() { _ = c.socket.SetWriteDeadline(time.Now().Add(partingTimeout)) }

func (c *conn) writeFailed(err error) {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = wire.Errorf(wire.QuotaExceeded, "the client has stopped reading")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.broken = true
	c.stopLocked(err)
}
