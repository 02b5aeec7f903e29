package broker

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"layover/mqtt/topic"
	"layover/mqtt/wire"
	"layover/queue"
)

// Relayed is a message that a site has sent. The broker keeps its slices.
type Relayed struct {
	Topic               string
	Payload, Properties []byte
	Retain              bool
	// Expiry is how long it has left; zero is for ever.
	Expiry time.Duration
	// ExtraCopy is as in queue.Message. It is also set on the copies that this broker's routes make.
	ExtraCopy bool
	// ID, Serial and Received are what the site's queue gave it.
	ID                string
	Serial            uint32
	Received          time.Time
	ReceivedUncertain bool
}

// Offer describes what accepting one of a site's messages would involve, so that the office can decide whether to.
type Offer struct {
	// Fault, if set, is why it can never be taken.
	Fault error
	// Subscribed says that a subscriber would be given it.
	Subscribed bool
	// Upstreams holds the message's copies for upstreams. SessionBytes is the most that it would add to the sessions' lanes.
	Upstreams    []queue.Message
	SessionBytes int64
}

// Relay is a batch of messages from a site that must be stored in one save. None of its functions may block or call the
// broker.
type Relay struct {
	Messages []Relayed
	// Admit is asked about each message in turn, and must refuse one that has a Fault. Decided is called after the last.
	Admit   func(index int, offer Offer) bool
	Decided func()
	// Records is given the index of the message that the queue refused, or len(Messages) if it refused none. The changes
	// that it returns go in the same save. Done is called once that save is on disk, or has failed. Both run on the queue's
	// writer.
	Records func(through int) []queue.Change
	Done    func(error)
}

// A receive time must have a year of four digits in every time zone, or JSON could not hold it.
var earliestTime, latestTime = time.Date(1000, 1, 2, 0, 0, 0, 0, time.UTC), time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)

// check says why a message from the site can never be taken, if it cannot.
func (site *SiteConn) check(m *Relayed, policy *Policy) error {
	b, name := site.broker, site.prefix+m.Topic
	_, badProperties := wire.DecodeMessageProperties(m.Properties)
	kind, err := RefusedProtocol, errors.Join(topic.CheckName(name), badProperties)
	switch limits := &policy.Limits; {
	case err != nil:
		err = fmt.Errorf("its topic or properties are not valid at the office: %w", err)
	case m.Topic == "":
		err = errors.New("its topic is empty")
	case len(m.ID) > math.MaxUint16 || !utf8.ValidString(m.ID) || strings.Contains(m.ID, "\x00"):
		err = errors.New("its id is not valid")
	case m.Received.Before(earliestTime) || !m.Received.Before(latestTime):
		err = errors.New("its receive time is not valid")
	case len(m.Payload) > limits.MaxMessageSize || len(name)+len(m.Properties)+len(m.Payload) > limits.packetSize():
		kind, err = RefusedTooLarge, fmt.Errorf("it is over the office's max_message_size, which is %d", limits.MaxMessageSize)
	case !site.publisher.mayPublish(policy, name):
		kind, err = RefusedByACL, errors.New("the office's ACL does not let the site write to its topic")
	default:
		return nil
	}
	b.counters.refuse(kind)
	return err
}

// sparePublications pools the slices that Relay uses, which would otherwise be much of what an office allocates.
var sparePublications = sync.Pool{New: func() any { return new([]publication) }}

