package broker

import (
	"context"
	"fmt"
	"time"

	"layover/mqtt/topic"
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
		b.save(p.write.Records...)
	}
}

// Message is a publish that does not come from a client. The broker keeps its slices.
type Message struct {
	// Origin names the upstream that it came from, and is passed to Policy.Route.
	Origin  string
	Topic   string
	Payload []byte
	QoS     byte
	Retain  bool
	// Properties are encoded wire.MessageProperties.
	Properties []byte
	// Expiry is how long it has left; zero is for ever.
	Expiry time.Duration
}

// Inject publishes a message from an upstream. It waits only while the disk is behind.
//
// If it returns nil, done is called once, in the order of the calls, when the message is on disk for every
// session and upstream that wants it, or with the queue's error. done must not block or call the broker.
// After queue.ErrFull the sessions have their copies, and only an upstream's was refused.
func (b *Broker) Inject(ctx context.Context, m Message, done func(error)) error {
	if err := topic.CheckName(m.Topic); err != nil {
		return fmt.Errorf("bad topic: %w", err)
	}
	if _, err := wire.DecodeMessageProperties(m.Properties); err != nil {
		return err
	}
	if err := b.queue.Admit(ctx); err != nil {
		return err
	}
	p := publication{message: message{topic: m.Topic, payload: m.Payload, properties: m.Properties, qos: min(m.QoS, 2), retain: m.Retain}}
	p.expireIn(m.Expiry)
	p.route(b.policy.Load(), m.Origin)
	p.takeOwnID()

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return ErrClosed
	}
	b.distribute(&p)
	b.queue.Submit(p.write, func(_ queue.Receipt, err error) { done(err) })
	b.saveRecordsOfDuplicate(&p)
	return nil
}

// PublishSystem sets the retained value of a topic under $SYS, if it has changed. An empty payload clears
// it. It goes out at QoS 0, and touches the disk only if a route forwards the topic.
func (b *Broker) PublishSystem(name string, payload []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed || b.retained.holds(name, payload) {
		return
	}
	p := publication{message: message{topic: name, payload: payload, retain: true}, volatile: true}
	p.route(b.policy.Load(), "")
	if b.distribute(&p); len(p.write.Messages) > 0 {
		b.queue.Submit(p.write, nil)
	}
}
