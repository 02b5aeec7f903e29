package broker

import (
	"slices"

	"layover/mqtt/wire"
	"layover/queue"
)

// ackFor is the packet that answers a PUBLISH; zero for QoS 0.
func ackFor(qos byte) wire.Type { return [...]wire.Type{0, wire.PUBACK, wire.PUBREC}[qos] }

// handleAck takes a subscriber's PUBACK, PUBREC or PUBCOMP.
func (c *conn) handleAck(ack wire.Ack) error {
	c.broker.mu.Lock()
	defer c.broker.mu.Unlock()
	out, s := &c.out, c.session
	at := out.indexInFlight(ack.ID)
	if at < 0 {
		// In a persistent session, the PUBREC may be for a message that is about to be resent. A PUBREL now would make the
		// client take the resend for a new message.
		if ack.Type == wire.PUBREC && !ack.Reason.Failed() && !s.persistent {
			c.answer(reply{ack: wire.Ack{Type: wire.PUBREL, ID: ack.ID, Reason: wire.PacketIDNotFound}})
		}
		return nil
	}
	was := out.inFlight[at]
	switch {
	case ack.Type == wire.PUBREC && was.awaits == wire.PUBCOMP:
		c.release(ack.ID)
		return nil
	case ack.Type != was.awaits:
		return wire.Errorf(wire.ProtocolError, "packet %d needs %s, and the client sent %s", ack.ID, was.awaits, ack.Type)
	}

	releases := ack.Type == wire.PUBREC && !ack.Reason.Failed()
	if releases {
		out.inFlight[at].awaits = wire.PUBCOMP
	} else {
		out.inFlight = slices.Delete(out.inFlight, at, at+1)
	}
	s.reconnects = 0
	s.noteProgress(c.broker.uptime())
	if s.persistent {
		c.recordAck(ack, was.seq, releases)
	} else {
		c.broker.advance(s)
	}
	if releases {
		c.release(ack.ID)
	}
	if len(out.ready) > 0 {
		c.wake()
	}
	return nil
}

func (c *conn) recordAck(ack wire.Ack, seq uint64, releases bool) {
	s, lane := c.session, &c.session.lane
	if ack.Type == wire.PUBCOMP {
		lane.releasing = slices.DeleteFunc(lane.releasing, func(id uint16) bool { return id == ack.ID })
		c.broker.saveLater(s.progressRecord())
		return
	}
	if releases {
		lane.releasing = append(lane.releasing, ack.ID)
	}
	lane.early = append(lane.early, seq)
	// The progress record is saved before the messages are settled. Otherwise a crash between the two would lose the fact
	// that this packet id still needs its PUBREL.
	s.measureProgress()
	if ack.Type == wire.PUBREC {
		c.broker.save(s.progressRecord())
	}
	c.broker.settle(s)
}

// release sends PUBREL. For a persistent session it saves the progress first. After PUBREL the client forgets the packet id,
// so a PUBLISH resent after a crash would be a new message to it.
func (c *conn) release(id uint16) {
	answer := reply{ack: wire.Ack{Type: wire.PUBREL, ID: id}}
	if !c.session.persistent {
		c.answer(answer)
	} else {
		c.answerAfter(queue.Write{Records: []queue.Change{c.session.progressRecord()}}, answer)
	}
}
