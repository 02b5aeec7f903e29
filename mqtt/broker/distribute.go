package broker

import (
	"cmp"
	"time"

	"layover/mqtt/wire"
	"layover/queue"
)

// idProperty is the user property in which a publisher brings its own message id.
const idProperty = "layover-id"

// publication is a message on its way in, with the one write that it causes.
type publication struct {
	message
	clientID string // empty unless a client published it
	write    queue.Write
	// volatile keeps the retained value off the disk.
	volatile bool
	// storeOnly marks a repeat whose first copy was delivered, but never stored.
	storeOnly bool
}

func (p *publication) route(policy *Policy, origin string) {
	p.write.Messages = policy.Route(p.clientID, p.topic, origin)
	p.write.Producer = cmp.Or(p.clientID, origin)
	for i := range p.write.Messages {
		copied := &p.write.Messages[i]
		copied.Payload, copied.Properties, copied.Retain, copied.Expiry = p.payload, p.properties, p.retain, p.storedExpiry()
	}
}

func (p *publication) takeOwnID() {
	if len(p.properties) > 0 {
		p.write.ID, _ = wire.FindUserProperty(p.properties, idProperty)
	}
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
	b.received++
	targets := b.findAudience(p)
	defer clear(targets)
	if len(targets) > 0 || p.retain {
		for _, target := range targets {
			if replay := target.session.replay; replay != nil {
				replay.sendEarly(p.topic)
			}
		}
		shared := new(p.message)
		if p.retain {
			b.retain(shared, p)
		}
		for _, target := range targets {
			if !target.extra {
				b.deliver(target.session, shared, target.grant, &p.write, p.storeOnly)
				continue
			}
			// A write has one message for a lane. A further one goes just ahead of it.
			b.deliverAlone(target.session, shared, target.grant, p.storeOnly)
		}
	}
	return len(targets)+len(p.write.Messages) > 0
}

// deliver gives one session its copy. If that has to be stored, it goes into the write.
func (b *Broker) deliver(s *session, m *message, how grant, write *queue.Write, storeOnly bool) {
	switch {
	case how.qos > 0 && s.lane != nil:
		seq := s.appendToLane(m, how, write)
		// QoS 2 comes only from the lane: a crash must not forget a message that the client has seen.
		if s.conn != nil && how.qos == 1 && !storeOnly {
			b.offerAhead(s.conn, outgoing{message: m, grant: how, seq: seq})
		}
		if s.conn != nil && s.lane.cursor < seq {
			write.Patient = false // a subscriber is waiting for the save
		}
	case s.conn != nil && !storeOnly:
		b.offer(s.conn, outgoing{message: m, grant: how})
	}
}

func (b *Broker) deliverAlone(s *session, m *message, how grant, storeOnly bool) {
	var write queue.Write
	if b.deliver(s, m, how, &write, storeOnly); len(write.Messages) > 0 {
		b.queue.Submit(write, nil)
	}
}

// saveRecordsOfDuplicate follows the submission of a publication. If it has its own id, the queue may
// find it a duplicate and ignore it whole, while the state in memory has already moved on.
func (b *Broker) saveRecordsOfDuplicate(p *publication) {
	if p.write.ID != "" && len(p.write.Records) > 0 {
		b.saveLater(p.write.Records...)
	}
}
