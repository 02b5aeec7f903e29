package broker

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"time"

	"layover/internal/wakeup"
	"layover/mqtt/wire"
	"layover/queue"
)

const (
	// All feeds together may use an eighth of the memory for subscribers. Each gets between minTake and maxTake bytes.
	minTake = 4 << 10
	maxTake = 512 << 10
	// heldOverhead is roughly the memory that a message costs, in the broker and the queue, from when a feed takes it until
	// it is settled.
	heldOverhead = 768
	// maxEarly is how many messages a persistent session may acknowledge ahead of one that it has not.
	maxEarly = 1024
	// catchUpTime is how long a feed keeps running after its client has left. The client may have acknowledged messages
	// before they were saved, and the feed still has to read and settle their stored copies.
	catchUpTime = time.Second
)

// lane tracks a session's messages at QoS 1 and 2. Each message has a sequence number. In a persistent session the packet id
// is derived from that number, so that a resent message has the same id even after a restart.
//
// All of a persistent session's messages are stored in its lane in the queue. A clean session's are stored only when memory
// is short or the client is behind. If the client is connected and there is memory, a stored message also goes straight into
// the outbox. It then arrives twice, directly and from the queue, and cursor ensures that only the first copy is sent. The
// stored copy is settled once the client has acknowledged the message.
type lane struct {
	// name identifies the lane in the queue. A clean session has no name until something is stored for it.
	name       string
	counterKey []byte
	last       uint64   // the newest number given out
	cursor     uint64   // all up to here have been through the outbox of the present connection
	sent       uint64   // all up to here may have been sent
	done       uint64   // all up to here are finished with
	early      []uint64 // finished out of order, while an older message is not
	releasing  []uint16 // packet ids that await PUBCOMP
	// lastFromSite is the number of the newest message that a site published. It is kept only for persistent sessions that
	// do not themselves belong to a site.
	lastFromSite uint64
	// verdicts are for the messages that were finished without being delivered.
	verdicts map[uint64]queue.Verdict
	feed     *feed
	purges   int // how many purges are running; the lane has no feed meanwhile
}

// newLaneName is unique, so that a lane can outlive its session while the client already has another.
func newLaneName(clientID string) string { return clientID + "\x00" + rand.Text()[:8] }

// LaneOwner is the client id of the session that a lane of queue.Local belongs to.
func LaneOwner(lane string) string {
	clientID, _, _ := strings.Cut(lane, "\x00")
	return clientID
}

// feed reads a session's lane in the queue, and holds what it has read until that is settled.
type feed struct {
	link      *queue.Link
	cancel    context.CancelFunc
	settled   chan struct{}
	taken     uint64
	held      []held
	heldBytes int
}

type held struct {
	delivery *queue.Delivery
	seq      uint64
	size     int
}

const packetIDs = 65535

func packetID(seq uint64) uint16 { return uint16((seq-1)%packetIDs + 1) }

// skipUsedNumbers advances l.last past every number that can have been given out before now, without changing the next
// packet id. If damage to the store had set the counter back, new messages would otherwise be mistaken for ones already
// sent.
func (l *lane) skipUsedNumbers(now queue.Moment) {
	l.last = max(l.last, (now.Run+1)*packetIDs+l.last%packetIDs)
}

// store adds a session's copy of a message to a write.
func (b *Broker) store(s *session, entry outgoing, write *queue.Write) {
	if s.lane.name == "" {
		s.lane.name = newLaneName(s.clientID)
		b.startFeed(s)
	}
	if b.fill().past(fillTight) { // wills and retained messages do not wait for room, but must have it made
		b.wantRoom()
	}
	payload, properties := entry.payload, entry.properties
	if entry.joined != nil {
		payload, properties = entry.joined, nil
	}
	write.Messages = append(write.Messages, queue.Message{
		Upstream: queue.Local, Lane: s.lane.name, Topic: entry.topic, Payload: payload, Properties: properties,
		Retain: entry.grant.retain, Expiry: entry.storedExpiry(), Note: note{entry.seq, entry.grant, entry.joinedProperties}.encode()})
	if !s.persistent {
		return
	}
	if entry.site != "" && siteOf(s.clientID) == "" {
		s.lane.lastFromSite = entry.seq
	}
	counter := binary.AppendUvarint(nil, entry.seq)
	if s.holdsSiteMessages() {
		counter = binary.AppendUvarint(counter, s.lane.lastFromSite)
	}
	write.Records = append(write.Records, queue.Change{Key: s.lane.counterKey, Value: counter})
}

