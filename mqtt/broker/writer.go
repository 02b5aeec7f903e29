package broker

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"layover/mqtt/wire"
	"layover/queue"
)

// writeChunk is about how much goes into one write. A payload that is larger is not copied.
const writeChunk = 32 << 10

// batch is what one turn of a connection's writer sends.
type batch struct {
	bytes []byte
	// payload is the rest of the last packet in bytes. It is written separately, so that it need not be copied.
	payload []byte
	// blob takes the place of payload when the payload is read from disk as it is sent.
	blob      queue.Blob
	readAhead int // how much of the blob may be read at a time
	// skip is how many bytes to leave out at the start of payload or blob. They are properties, which a 3.x client cannot
	// take.
	skip int
	// seq is the number of the last message, if it is at QoS 1 or 2. progress says that writing its payload counts as
	// progress by the subscriber.
	seq      uint64
	progress bool
}

func (b *batch) endsInPayload() bool { return b.payload != nil || b.blob.Size > 0 }

var batches = sync.Pool{New: func() any { return new(batch) }}

// wake tells the writer that the outbox has changed.
func (c *conn) wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deliverable = true
	c.startFlush()
}

func (c *conn) hasOutput() bool {
	return !c.finished && (c.ready > 0 || c.connackSent && (c.deliverable || c.pings > 0))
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
		*out = batch{bytes: out.bytes[:0]}
		turn, ok := c.takeReplies(out)
		if !ok {
			return
		}
		c.finishTurn(turn, out)
	}
}

// finishTurn adds deliveries to the replies that a batch has, and writes it.
func (c *conn) finishTurn(turn turn, out *batch) {
	if turn.needsBroker() {
		c.broker.fillBatch(c, turn, out)
	}
	if turn.broken {
		return
	}
	err := c.write(out.bytes, false)
	if err == nil && out.payload != nil {
		err = c.write(out.payload[out.skip:], out.progress)
	}
	if err == nil {
		err = c.writeBlob(out)
	}
	if err != nil {
		c.writeFailed(err)
	}
}

// turn is what the writer has to do under the broker's lock before it writes.
type turn struct {
	deliverable bool
	broken      bool
	holdsEnded  int
	refusedIDs  []uint16 // of QoS 2 publishes, which the client may use again once it has been told
	withheldIDs []uint16 // of QoS 1 publishes, which the client will send again
}

func (t *turn) needsBroker() bool {
	return t.deliverable || t.holdsEnded > 0 || t.refusedIDs != nil || t.withheldIDs != nil
}

func (c *conn) takeReplies(out *batch) (next turn, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.changed.Broadcast()
	if !c.hasOutput() {
		c.flushing = false
		return next, false
	}
	acked, packets := false, c.pings
	for i := range c.replies[:c.ready] {
		switch r := &c.replies[i]; {
		case r.packet != nil:
			out.bytes = append(out.bytes, *r.packet...)
			packets++
			c.replyBytes -= len(*r.packet)
			if r.endsHold {
				next.holdsEnded++
			}
		case r.withheld:
			next.withheldIDs = append(next.withheldIDs, r.ack.ID)
		case r.ack.Type != 0:
			out.bytes, acked = r.ack.Append(out.bytes, c.version), true
			packets++
			if r.ack.Type == wire.PUBREC && r.ack.Reason == wire.QuotaExceeded && !c.broken {
				next.refusedIDs = append(next.refusedIDs, r.ack.ID)
			}
		}
	}
	c.broker.traffic.packetsSent.Add(uint64(packets))
	if acked {
		c.lastAck = c.broker.uptime()
	}
	c.replies, c.ready, c.connackSent = slices.Delete(c.replies, 0, c.ready), 0, true
	for pong := (wire.Ping{Type: wire.PINGRESP}); c.pings > 0; c.pings-- {
		out.bytes = pong.Append(out.bytes, c.version)
	}
	next.deliverable, next.broken, c.deliverable = c.deliverable, c.broken, false
	return next, true
}

// writeBlob sends a payload from the disk, with only a few pieces of it in memory at a time.
func (c *conn) writeBlob(out *batch) error {
	b := c.broker
	if out.skip >= out.blob.Size { // the packet is complete, so the client may have acknowledged it, which removes the blob
		return nil
	}
	for sent := 0; sent < out.blob.Size; {
		if c.ending() {
			return errStopped
		}
		pieces, err := b.queue.ReadBlob(b.closeDeadline, out.blob, sent, out.readAhead)
		if errors.Is(err, queue.ErrPayloadLost) {
			b.locked(func() { b.skipInFlight(c, out.seq, queue.Damaged) })
		}
		if err != nil { // the packet cannot be finished, so the connection has to end
			return fmt.Errorf("%w: %w", wire.Errorf(wire.UnspecifiedError, "a stored message could not be read"), err)
		}
		for _, piece := range pieces {
			if err := c.write(piece[min(len(piece), max(0, out.skip-sent)):], out.progress); err != nil {
				return err
			}
			sent += len(piece)
		}
	}
	return nil
}

// write sends bytes. With progress set they are part of a large message, and taking them counts as progress.
func (c *conn) write(data []byte, progress bool) error {
	first := true
	for chunk := range slices.Chunk(data, 2*writeChunk) {
		c.mu.Lock()
		if c.cause == nil {
			_ = c.socket.SetWriteDeadline(time.Now().Add(c.broker.limits().StallTimeout)) // if it fails, so does the write
		} else if first {
			_ = c.socket.SetWriteDeadline(time.Now().Add(closingWriteTimeout))
		}
		c.mu.Unlock()
		if _, err := c.socket.Write(chunk); err != nil {
			return err
		}
		c.broker.traffic.bytesSent.Add(uint64(len(chunk)))
		if progress {
			c.session.noteProgress(c.broker.uptime())
		}
		first = false
	}
	return nil
}

// shortenWriteDeadline shortens the deadline of a write that began before the connection had a cause to end.
func (c *conn) shortenWriteDeadline() {
	_ = c.socket.SetWriteDeadline(time.Now().Add(closingWriteTimeout))
}

func (c *conn) writeFailed(err error) {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = wire.Errorf(wire.QuotaExceeded, "the client has stopped reading")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.broken = true
	c.stopLocked(err)
}
