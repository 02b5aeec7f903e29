package broker

import (
	"slices"

	"layover/mqtt/wire"
	"layover/queue"
)

// entryOverhead is what a place in an outbox costs.
const entryOverhead = 64

// outbox is what waits in memory for one connection. It is under the broker's lock.
type outbox struct {
	// instant has QoS 0, which never waits for the window. ready has the rest. Stamps merge the two.
	instant, ready []outgoing
	// ahead has a persistent session's messages that wait for older ones to come from its lane.
	ahead  []outgoing
	stamps uint64
	// writing is a large message that the writer is sending straight from its payload.
	writing *outgoing
	bytes   int
	// holds counts the replies that deliveries must not overtake: CONNACK, and a SUBACK with retained messages.
	holds int

	flights []flight // oldest first
	window  int
	lastID  uint16
	// dropping is set from a drop until the outbox is empty, so that one spell is logged once.
	dropping bool
	// shut is set once the outbox has been emptied for good.
	shut bool
}

type outgoing struct {
	*message
	grant grant
	seq   uint64 // in the session's lane, or zero
	stamp uint64
	share int // of the outbox's bytes
}

// flight is a message that the subscriber has yet to acknowledge.
type flight struct {
	seq    uint64
	id     uint16
	awaits wire.Type
}

func pop(line *[]outgoing) outgoing {
	head := (*line)[0]
	(*line)[0], *line = outgoing{}, (*line)[1:]
	if len(*line) == 0 {
		*line = nil
	}
	return head
}

// share is what a message counts for against one subscriber. While it is retained it is in memory anyway.
func (m *message) share() int {
	if m.retained {
		return entryOverhead
	}
	return entryOverhead + m.cost()
}

// offer queues a message that is not stored, or drops it if the subscriber is too far behind.
func (b *Broker) offer(c *conn, entry outgoing) {
	out := &c.out
	if !b.admit(c, &entry, b.limits().subscriberMemory()) {
		b.dropped++
		if !out.dropping {
			out.dropping = true
			c.describe(b.log.Warn()).Msg("a subscriber is too slow, and messages for it are being dropped")
		}
		return
	}
	if entry.grant.qos == 0 {
		out.instant = append(out.instant, entry)
	} else {
		out.ready = append(out.ready, entry)
	}
	c.wake()
}

func (b *Broker) admit(c *conn, entry *outgoing, limit int) bool {
	if c.out.shut || c.out.bytes > 0 && c.out.bytes+entry.message.share() > limit {
		return false
	}
	b.hold(c, entry)
	if b.shed(); c.out.shut {
		b.letGo(c, *entry)
		return false
	}
	return true
}

func (b *Broker) hold(c *conn, entry *outgoing) {
	c.out.stamps++
	entry.stamp, entry.share = c.out.stamps, entry.message.share()
	c.out.bytes += entry.share
	b.buffered += entryOverhead
	if entry.holders++; entry.holders == 1 && !entry.retained {
		b.buffered += entry.cost()
	}
}

func (b *Broker) letGo(c *conn, entry outgoing) {
	c.out.bytes -= entry.share
	b.buffered -= entryOverhead
	if entry.holders--; entry.holders == 0 && !entry.retained {
		b.buffered -= entry.cost()
	}
}

// shed disconnects the subscribers that are furthest behind until all outboxes together are within bounds.
func (b *Broker) shed() {
	for b.buffered > b.limits().outboundMemory() {
		var worst *conn
		heaviest := 0
		for c := range b.conns {
			if weight := c.out.weight(); weight > heaviest && !c.out.shut {
				worst, heaviest = c, weight
			}
		}
		if worst == nil {
			return
		}
		b.dropped += uint64(b.emptyOutbox(worst))
		worst.stop(wire.Errorf(wire.QuotaExceeded, "memory for subscribers ran short, and this one was furthest behind"))
	}
}

// weight also counts retained messages that have been replaced since they were queued.
func (out *outbox) weight() (bytes int) {
	for _, line := range [...][]outgoing{out.instant, out.ready} {
		for _, entry := range line {
			bytes += entry.message.share() - entry.share
		}
	}
	return bytes + out.bytes
}

