package broker

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"layover/mqtt/wire"
	"layover/queue"
)

const (
	// laneLead is how much of a lane may also wait in its session's outbox. Beyond it, only the lane has it.
	laneLead = 1 << 20
	// Reads from a lane start at minTake bytes, so that a crowd that wakes at once costs little.
	minTake = 8 << 10
	maxTake = 512 << 10
	// maxHeld is how many messages may be out of a lane and unsettled.
	maxHeld = 1024
	// catchUpTime is how long a lane stays attached after its client left, to settle what went ahead of the disk.
	catchUpTime = time.Second
)

// lane is a persistent session's view of its messages in the queue. Each has a number, from which its
// packet id follows, so that a repeat has the same id even after a restart.
//
// A message for a connected session takes two roads: straight to the outbox, and through the disk. The
// cursor merges them. Whichever copy comes first in its turn is sent, and the lane's is settled once the
// client has acknowledged it.
type lane struct {
	counterKey []byte
	last       uint64   // the newest number given out
	cursor     uint64   // all up to here have been through the outbox of the present connection
	sent       uint64   // all up to here may have been sent
	done       uint64   // all up to here are finished with
	early      []uint64 // finished, but behind one that is not
	releasing  []uint16 // packet ids that await PUBCOMP
	// verdicts are for the messages that were finished without being delivered.
	verdicts map[uint64]queue.Verdict
	feed     *feed
}

// feed is an attachment to the lane in the queue.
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

// leap moves the numbering past all that can have been given out before now, and leaves the next packet id as
// it is. If damage had set the counter back, new messages would otherwise be taken for ones already sent.
func (l *lane) leap(now queue.Moment) { l.last = max(l.last, (now.Run+1)*packetIDs+l.last%packetIDs) }

func (s *session) appendToLane(m *message, how grant, write *queue.Write) (seq uint64) {
	s.lane.last++
	seq = s.lane.last
	write.Messages = append(write.Messages, queue.Message{
		Upstream: queue.Local, Lane: s.clientID, Topic: m.topic, Payload: m.payload, Properties: m.properties,
		Retain: how.retain, Expiry: m.storedExpiry(), Note: encodeNote(seq, how)})
	write.Records = append(write.Records, queue.Change{Key: s.lane.counterKey, Value: binary.AppendUvarint(nil, seq)})
	return seq
}

// offerAhead sends a stored message without waiting for the disk, if the subscriber is keeping up.
func (b *Broker) offerAhead(c *conn, entry outgoing) {
	if b.admit(c, &entry, min(laneLead, b.limits().subscriberMemory())) {
		c.out.ahead = append(c.out.ahead, entry)
		c.promote(0)
	}
}

// promote moves on the waiting messages up to a number, and then those that follow without a gap.
func (c *conn) promote(through uint64) {
	out, lane := &c.out, c.session.lane
	for len(out.ahead) > 0 && out.ahead[0].seq <= max(through, lane.cursor+1) {
		lane.cursor = out.ahead[0].seq
		out.ready = append(out.ready, pop(&out.ahead))
		c.wake()
	}
}

func (b *Broker) resumeLane(c *conn) {
	s, lane := c.session, c.session.lane
	for _, id := range lane.releasing {
		c.out.flights = append(c.out.flights, flight{id: id, awaits: wire.PUBCOMP})
		c.release(id)
	}
	lane.stopFeed()
	ctx, cancel := context.WithCancel(b.patient)
	link := b.queue.Attach(queue.Local, queue.LinkOptions{Lane: s.clientID})
	f := &feed{link: link, cancel: cancel, settled: make(chan struct{}, 1), taken: lane.done}
	lane.feed, lane.cursor = f, lane.done
	b.feeds.Go(func() {
		b.runFeed(ctx, s, f)
		b.locked(func() {
			if lane.feed == f {
				lane.stopFeed()
			}
		})
	})
}

func (b *Broker) suspendLane(s *session) {
	switch f := s.lane.feed; {
	case f == nil:
	case f.taken >= s.lane.done:
		s.lane.stopFeed()
	default:
		time.AfterFunc(catchUpTime, f.cancel)
	}
}

func (l *lane) stopFeed() {
	if l.feed != nil {
		l.feed.link.Close()
		l.feed.cancel()
		l.feed = nil
	}
}

