package broker

import (
	"layover/mqtt/wire"
	"layover/queue"
)

// When a full queue refuses a 3.x client's publish, the broker withholds that acknowledgement and all later ones. A client
// with a persistent session later resends all those publishes, although subscribers and the retained store have already had
// them. Resent QoS 2 publishes are recognised by their packet ids, and are not delivered again. Resent QoS 1 publishes must
// be recognised too, or an old one would be delivered after a newer QoS 2 message.

// maxWithheld bounds the packet ids that are remembered for one session. Past it, subscribers get repeats.
const maxWithheld = 2 * receiveMaximum

func (b *Broker) noteWithheld(s *session, ids []uint16) {
	for _, id := range ids {
		if s.persistent && b.markWithheld(s, id) {
			b.saveLater(queue.Change{Key: withheldKey(s.clientID, id)})
		}
	}
}

// markWithheld reports whether the id is new, and there was room for it.
func (b *Broker) markWithheld(s *session, id uint16) bool {
	if _, known := s.withheld[id]; known || len(s.withheld) >= maxWithheld || !b.sessionHasRoom(s.clientID, s.bytes, s.receiptCost()) {
		return false
	}
	if s.withheld == nil {
		s.withheld = map[uint16]struct{}{}
	}
	s.withheld[id] = struct{}{}
	b.charge(s, s.receiptCost())
	return true
}

// recogniseResend marks a QoS 1 publish as a repeat if its acknowledgement was withheld earlier. It also puts onceGate on
// QoS 1 writes, so that when an upstream refuses one, later QoS 2 publishes are kept out of that upstream's backlog.
func (c *conn) recogniseResend(p *publication, id uint16, dup bool) {
	b, s := c.broker, c.session
	if p.qos == 0 || !s.persistent || c.version == wire.V5 {
		return
	}
	if p.qos == 1 {
		p.write.Gate, p.write.PassGate = &c.onceGate, true
	}
	switch _, known := s.withheld[id]; {
	case known && dup && p.qos == 1:
		p.repeat = true
		delete(s.withheld, id)
		b.charge(s, -s.receiptCost())
		p.write.Records = append(p.write.Records, deletion(withheldKey(s.clientID, id)))
	case !dup && !c.resendsOver:
		// Resends come first on a connection, so those that have not come never will.
		c.resendsOver = true
		if len(s.withheld) > 0 {
			b.save(s.withheldDeletions()...)
			b.charge(s, -len(s.withheld)*s.receiptCost())
			s.withheld = nil
		}
	}
}

func (s *session) withheldDeletions() (changes []queue.Change) {
	for id := range s.withheld {
		changes = append(changes, deletion(withheldKey(s.clientID, id)))
	}
	return changes
}