// emptyOutbox returns how many of the messages were not also in a lane.
func (b *Broker) emptyOutbox(c *conn) (lost int) {
	out := &c.out
	b.endWriting(c)
	for _, line := range [...][]outgoing{out.instant, out.ready, out.ahead} {
		for _, entry := range line {
			b.letGo(c, entry)
			if entry.seq == 0 {
				lost++
			}
		}
	}
	out.instant, out.ready, out.ahead, out.shut = nil, nil, nil, true
	return lost
}

func (b *Broker) endWriting(c *conn) {
	if c.out.writing != nil {
		b.letGo(c, *c.out.writing)
		c.out.writing = nil
	}
}

// fillBatch adds deliveries to what the writer is about to send.
func (b *Broker) fillBatch(c *conn, turn turn, into *batch) {
	b.mu.Lock()
	defer b.mu.Unlock()
	out, s := &c.out, c.session
	for _, id := range turn.refusedIDs {
		if b.sessions[s.clientID] == s && (s.conn == c || s.conn == nil) {
			if b.forgetReceived(s, id); s.lane != nil {
				b.save(s.receiptDeletions(id)...)
			}
		}
	}
	b.endWriting(c)
	if out.holds -= turn.holdsEnded; out.holds > 0 || turn.broken {
		return
	}
	for len(into.bytes) < writeChunk && into.payload == nil {
		entry, ok := c.nextOutgoing()
		if !ok {
			out.dropping = out.dropping && out.bytes > 0
			return
		}
		b.encode(c, entry, into)
	}
	c.wake()
}

func (c *conn) nextOutgoing() (outgoing, bool) {
	out := &c.out
	switch {
	case len(out.ready) > 0 && c.windowOpen() && (len(out.instant) == 0 || out.ready[0].stamp < out.instant[0].stamp):
		return pop(&out.ready), true
	case len(out.instant) > 0:
		return pop(&out.instant), true
	}
	return outgoing{}, false
}

func (c *conn) windowOpen() bool {
	out, lane := &c.out, c.session.lane
	if len(out.flights) >= out.window {
		return false
	}
	return lane == nil || out.flightOf(packetID(out.ready[0].seq)) < 0 && (len(lane.early) < maxHeld || len(out.flights) == 0)
}

func (out *outbox) flightOf(id uint16) int {
	return slices.IndexFunc(out.flights, func(f flight) bool { return f.id == id })
}

func (out *outbox) freeID() uint16 {
	for out.lastID++; out.lastID == 0 || out.flightOf(out.lastID) >= 0; {
		out.lastID++
	}
	return out.lastID
}

func (b *Broker) encode(c *conn, entry outgoing, into *batch) {
	packet := entry.packet()
	packet.QoS, packet.Retain, packet.SubscriptionIDs = entry.grant.qos, entry.grant.retain, entry.grant.ids
	var unsendable queue.Verdict
	if entry.timeLeft() < 0 {
		unsendable = queue.Expired
	} else if !c.fits(packet.Size(c.version)) {
		unsendable = queue.Rejected
		b.tally.refuse(RefusedTooLarge)
	}
	if unsendable != 0 {
		b.letGo(c, entry)
		if entry.seq != 0 {
			c.session.skip(entry.seq, unsendable)
			c.session.advance()
		}
		return
	}

	if lane := c.session.lane; entry.seq != 0 {
		packet.ID, packet.Dup = packetID(entry.seq), entry.seq <= lane.sent
		lane.sent = max(lane.sent, entry.seq)
	} else if packet.QoS > 0 {
		packet.ID = c.out.freeID()
	}
	if packet.QoS > 0 {
		c.out.flights = append(c.out.flights, flight{seq: entry.seq, id: packet.ID, awaits: ackFor(packet.QoS)})
	}
	b.sent++
	if len(packet.Payload) > writeChunk {
		into.bytes, into.payload, c.out.writing = packet.AppendHead(into.bytes, c.version), packet.Payload, new(entry)
		return
	}
	into.bytes = packet.Append(into.bytes, c.version)
	b.letGo(c, entry)
}