// promote moves messages from out.ahead to out.ready: those numbered up to through, and then any that follow the cursor
// without a gap.
func (c *conn) promote(through uint64) {
	out, lane := &c.out, &c.session.lane
	for len(out.ahead) > 0 && out.ahead[0].seq <= max(through, lane.cursor+1) {
		lane.cursor = out.ahead[0].seq
		out.ready = append(out.ready, pop(&out.ahead))
		c.wake()
	}
}

func (b *Broker) resumeLane(c *conn) {
	s, lane := c.session, &c.session.lane
	for _, id := range lane.releasing {
		c.out.inFlight = append(c.out.inFlight, inFlightMessage{id: id, awaits: wire.PUBCOMP})
		c.release(id)
	}
	b.stopFeed(s)
	lane.cursor = lane.done
	b.startFeed(s)
}

func (b *Broker) startFeed(s *session) {
	if s.lane.purges > 0 {
		return
	}
	ctx, cancel := context.WithCancel(b.closeDeadline)
	link := b.queue.Attach(queue.Local, queue.LinkOptions{Lane: s.lane.name, StreamPayloads: true})
	f := &feed{link: link, cancel: cancel, settled: make(chan struct{}, 1), taken: s.lane.done}
	s.lane.feed = f
	b.feeds.Go(func() {
		b.runFeed(ctx, s, f)
		b.locked(func() {
			if s.lane.feed == f {
				b.stopFeed(s)
			}
		})
	})
}

func (b *Broker) suspendLane(s *session) {
	switch f := s.lane.feed; {
	case f == nil:
	case f.taken >= s.lane.done:
		b.stopFeed(s)
	default:
		time.AfterFunc(catchUpTime, f.cancel)
	}
}

func (b *Broker) stopFeed(s *session) {
	f := s.lane.feed
	if f == nil {
		return
	}
	if len(f.held) > 0 {
		b.busy--
	}
	f.link.Close()
	f.cancel()
	s.lane.feed = nil
}

// allowance is how many bytes one session may have in memory at a time from its lane, or from a replay of retained messages.
func (b *Broker) allowance() int {
	fair := b.limits().outboundMemory() / 8 / max(1, b.busy)
	// Messages that a feed has taken cannot be trimmed, so the allowance is also limited to a small part of the room.
	if _, room := b.queue.LocalRoom(); room > 0 {
		fair = int(min(int64(fair), room/16))
	}
	return min(max(fair, minTake), maxTake)
}

// runFeed reads a lane. It starts with small reads, so that little memory is needed when many clients reconnect at once.
func (b *Broker) runFeed(ctx context.Context, s *session, f *feed) {
	for readSize := minTake; ; {
		var free int
		b.locked(func() {
			readSize = min(readSize, b.allowance())
			free = readSize - f.heldBytes
		})
		if free < readSize/2 {
			select {
			case <-f.settled:
				continue
			case <-ctx.Done():
				return
			}
		}
		batch, err := f.link.Take(ctx, queue.Budget{Messages: free / heldOverhead, Bytes: free})
		if err != nil {
			return
		}
		readSize *= 4
		b.locked(func() {
			if s.lane.feed == f {
				b.takeFromLane(s, batch)
			}
		})
	}
}