// Relay publishes, under the site's prefix, the messages that r.Admit accepts. It never waits for room, so r.Admit must
// check that there is some. Once the queue has refused a message, nothing more from this connection is stored.
func (site *SiteConn) Relay(r Relay) {
	b := site.broker
	policy := b.policy.Load()
	spare := sparePublications.Get().(*[]publication)
	publications, faults := slices.Grow(*spare, len(r.Messages))[:len(r.Messages)], make([]error, len(r.Messages))
	defer func() {
		clear(publications)
		*spare = publications[:0]
		sparePublications.Put(spare)
	}()
	for i := range r.Messages {
		faults[i] = site.check(&r.Messages[i], policy)
		if faults[i] == nil {
			site.route(&publications[i], &r.Messages[i], policy)
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	writes := make([]queue.Write, 0, len(publications))
	ends := make([]int, len(publications)) // for each message, how many writes there are up to its last
	b.batch = &writes
	for i := range publications {
		p, offer := &publications[i], Offer{Fault: faults[i]}
		if offer.Fault == nil {
			offer = b.prepareRelayed(p)
		}
		if r.Admit(i, offer) {
			if b.onPublish != nil {
				b.onPublish(p.clientID, p.topic, p.payload, r.Messages[i].Properties) // as it came, with no stamp
			}
			b.distribute(p)
			if p.retain && len(p.payload) == 0 {
				b.rememberClear(p)
			}
			writes = append(writes, p.write)
		}
		ends[i] = len(writes)
	}
	b.batch = nil
	r.Decided()
	records := r.Records // so that the messages need not stay in memory
	b.queue.SubmitBatch(queue.Batch{Writes: writes, Gate: &site.gate, Records: func(accepted int) []queue.Change {
		through, _ := slices.BinarySearch(ends, accepted+1)
		return records(through)
	}}, r.Done)
}

// route makes a publication of a site's message. It is at QoS 2, so that each subscriber gets the QoS that it asked for.
func (site *SiteConn) route(p *publication, m *Relayed, policy *Policy) {
	p.clientID, p.id = site.publisher.clientID, m.ID
	p.message = message{topic: site.prefix + m.Topic, payload: m.Payload, properties: m.Properties, qos: 2, retain: m.Retain, site: site.Name}
	p.expireIn(m.Expiry)
	p.route(policy)
	for i := range p.write.Messages {
		p.write.Messages[i].ExtraCopy = p.write.Messages[i].ExtraCopy || m.ExtraCopy
	}
	p.write.Relayed, p.write.Serial = true, m.Serial
	p.write.Received, p.write.ReceivedUncertain = m.Received, m.ReceivedUncertain
}

// prepareRelayed adds the id and time to the properties that subscribers will see, and clears the retain flag if the topic
// has a newer retained value. It changes only the publication, not the broker's state, since the office may still refuse it.
func (b *Broker) prepareRelayed(p *publication) Offer {
	subscribed, sessions := b.countSubscribers(p)
	if p.retain || subscribed {
		p.properties = withStamp(p.properties, &p.write)
	}
	if p.retain && b.isOutdated(&p.message) {
		p.retain = false
		for i := range p.write.Messages {
			p.write.Messages[i].Retain = false
		}
	}
	return Offer{Subscribed: subscribed, Upstreams: p.write.Messages, SessionBytes: p.bytesIn(sessions)}
}

// bytesIn is the most that a publication adds to the lanes of so many sessions.
func (p *publication) bytesIn(sessions int64) int64 {
	const noteBytes = 16
	each, shared := int64(queue.Overhead+noteBytes+len(p.topic)+len(p.properties)), int64(len(p.payload))
	if shared < largeProperties { // from that size the sessions share one copy
		each, shared = each+shared, 0
	}
	return sessions*each + min(sessions, 1)*shared
}

// countSubscribers reports whether anybody would be given a publication, and the most copies that may be stored.
func (b *Broker) countSubscribers(p *publication) (subscribed bool, stored int64) {
	policy := b.policy.Load()
	count := func(among *members) (stored int64) {
		for _, sub := range among.list {
			if sub.receives() && !sub.ownMessage(p) && sub.session.rights(policy).MayReceive(p.topic) {
				subscribed, stored = true, stored+int64(min(sub.QoS, 1))
			}
		}
		return stored
	}
	b.matcher.nodes = b.tree.match(p.topic, b.matcher.nodes[:0])
	for _, matched := range b.matcher.nodes {
		stored += count(&matched.plain)
		for _, group := range matched.groups {
			stored += min(count(group), 1)
		}
	}
	return subscribed, stored
}

// receives is false for a subscription at QoS 0 whose client is away.
func (sub *subscription) receives() bool { return sub.QoS > 0 || sub.session.conn != nil }

// submitAhead submits a write that must land just before that of the publication at hand.
func (b *Broker) submitAhead(write queue.Write) {
	if b.batch != nil {
		*b.batch = append(*b.batch, write)
		return
	}
	b.queue.Submit(write, nil)
}

// Subscribed reports whether a subscriber would be given a message that the site sends on a topic.
func (site *SiteConn) Subscribed(name string) (found bool) {
	p := publication{clientID: site.publisher.clientID, message: message{topic: site.prefix + name}}
	site.broker.locked(func() { found, _ = site.broker.countSubscribers(&p) })
	return found
}

// AnySubscribed reports whether Subscribed may be true for any of the site's topics.
func (site *SiteConn) AnySubscribed() bool {
	b := site.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	policy := b.policy.Load()
	return b.tree.root.anyBeneath(site.prefix, func(sub *subscription) bool {
		s := sub.session
		return s != site.session && sub.receives() && !strings.HasPrefix(sub.pattern, "$") && s.rights(policy).MaySubscribe(site.prefix+"#")
	})
}

// anyBeneath reports whether wanted holds for a subscription that can match a topic that starts with a prefix. The prefix is
// empty, or ends with a slash.
func (n *node) anyBeneath(prefix string, wanted func(*subscription) bool) bool {
	level, rest, _ := strings.Cut(prefix, "/")
	if prefix == "" {
		for _, child := range n.children {
			if child.has(wanted) || child.anyBeneath("", wanted) {
				return true
			}
		}
		return false
	}
	for _, child := range []*node{n.children[level], n.children["+"]} {
		if child != nil && child.anyBeneath(rest, wanted) {
			return true
		}
	}
	all := n.children["#"]
	return all != nil && all.has(wanted)
}

func (n *node) has(wanted func(*subscription) bool) bool {
	for _, group := range n.groups {
		if slices.ContainsFunc(group.list, wanted) {
			return true
		}
	}
	return slices.ContainsFunc(n.plain.list, wanted)
}
