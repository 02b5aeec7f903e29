package broker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"layover/mqtt/topic"
	"layover/mqtt/wire"
	"layover/queue"
)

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
	// Age is how long ago it was published, or UnknownAge. The age is passed on to a site that gets the message as a
	// command.
	Age time.Duration
	// Marker, if set, is the key of a record that Inject creates in the same save as the message.
	Marker []byte
	// Reached, if set, is told by Inject how far the message got, unless it is a repeat. It must not block or call the broker.
	Reached func(Reach)
	// Held is used only together with Reached. If the result is ReachedSession, Held is given the stored message's id and
	// the lanes that have it. It is called just before Inject's done, and under the same rules.
	Held func(id string, lanes []string)
	// FromSite is set on a message from a site's export. Only Broker.Retain uses it.
	FromSite *FromSite
}

// FromSite names the site that a message came from, with the id and receive time that the site's queue gave it. Received may
// be zero.
type FromSite struct {
	Name, ID          string
	Received          time.Time
	ReceivedUncertain bool
}

// UnknownAge is the age of a message that may have waited for any length of time.
const UnknownAge = time.Duration(math.MaxInt64)

// Inject publishes a message from an upstream. It waits while the disk is behind, and while earlier messages from
// that upstream are waiting for a slow subscriber to make room. Calls for one upstream must not overlap.
//
// If it returns nil, done is called once, in the order of the calls, when the message is on disk for every
// session and upstream that wants it, or with an error. done must not block or call the broker.
// After queue.ErrFull the sessions have their copies, and only the upstreams' were refused.
func (b *Broker) Inject(ctx context.Context, m Message, done func(error)) error {
	admitted, err := b.admitMessage(ctx, m)
	if err != nil {
		return err
	}
	p := &publication{message: admitted, origin: m.Origin, age: m.Age, agedAt: b.uptime(), reached: m.Reached, held: m.Held}
	p.takeOwnID()
	a := b.admissionOf(m.Origin)
	if p.id == "" && !a.busy.Load() {
		if err := b.inject(p, m.Marker, done); !errors.Is(err, errNoRoom) {
			return err
		}
	}
	a.awaitMemory(ctx.Done(), false)
	if err := ctx.Err(); err != nil {
		return err
	}
	a.add(step{p: p, run: func() error {
		err := b.inject(p, m.Marker, done)
		if errors.Is(err, errNoRoom) && !p.closing {
			return err
		}
		if err != nil {
			b.queue.Submit(queue.Write{}, func(queue.Receipt, error) { done(ErrClosed) }) // keeps done calls in order
		}
		return nil
	}})
	return nil
}

func (b *Broker) admissionOf(upstream string) *admission {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.injected[upstream] == nil {
		b.injected[upstream] = &admission{broker: b}
	}
	return b.injected[upstream]
}

func (b *Broker) inject(p *publication, marker []byte, done func(error)) error {
	p.route(b.policy.Load())
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		return ErrClosed
	case b.mustWait(p):
		return errNoRoom
	}
	b.distribute(p)
	p.write.Once = marker
	durable := len(p.write.Messages)+len(p.write.Records) > 0 || p.behindWrite || p.repeat
	var holders []string
	if p.held != nil && p.reach == ReachedSession {
		holders = localLanes(&p.write)
	}
	b.queue.Submit(p.write, func(receipt queue.Receipt, err error) {
		if holders != nil && receipt.ID != "" {
			p.held(receipt.ID, holders)
		}
		if !durable {
			// The message had nothing to store, so a failed save is not its failure. An error would make the caller offer a
			// command again that was already delivered.
			err = nil
		}
		done(err)
	})
	return nil
}

// Retain stores retained messages from elsewhere, and returns once they are on disk. None is forwarded or
// sent to present subscribers. A topic that has a retained message keeps it, unless a site's is newer. $SYS is passed over.
// After an error, the messages before the one at fault are stored.
func (b *Broker) Retain(ctx context.Context, messages []Message) error {
	var fault error
	for i := 0; i < len(messages) && fault == nil; i++ {
		fault = b.adoptRetained(ctx, messages[i])
		if fault != nil {
			fault = fmt.Errorf("topic %q: %w", messages[i].Topic, fault)
		}
	}
	_, err := b.queue.Commit(ctx, queue.Write{})
	return errors.Join(fault, err)
}

func (b *Broker) adoptRetained(ctx context.Context, from Message) error {
	m, err := b.admitMessage(ctx, from)
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		return ErrClosed
	case reserved(m.topic):
	case from.FromSite != nil:
		b.retainIfNewest(m, from.FromSite)
	case len(m.payload) == 0 || b.retained.get(m.topic) != nil:
	case !b.retained.hasRoom(&m, b.limits()):
		return errRetainedFull
	default:
		m.retain, m.version = true, b.nextVersion()
		b.retained.add(&m)
		b.save(retainedRecord(&m, b.queue.Now()))
	}
	return nil
}

// admitMessage checks a message as the wire layer would, and waits while the disk is behind.
func (b *Broker) admitMessage(ctx context.Context, from Message) (message, error) {
	m := message{topic: from.Topic, payload: from.Payload, properties: from.Properties, qos: min(from.QoS, 2), retain: from.Retain}
	m.expireIn(from.Expiry)
	if err := topic.CheckName(m.topic); err != nil {
		return m, fmt.Errorf("bad topic: %w", err)
	}
	if _, err := wire.DecodeMessageProperties(m.properties); err != nil {
		return m, err
	}
	return m, b.queue.Admit(ctx)
}
