package broker

import (
	"slices"

	"layover/mqtt/wire"
	"layover/queue"
)

const (
	// entryOverhead is what a place in an outbox costs.
	entryOverhead = 96
	// maxLead is how many bytes may wait in one outbox. Beyond that, messages at QoS 1 and 2 wait only on disk.
	maxLead = 1 << 20
)

// outbox is what waits in memory for one connection. It is under the broker's lock.
type outbox struct {
	// qos0 holds the messages at QoS 0, which never wait for the send window. ready holds those at QoS 1 and 2. The writer
	// merges the two in the order of their stamps, which number the entries as they are added.
	qos0, ready []outgoing
	// ahead has messages that wait for older ones to come from the session's lane.
	ahead  []outgoing
	stamps uint64
	// writing is a large message that the writer is sending straight from its payload.
	writing *outgoing
	bytes   int
	// holds counts the replies that deliveries must not overtake: CONNACK, and a SUBACK with retained messages.
	holds int

	inFlight []inFlightMessage // oldest first
	window   int
	lastID   uint16
	replay   replayPace
	// dropping is set from the first dropped message until the outbox is empty, so that a run of drops is logged only once.
	dropping bool
	// closed is set once the outbox has been emptied for good.
	closed bool
}

type outgoing struct {
	*message
	grant  grant
	seq    uint64 // its number in the session; zero at QoS 0
	stored bool   // the session's lane has it too
	stamp  uint64
}

// inFlightMessage is a message that the subscriber has yet to acknowledge.
type inFlightMessage struct {
	seq    uint64
	id     uint16
	awaits wire.Type
	stored bool
}

func pop(list *[]outgoing) outgoing {
	head := (*list)[0]
	(*list)[0], *list = outgoing{}, (*list)[1:]
	if len(*list) == 0 {
		*list = nil
	}
	return head
}

// offerQoS0 queues a message at QoS 0, or drops it if its subscriber is too far behind. If memory is short overall, it first
// drops the QoS 0 messages of subscribers that are further behind, starting with the worst.
func (b *Broker) offerQoS0(c *conn, entry outgoing) {
	out, limits := &c.out, b.limits()
	if out.closed {
		return
	}
	fits := out.bytes == 0 || out.bytes+entry.outboxCost() <= limits.subscriberMemory()
	for fits && b.buffered+entry.growth() > limits.outboundMemory() && out.bytes+entry.outboxCost() > minTake {
		fits = b.dropFurthestBehind(out.bytes + entry.outboxCost())
	}
	if !fits {
		b.noteDropped(c, 1)
		return
	}
	b.hold(c, &entry)
	out.qos0 = append(out.qos0, entry)
	c.wake()
}

// dropFurthestBehind drops the QoS 0 messages of the largest outbox that has any, provided that it holds more than bytes.
func (b *Broker) dropFurthestBehind(bytes int) (found bool) {
	var worst *conn
	for c := range b.conns {
		if len(c.out.qos0) > 0 && c.out.bytes > bytes {
			worst, bytes = c, c.out.bytes
		}
	}
	if worst == nil {
		return false
	}
	b.noteDropped(worst, len(worst.out.qos0))
	for len(worst.out.qos0) > 0 {
		b.letGo(worst, pop(&worst.out.qos0))
	}
	return true
}

func (b *Broker) noteDropped(c *conn, count int) {
	b.dropped += uint64(count)
	if !c.out.dropping {
		c.out.dropping = true
		c.describe(b.log.Warn()).Msg("a subscriber is too slow, and messages for it at QoS 0 are being dropped")
	}
}

// offerAhead sends a message at QoS 1 or 2 without waiting for the disk, if there is memory for it.
func (b *Broker) offerAhead(c *conn, entry outgoing) (taken bool) {
	out, limits := &c.out, b.limits()
	if out.closed || out.bytes > 0 && out.bytes+entry.outboxCost() > limits.lead() || b.buffered+entry.growth() > limits.outboundMemory()/2 {
		return false
	}
	b.hold(c, &entry)
	out.ahead = append(out.ahead, entry)
	c.promote(0)
	return true
}

// outboxCost is how many bytes a message counts for in one subscriber's outbox.
func (m *message) outboxCost() int { return entryOverhead + m.cost() }

// growth is how much Broker.buffered rises when the message is added to one more outbox.
func (m *message) growth() int {
	if m.holders > 0 {
		return entryOverhead
	}
	return m.outboxCost()
}

func (b *Broker) hold(c *conn, entry *outgoing) {
	c.out.stamps++
	entry.stamp = c.out.stamps
	c.out.bytes += entry.outboxCost()
	b.buffered += entry.growth()
	entry.holders++
}

func (b *Broker) letGo(c *conn, entry outgoing) {
	entry.holders--
	c.out.bytes -= entry.outboxCost()
	b.buffered -= entry.growth()
}

// unstored counts the messages at QoS 1 and 2 that only the outbox has.
func (out *outbox) unstored() (count int) {
	for _, entry := range out.ready {
		if !entry.stored {
			count++
		}
	}
	for _, f := range out.inFlight {
		if !f.stored && f.awaits != wire.PUBCOMP {
			count++
		}
	}
	return count
}

