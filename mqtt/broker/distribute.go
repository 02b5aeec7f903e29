package broker

import (
	"cmp"
	"time"

	"layover/mqtt/wire"
	"layover/queue"
)

// publication is a message on its way in, with the one write that it causes.
type publication struct {
	message
	clientID string // empty unless a client published it
	origin   string // the upstream that it came from, if any
	// age is how old a message from an upstream was when the broker's uptime was agedAt.
	age, agedAt time.Duration
	// id is the message id that the publisher supplied, if any. findRepeats sets fingerprint for a publication that has one.
	id          string
	fingerprint *queue.Fingerprint
	write       queue.Write
	// repeat marks a duplicate that has already been delivered on the site. An upstream may still lack it.
	repeat bool
	// storeOnly marks a repeat whose first copy was delivered, but never stored.
	storeOnly bool
	// behindWrite means that a copy of the message was submitted in an earlier write, which its acknowledgement must wait
	// for.
	behindWrite bool
	// closing means that the connection or the broker is stopping, so the publication cannot wait for room.
	closing bool
	// reached and held are the callbacks Message.Reached and Message.Held. reach is the value that was passed to reached.
	reached func(Reach)
	held    func(id string, lanes []string)
	reach   Reach
}

// route resets p.write to hold the copies that the routes make for upstreams.
func (p *publication) route(policy *Policy) {
	p.write = queue.Write{
		Messages: policy.Route(p.clientID, p.topic, p.origin), Producer: cmp.Or(p.clientID, p.origin),
		ID: p.id, Fingerprint: p.fingerprint,
	}
	for i := range p.write.Messages {
		copied := &p.write.Messages[i]
		copied.Payload, copied.Properties, copied.Retain, copied.Expiry = p.payload, p.properties, p.retain, p.storedExpiry()
	}
}

func (p *publication) takeOwnID() {
	if len(p.properties) > 0 {
		p.id, _ = wire.FindUserProperty(p.properties, wire.IDProperty)
	}
}

// durable reports whether the publication's acknowledgement has to wait for a save. A repeat waits too, since the original
// may not be on disk yet.
func (p *publication) durable() bool {
	return len(p.write.Messages)+len(p.write.Records) > 0 || p.fingerprint != nil || p.repeat || p.behindWrite
}

// storedExpiry is in the queue's unit of time, and is zero only for a message that never expires.
func (m *message) storedExpiry() time.Duration {
	if m.expires.IsZero() {
		return 0
	}
	return max(time.Millisecond, m.timeLeft().Round(time.Millisecond))
}

// distribute gives a message to the retained store and to connected subscribers, and adds what must be
// stored to its write. It reports whether the message has anywhere to go.
func (b *Broker) distribute(p *publication) (heard bool) {
	if !p.system {
		b.received++
		b.traffic.payloadReceived.Add(uint64(len(p.payload)))
	}
	if b.onPublish != nil && p.clientID != "" && !p.write.Relayed {
		b.onPublish(p.clientID, p.topic, p.payload, p.properties)
	}
	b.noteOwnID(p)
	if p.repeat {
		return true
	}
	targets := b.findTargets(p)
	defer clear(targets)
	if p.reached != nil {
		p.reach = reachOf(p, targets)
		p.reached(p.reach)
	}
	if replaying := b.matcher.replaying; len(replaying) > 0 {
		b.sendEarly(p, replaying)
		clear(replaying)
	}
	if len(targets) > 0 || p.retain {
		shared := new(p.message)
		if p.retain {
			b.retain(shared, p)
		}
		for _, target := range targets {
			if target.session.forCommands && p.age > 0 {
				target.grant.age = p.age + min(b.uptime()-p.agedAt, UnknownAge-p.age)
			}
			if !target.extra {
				b.deliver(target.session, shared, target.grant, &p.write, p.storeOnly)
				continue
			}
			// A write can hold only one message for each lane. An extra copy gets a write of its own, submitted just before.
			var write queue.Write
			b.deliver(target.session, shared, target.grant, &write, p.storeOnly)
			if len(write.Messages) > 0 {
				b.submitAhead(write)
				p.behindWrite = true
			}
		}
	}
	return len(targets)+len(p.write.Messages) > 0
}

// deliver gives one session its copy. If that has to be stored, it goes into the write.
func (b *Broker) deliver(s *session, m *message, how grant, write *queue.Write, storeOnly bool) {
	c, lane := s.conn, &s.lane
	m.joinLargeProperties()
	// A group's messages are stored for every member, so that they can go to another if this one's session ends.
	mustStore := s.persistent || how.share != ""
	switch {
	case storeOnly && (how.qos == 0 || !s.persistent):
		return
	case how.qos == 0:
		if c != nil {
			b.offerQoS0(c, outgoing{message: m, grant: how})
		}
		return
	case c != nil && lane.done >= lane.last:
		s.startWaiting(b.uptime())
	}
	lane.last++
	entry := outgoing{message: m, grant: how, seq: lane.last}
	if !mustStore && lane.cursor == entry.seq-1 && b.offerAhead(c, entry) {
		return
	}
	entry.stored = true
	b.store(s, entry, write)
	if c == nil {
		write.Patient = write.Patient && s.links == 0
		return
	}
	// A QoS 2 message that must be stored is sent only once it has been read back from the lane. Otherwise a crash could
	// make the broker forget a message that the client has already seen.
	if !storeOnly && (how.qos == 1 || !mustStore) {
		b.offerAhead(c, entry)
	}
	if lane.cursor < entry.seq {
		write.Patient = false // a subscriber is waiting for the save
	}
}
