package broker

import (
	"errors"
	"slices"
	"time"

	"layover/mqtt/wire"
	"layover/queue"
)

const (
	// maxReplyBytes bounds the encoded replies, such as SUBACKs, that wait for one client.
	maxReplyBytes = 4 << 10
	// roomInterval is how often a connection whose acks are withheld looks whether the queue has room.
	roomInterval = 500 * time.Millisecond
)

// reply is an answer that waits for its save, and for the answers before it.
type reply struct {
	ack wire.Ack // has no Type if there is none to send
	// packet is a CONNACK, SUBACK or UNSUBACK, or the rest of an ack that was begun. It is sent even if its
	// save fails, so that a broken disk does not stop local traffic.
	packet   *[]byte
	unsaved  bool
	endsHold bool // deliveries have been waiting behind it
	gated    bool // its write has the connection's gate
	withheld bool // its PUBACK is not sent, so the client will send the publish again
}

func (r *reply) answersPublish() bool { return r.ack.Type == wire.PUBACK || r.ack.Type == wire.PUBREC }

// replyState is the part of a conn, under its lock, that decides what to write.
type replyState struct {
	replies     []reply
	ready       int // how many of the first replies may go
	replyBytes  int
	pings       int
	lastAck     time.Duration // the uptime at which an acknowledgement was last written
	connackSent bool          // the CONNACK has gone
	// withheld is set once a publish has gone unanswered. No later one is acknowledged either, so the
	// client repeats them all in order.
	withheld  bool
	refusedBy []string // the upstreams that had no room for that publish
	largest   int      // the stored size of the client's largest message
	roomTimer *time.Timer

	deliverable bool // the outbox may have something to send
	flushing    bool
	broken      bool // a write has failed
	finished    bool
}

// awaitReplyRoom holds back a client that is far ahead of the disk, or is not reading its answers.
func (c *conn) awaitReplyRoom() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for (len(c.replies)+c.pings >= 2*receiveMaximum || c.replyBytes > maxReplyBytes) && !c.finished {
		c.changed.Wait()
	}
}

// answer sends a reply in its turn.
func (c *conn) answer(r reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.enqueue(r)
}

// answerAfter submits a write, and sends the reply when that is on disk. It needs the broker's lock, so
// that replies are in the order of their saves.
func (c *conn) answerAfter(write queue.Write, r reply) {
	r.unsaved = true
	c.submitted.Store(true)
	c.mu.Lock()
	for i := range write.Messages {
		c.largest = max(c.largest, write.Messages[i].Size()+queue.Overhead)
	}
	c.enqueue(r)
	c.mu.Unlock()
	c.broker.queue.Submit(write, c.onSaved)
}

func (c *conn) enqueue(r reply) {
	if r.packet != nil {
		c.replyBytes += len(*r.packet)
	}
	c.replies = append(c.replies, r)
	c.releaseReplies()
}

// saved is the queue's callback, for the oldest reply that is waiting.
func (c *conn) saved(receipt queue.Receipt, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := &c.replies[c.ready]
	r.unsaved = false
	if err != nil && r.packet == nil {
		c.saveFailed(r, receipt.Full, err)
	}
	if len(c.replies) == 1 && r.ack.Type == wire.PUBACK && !c.withheld && !c.flushing && !c.finished && c.cause == nil {
		c.ackAtOnce(r)
	} else if !c.flushing && !c.finished {
		c.broker.acker.add(c)
	}
	c.releaseReplies()
}

// ackAtOnce writes a PUBACK directly from the queue's goroutine, when it is the only reply pending. That avoids starting a
// writer goroutine, and the time it takes lets more publishes gather for the next save. Any bytes that the socket does not
// take are left to a writer.
func (c *conn) ackAtOnce(r *reply) {
	ack := r.ack.Append(nil, c.version)
	written := c.broker.writeAtOnce(c.socket, ack)
	if written == 0 {
		return
	}
	c.broker.traffic.bytesSent.Add(uint64(max(written, 0)))
	c.lastAck = c.broker.uptime()
	if written < len(ack) {
		*r = reply{packet: new(ack[written:])}
		c.replyBytes += len(*r.packet)
		return
	}
	c.broker.traffic.packetsSent.Add(1)
	c.replies = c.replies[:0]
	c.changed.Broadcast()
}

func (c *conn) saveFailed(r *reply, refusedBy []string, err error) {
	full := errors.Is(err, queue.ErrFull)
	switch {
	case !full:
		r.ack.Type, c.withheld = 0, true
		c.stopLocked(wire.Errorf(wire.UnspecifiedError, "a message could not be saved"))
	case c.version == wire.V5:
		r.ack.Reason = wire.QuotaExceeded
		for i := c.ready + 1; r.ack.Type == wire.PUBREC && i < len(c.replies); i++ {
			if repeat := &c.replies[i].ack; repeat.Type == wire.PUBREC && repeat.ID == r.ack.ID {
				repeat.Reason = wire.QuotaExceeded
			}
		}
	case !c.withheld:
		c.withheld, c.refusedBy = true, refusedBy
		c.roomTimer = time.AfterFunc(roomInterval, c.lookForRoom)
	}
	if r.gated {
		// The client will send it again, and what follows must not get in ahead of it.
		c.handlingStopped.Store(true)
		c.readsStopped.Store(true)
		c.stopLocked(wire.Errorf(wire.QuotaExceeded, "the queue is full"))
	}
}

// lookForRoom closes a 3.x connection once any upstream that refused it has room, which is the only way to make it resend.
func (c *conn) lookForRoom() {
	status := c.broker.queue.Status()
	c.mu.Lock()
	defer c.mu.Unlock()
	hasRoom := func(name string) bool {
		up := status.Upstreams[name]
		return !up.Full && (up.MaxBytes == 0 || up.Used+min(int64(c.largest), up.MaxBytes) <= up.MaxBytes)
	}
	switch {
	case c.cause != nil:
	case len(c.refusedBy) > 0 && !slices.ContainsFunc(c.refusedBy, hasRoom):
		c.roomTimer.Reset(roomInterval)
	default:
		c.stopLocked(wire.Errorf(wire.UnspecifiedError, "the queue has room again, so the client can resend what was refused"))
	}
}

func (c *conn) releaseReplies() {
	for ; c.ready < len(c.replies) && !c.replies[c.ready].unsaved; c.ready++ {
		if r := &c.replies[c.ready]; c.withheld && r.answersPublish() {
			r.withheld, r.ack.Type = r.ack.Type == wire.PUBACK, 0
		}
	}
	c.startFlush()
}

// answerPing goes ahead of replies that wait for the disk, lest a slow save look like a dead broker.
func (c *conn) answerPing() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pings++
	c.startFlush()
}

// finishReplies waits until every reply has been written, and reports whether the connection can still be written to.
func (c *conn) finishReplies() (writable bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for (len(c.replies) > 0 || c.flushing) && !c.finished {
		c.changed.Wait()
	}
	writable = !c.finished && !c.broken
	c.finished = true
	return writable
}