func (b *Broker) runFeed(ctx context.Context, s *session, f *feed) {
	for appetite := minTake; ; {
		var budget queue.Budget
		b.locked(func() {
			if b.buffered > b.limits().outboundMemory()/2 {
				appetite = minTake
			}
			if f.heldBytes < appetite {
				budget = queue.Budget{Messages: maxHeld - len(f.held), Bytes: appetite}
			}
		})
		if budget.Messages <= 0 {
			select {
			case <-f.settled:
				continue
			case <-ctx.Done():
				return
			}
		}
		batch, err := f.link.Take(ctx, budget)
		if err != nil {
			return
		}
		appetite = min(2*appetite, maxTake)
		b.locked(func() {
			if s.lane.feed == f {
				b.takeFromLane(s, batch)
			}
		})
	}
}

func (b *Broker) takeFromLane(s *session, batch []queue.Delivery) {
	lane, f := s.lane, s.lane.feed
	for i := range batch {
		delivery := &batch[i]
		seq, how, ok := decodeNote(delivery.Note)
		if !ok {
			f.link.Settle(delivery, queue.Outcome{Verdict: queue.Rejected, Reason: "it is damaged"})
			continue
		}
		how.retain = delivery.Retain
		if c := s.conn; c != nil && !c.out.shut {
			b.merge(c, delivery, seq, how)
		}
		f.taken, f.heldBytes = seq, f.heldBytes+delivery.Size()
		f.held = append(f.held, held{delivery: delivery, seq: seq, size: delivery.Size()})
		delivery.Message = queue.Message{} // settling does not need it
	}
	s.advance()
	if s.conn == nil && f.taken >= lane.done {
		lane.stopFeed()
	}
	b.shed()
}

// merge puts a message from the lane into the outbox, unless it has gone ahead.
func (b *Broker) merge(c *conn, delivery *queue.Delivery, seq uint64, how grant) {
	s, lane := c.session, c.session.lane
	if c.promote(seq); seq <= lane.cursor {
		return
	}
	lane.cursor = seq
	switch {
	case slices.Contains(lane.early, seq):
	case !s.rights(b.policy.Load()).MayReceive(delivery.Topic):
		s.skip(seq, queue.Rejected)
	default:
		entry := outgoing{seq: seq, grant: how, message: &message{topic: delivery.Topic, payload: delivery.Payload, properties: delivery.Properties}}
		entry.expireIn(delivery.ExpiresIn)
		b.hold(c, &entry)
		c.out.ready = append(c.out.ready, entry)
		c.wake()
	}
	c.promote(0)
}

func (s *session) skip(seq uint64, verdict queue.Verdict) {
	if s.lane.verdicts == nil {
		s.lane.verdicts = map[uint64]queue.Verdict{}
	}
	s.lane.verdicts[seq] = verdict
}

func (s *session) advance() {
	s.measureProgress()
	s.lane.settle()
}

// measureProgress moves done up to just before the oldest message that the client has yet to acknowledge.
func (s *session) measureProgress() {
	if s.conn == nil || s.conn.out.shut {
		return
	}
	lane, out := s.lane, &s.conn.out
	through := lane.cursor
	if len(out.ready) > 0 {
		through = out.ready[0].seq - 1
	}
	if at := slices.IndexFunc(out.flights, func(f flight) bool { return f.awaits != wire.PUBCOMP }); at >= 0 {
		through = out.flights[at].seq - 1
	}
	lane.done = max(lane.done, through)
	lane.early = slices.DeleteFunc(lane.early, func(seq uint64) bool { return seq <= lane.done })
}

// settle tells the queue of the messages that are finished with.
func (l *lane) settle() {
	f := l.feed
	if f == nil || len(f.held) == 0 || f.held[0].seq > l.done {
		return
	}
	for len(f.held) > 0 && f.held[0].seq <= l.done {
		outcome := queue.Outcome{Verdict: queue.Done}
		if verdict, skipped := l.verdicts[f.held[0].seq]; skipped {
			outcome = queue.Outcome{Verdict: verdict, Reason: "the subscriber cannot take it"}
		}
		f.link.Settle(f.held[0].delivery, outcome)
		f.heldBytes -= f.held[0].size
		f.held[0], f.held = held{}, f.held[1:]
	}
	maps.DeleteFunc(l.verdicts, func(seq uint64, _ queue.Verdict) bool { return seq <= min(l.done, f.taken) })
	select {
	case f.settled <- struct{}{}:
	default:
	}
}