func (b *Broker) takeFromLane(s *session, batch []queue.Delivery) {
	lane, f := &s.lane, s.lane.feed
	for i := range batch {
		delivery := &batch[i]
		n, ok := noteOf(delivery)
		if !ok {
			f.link.Settle(delivery, queue.Outcome{Verdict: queue.Damaged})
			continue
		}
		n.grant.retain = delivery.Retain
		if c := s.conn; c != nil && !c.out.closed {
			b.merge(c, delivery, n)
		}
		if len(f.held) == 0 {
			b.busy++
		}
		size := delivery.Size() + heldOverhead
		f.taken, f.heldBytes = n.seq, f.heldBytes+size
		f.held = append(f.held, held{delivery: delivery, seq: n.seq, size: size})
		delivery.Message = queue.Message{} // settling does not need it
	}
	b.advance(s)
	if s.conn == nil && f.taken >= lane.done {
		b.stopFeed(s)
	}
}

// merge puts a message from the lane into the outbox, unless it was sent without waiting for the disk.
func (b *Broker) merge(c *conn, delivery *queue.Delivery, n note) {
	s, lane, seq := c.session, &c.session.lane, n.seq
	c.promote(seq)
	if seq <= lane.cursor {
		return
	}
	lane.cursor = seq
	switch {
	case slices.Contains(lane.early, seq):
	case !s.rights(b.policy.Load()).MayReceive(delivery.Topic):
		s.skip(seq, queue.Rejected)
	default:
		entry := outgoing{seq: seq, stored: true, grant: n.grant, message: messageOf(delivery, n)}
		b.hold(c, &entry)
		c.out.ready = append(c.out.ready, entry)
		c.wake()
	}
	c.promote(0)
}

func messageOf(delivery *queue.Delivery, n note) *message {
	m := &message{topic: delivery.Topic, payload: delivery.Payload, blob: delivery.Blob, properties: delivery.Properties}
	m.joinedProperties = n.joinedProperties
	if n.joinedProperties > 0 && m.blob.Size == 0 {
		m.setJoined(m.payload, n.joinedProperties)
	}
	m.expireIn(delivery.ExpiresIn)
	return m
}

func (s *session) skip(seq uint64, verdict queue.Verdict) {
	if s.lane.verdicts == nil {
		s.lane.verdicts = map[uint64]queue.Verdict{}
	}
	s.lane.verdicts[seq] = verdict
}

func (b *Broker) advance(s *session) {
	s.measureProgress()
	b.settle(s)
}

// measureProgress advances lane.done to just before the oldest message that the client has yet to acknowledge.
func (s *session) measureProgress() {
	if s.conn == nil || s.conn.out.closed {
		return
	}
	lane, out := &s.lane, &s.conn.out
	through := lane.cursor
	if len(out.ready) > 0 {
		through = out.ready[0].seq - 1
	}
	if at := slices.IndexFunc(out.inFlight, func(f inFlightMessage) bool { return f.awaits != wire.PUBCOMP }); at >= 0 {
		through = out.inFlight[at].seq - 1
	}
	lane.done = max(lane.done, through)
	lane.early = slices.DeleteFunc(lane.early, func(seq uint64) bool { return seq <= lane.done })
	s.conn.wakeReplay()
}

// settle tells the queue of the messages that are finished with.
func (b *Broker) settle(s *session) {
	l, f := &s.lane, s.lane.feed
	if f == nil || len(f.held) == 0 || f.held[0].seq > l.done {
		return
	}
	for len(f.held) > 0 && f.held[0].seq <= l.done {
		f.link.Settle(f.held[0].delivery, l.outcomeOf(f.held[0].seq))
		f.heldBytes -= f.held[0].size
		f.held[0], f.held = held{}, f.held[1:]
	}
	if len(f.held) == 0 {
		f.held = nil
		b.busy--
	}
	maps.DeleteFunc(l.verdicts, func(seq uint64, _ queue.Verdict) bool { return seq <= min(l.done, f.taken) })
	wakeup.Signal(f.settled)
}

// outcomeOf returns the outcome to settle a finished message with.
func (l *lane) outcomeOf(seq uint64) queue.Outcome {
	if verdict, skipped := l.verdicts[seq]; skipped {
		return queue.Outcome{Verdict: verdict, Reason: "the subscriber cannot take it"}
	}
	return queue.Outcome{Verdict: queue.Done}
}
