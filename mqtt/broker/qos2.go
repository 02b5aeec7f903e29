package broker

import (
	"fmt"

	"layover/mqtt/wire"
	"layover/queue"
)

// A persistent session has two records for each QoS 2 publish that the client has yet to release. The receipt record is
// saved with the subscribers' copies, and the once record with the upstreams' copies. The queue can refuse either part
// alone, and a resent publish then stores only the part that is missing.

// receiptOverhead is roughly what an unreleased publish costs beyond its client id.
const receiptOverhead = 32

// checkRepeat answers a QoS 2 publish that subscribers have had already.
func (c *conn) checkRepeat(p *publication, answer reply) (handled bool, err error) {
	b, s, id := c.broker, c.session, answer.ack.ID
	b.mu.Lock()
	_, repeat := s.received[id]
	unreleased, hasRoom := len(s.received), b.sessionHasRoom(s.clientID, s.bytes, s.receiptCost())
	b.mu.Unlock()
	switch {
	case !repeat && unreleased >= receiveMaximum && c.version == wire.V5:
		return false, wire.Errorf(wire.ReceiveMaximumExceeded, "more than %d QoS 2 publishes are unreleased", receiveMaximum)
	case !repeat && !hasRoom:
		return false, errSessionsFull
	case !repeat:
		return false, nil
	case !s.persistent:
		b.locked(func() { c.answerAfter(queue.Write{}, answer) })
		return true, nil
	}
	_, stored, err := b.queue.Record(b.closeDeadline, receiptKey(s.clientID, id))
	if err != nil {
		return false, fmt.Errorf("%w: %w", wire.Errorf(wire.UnspecifiedError, "the session could not be read"), err)
	}
	if !stored {
		p.storeOnly = true
		return false, nil
	}
	c.forwardOnce(id, &p.write)
	b.locked(func() { c.answerAfter(p.write, answer) })
	return true, nil
}

// noteReceived marks a QoS 2 packet id as received and, for a persistent session, adds the receipt and once records to the
// publish's write. The first upstreamCopies messages of the write are for upstreams, and the rest are for subscribers.
func (c *conn) noteReceived(id uint16, write *queue.Write, upstreamCopies int) {
	s := c.session
	c.broker.markReceived(s, id)
	if !s.persistent {
		return
	}
	receipt := receiptKey(s.clientID, id)
	if local := write.Messages[upstreamCopies:]; len(local) == 0 {
		write.Records = append(write.Records, queue.Change{Key: receipt})
	} else if upstreamCopies == 0 {
		write.Once = receipt
	} else {
		// A write has only one Once key, so the subscribers' copies go in a write of their own, just before the upstreams'.
		// If that write fails, the acknowledgement queued behind it is withheld.
		c.answerAfter(queue.Write{Messages: local, Records: write.Records, Once: receipt, Gate: write.Gate}, reply{})
		write.Messages, write.Records = write.Messages[:upstreamCopies], nil
	}
	if upstreamCopies > 0 {
		c.forwardOnce(id, write)
	}
}

// forwardOnce sets the Once key on the write of the upstreams' copies, so that a resend does not store them twice. For a 3.x
// client it also sets a gate. After a refusal such a client resends all its publishes in order. Without the gate, a later
// publish could be stored before that resend, and would end up ahead of the refused one.
func (c *conn) forwardOnce(id uint16, write *queue.Write) {
	write.Once = onceKey(c.session.clientID, id)
	if c.version != wire.V5 {
		write.Gate = &c.onceGate
	}
}

// receiptCost counts the client id too, since the keys of both records have it.
func (s *session) receiptCost() int { return receiptOverhead + 2*len(s.clientID) }

func (b *Broker) markReceived(s *session, id uint16) {
	if s.received == nil {
		s.received = map[uint16]struct{}{}
	}
	if _, known := s.received[id]; !known {
		s.received[id] = struct{}{}
		b.charge(s, s.receiptCost())
	}
}

func (b *Broker) forgetReceived(s *session, id uint16) {
	if _, known := s.received[id]; known {
		delete(s.received, id)
		b.charge(s, -s.receiptCost())
	}
}

func (s *session) receiptDeletions(id uint16) []queue.Change {
	return []queue.Change{deletion(receiptKey(s.clientID, id)), deletion(onceKey(s.clientID, id))}
}

// handleRelease answers PUBREL. The id must be off the disk first, or after a crash the client's next
// message with that id would be taken for a repeat.
func (c *conn) handleRelease(id uint16) {
	c.broker.mu.Lock()
	defer c.broker.mu.Unlock()
	s, answer := c.session, reply{ack: wire.Ack{Type: wire.PUBCOMP, ID: id}}
	if _, known := s.received[id]; !known {
		answer.ack.Reason = wire.PacketIDNotFound
	}
	c.broker.forgetReceived(s, id)
	if !s.persistent {
		c.answer(answer)
		return
	}
	c.answerAfter(queue.Write{Records: s.receiptDeletions(id)}, answer)
}