// emptyOutbox empties and closes an outbox. Unsent messages at QoS 1 and 2 that were only in memory, as a clean session's
// may be, are counted as dropped.
func (b *Broker) emptyOutbox(c *conn) {
	out := &c.out
	b.endWriting(c)
	if unsent := b.withdrawWaiting(c).Messages; unsent > 0 {
		b.dropped += unsent
		c.describe(b.log.Info()).Uint64("messages", unsent).Msg("a clean session has ended, and the messages that waited for it are dropped")
	}
	for len(out.qos0) > 0 {
		b.letGo(c, pop(&out.qos0))
	}
	out.closed = true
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
	if b.sessions[s.clientID] == s && (s.conn == c || s.conn == nil) {
		for _, id := range turn.refusedIDs {
			b.forgetReceived(s, id)
			if s.persistent {
				b.save(s.receiptDeletions(id)...)
			}
		}
		b.noteWithheld(s, turn.withheldIDs)
	}
	b.endWriting(c)
	out.holds -= turn.holdsEnded
	if out.holds > 0 || turn.broken {
		return
	}
	defer c.wakeReplay()
	for len(into.bytes) < writeChunk && !into.endsInPayload() {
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
	case len(out.ready) > 0 && c.windowOpen() && (len(out.qos0) == 0 || out.ready[0].stamp < out.qos0[0].stamp):
		return pop(&out.ready), true
	case len(out.qos0) > 0:
		return pop(&out.qos0), true
	}
	return outgoing{}, false
}

func (c *conn) windowOpen() bool {
	out, lane := &c.out, &c.session.lane
	if len(out.inFlight) >= out.window {
		return false
	}
	return !c.session.persistent || out.indexInFlight(packetID(out.ready[0].seq)) < 0 && (len(lane.early) < maxEarly || len(out.inFlight) == 0)
}

func (out *outbox) indexInFlight(id uint16) int {
	return slices.IndexFunc(out.inFlight, func(f inFlightMessage) bool { return f.id == id })
}

func (out *outbox) freeID() uint16 {
	for out.lastID++; out.lastID == 0 || out.indexInFlight(out.lastID) >= 0; {
		out.lastID++
	}
	return out.lastID
}

func (b *Broker) encode(c *conn, entry outgoing, into *batch) {
	packet, rest := entry.outgoingPacket()
	packet.QoS, packet.Retain, packet.SubscriptionIDs = entry.grant.qos, entry.grant.retain, entry.grant.ids
	var unsendable queue.Verdict
	if entry.timeLeft() < 0 {
		unsendable = queue.Expired
	} else if !c.fits(packet.Size(c.version)) {
		unsendable = queue.Rejected
		b.counters.refuse(RefusedTooLarge)
	}
	if unsendable != 0 {
		b.letGo(c, entry)
		if entry.stored {
			c.session.skip(entry.seq, unsendable)
		} else {
			b.dropped++
		}
		b.advance(c.session)
		return
	}

	if s := c.session; packet.QoS > 0 {
		if s.persistent {
			packet.ID, packet.Dup = packetID(entry.seq), entry.seq <= s.lane.sent
		} else {
			packet.ID = c.out.freeID()
		}
		if len(c.out.inFlight) == 0 {
			s.startWaiting(b.uptime())
		}
		s.lane.sent = max(s.lane.sent, entry.seq)
		c.out.inFlight = append(c.out.inFlight, inFlightMessage{seq: entry.seq, id: packet.ID, awaits: ackFor(packet.QoS), stored: entry.stored})
	}
	b.sent++
	b.traffic.packetsSent.Add(1)
	b.traffic.payloadSent.Add(uint64(entry.payloadSize()))
	if rest != nil || entry.blob.Size > 0 {
		into.bytes, c.out.writing = packet.AppendHead(into.bytes, c.version), new(entry)
		into.payload, into.blob, into.readAhead, into.seq = rest, entry.blob, b.allowance(), entry.seq
		if c.version != wire.V5 {
			into.skip = entry.joinedProperties
		}
		into.progress = packet.QoS > 0 && !c.session.keepsReconnecting()
		return
	}
	into.bytes = packet.Append(into.bytes, c.version)
	b.letGo(c, entry)
}

// skipInFlight gives up on a message that could not be sent whole.
func (b *Broker) skipInFlight(c *conn, seq uint64, verdict queue.Verdict) {
	s := c.session
	if c.out.closed {
		return
	}
	c.out.inFlight = slices.DeleteFunc(c.out.inFlight, func(f inFlightMessage) bool { return f.seq == seq })
	s.skip(seq, verdict)
	s.lane.early = append(s.lane.early, seq)
	b.advance(s)
}

// withdrawUntaken removes from a session's outbox the stored messages that its feed has yet to read. It is called after a
// trim, because messages that were counted as lost must not be sent from memory. Those that survived are read from the lane.
func (b *Broker) withdrawUntaken(s *session) {
	c, f := s.conn, s.lane.feed
	if c == nil || f == nil {
		return
	}
	out := &c.out
	for len(out.ahead) > 0 {
		b.letGo(c, pop(&out.ahead))
	}
	for last := len(out.ready) - 1; last >= 0 && out.ready[last].stored && out.ready[last].seq > f.taken; last-- {
		b.letGo(c, out.ready[last])
		s.lane.cursor = out.ready[last].seq - 1
		out.ready = slices.Delete(out.ready, last, last+1)
	}
}
