package broker

import (
	"maps"
	"strings"
	"time"

	"github.com/google/btree"

	"layover/mqtt/topic"
	"layover/queue"
)

// sweepInterval is how often expired retained messages are removed. One that has expired is never sent, even before the
// sweep.
const sweepInterval = 10 * time.Second

// retainedStore holds the retained messages in topic order. Each is also a record in the queue.
type retainedStore struct {
	messages *btree.BTreeG[*message]
	bytes    int
	system   int // how many of the messages are the gateway's own
	shares   shares
	expiring map[*message]struct{}
	// undated holds messages with an expiry that were stored before a power cut of unknown length. They may have expired, so
	// they are not sent until their age is known.
	undated map[*message]dating
	probe   message
}

// dating is when a message was stored, and how long it had to live then.
type dating struct {
	stored queue.Moment
	expiry time.Duration
}

func newRetainedStore() retainedStore {
	return retainedStore{
		messages: btree.NewG(16, func(a, b *message) bool { return a.topic < b.topic }),
		shares:   shares{},
		expiring: map[*message]struct{}{},
		undated:  map[*message]dating{},
	}
}

func (r *retainedStore) get(name string) *message {
	r.probe.topic = name
	m, _ := r.messages.Get(&r.probe)
	return m
}

func (r *retainedStore) holds(name, payload string) bool {
	if m := r.get(name); m != nil {
		return string(m.payload) == payload
	}
	return len(payload) == 0
}

func (r *retainedStore) hasRoom(m *message, limits *Limits) bool {
	growth := m.retainedCost()
	if old := r.get(m.topic); old != nil {
		growth -= old.retainedCost()
	}
	return len(m.payload) == 0 || growth <= 0 || r.shares.allows(m.site, growth, limits.MaxRetainedBytes-r.bytes)
}

func (r *retainedStore) add(m *message) {
	m.retained = true
	r.messages.ReplaceOrInsert(m)
	r.bytes += m.retainedCost()
	if m.system {
		r.system++
	}
	r.shares.add(m.site, m.retainedCost())
	if !m.expires.IsZero() {
		r.expiring[m] = struct{}{}
	}
}

// search visits, in topic order, the messages that a filter might match: those whose topic starts with the filter's text
// before its first wildcard. It starts past the topic named by after, and goes on while visit returns true. It reports
// whether it reached the end.
func (r *retainedStore) search(filter, after string, visit func(m *message, matches bool) bool) (finished bool) {
	prefix, wild := filter, false
	if at := strings.IndexAny(filter, "+#"); at >= 0 {
		prefix, wild = strings.TrimSuffix(filter[:at], "/"), true
	}
	finished = true
	r.messages.AscendGreaterOrEqual(&message{topic: max(prefix, after)}, func(m *message) bool {
		if m.topic == after {
			return true
		}
		if !strings.HasPrefix(m.topic, prefix) || !wild && m.topic != prefix {
			return false
		}
		finished = visit(m, topic.Match(filter, m.topic))
		return finished
	})
	return finished
}

// live reports whether a message is still its topic's retained message, and may be sent.
func (r *retainedStore) live(m *message) bool {
	_, undated := r.undated[m]
	return m.retained && !undated && m.timeLeft() >= 0
}

func (b *Broker) unretain(m *message) {
	r := &b.retained
	r.messages.Delete(m)
	r.bytes -= m.retainedCost()
	if m.system {
		r.system--
	}
	r.shares.add(m.site, -m.retainedCost())
	delete(r.expiring, m)
	delete(r.undated, m)
	m.retained = false
}

// retain replaces a topic's retained message. One that does not fit still removes the stale one.
func (b *Broker) retain(m *message, p *publication) {
	fits := p.system || b.retained.hasRoom(m, b.limits())
	if !fits {
		b.noteRetainedFull(p)
	}
	if old := b.retained.get(m.topic); old != nil {
		b.unretain(old)
	}
	b.clears.forget(m.topic, &p.write)
	keep := fits && len(m.payload) > 0
	if keep {
		m.version = b.nextVersion()
		b.retained.add(m)
	}
	switch {
	case p.system:
	case keep:
		p.write.Records = append(p.write.Records, retainedRecord(m, b.queue.Now()))
	default:
		p.write.Records = append(p.write.Records, deletion(retainedKey(m.topic)))
	}
}

func (b *Broker) noteRetainedFull(p *publication) {
	b.counters.refuse(RefusedLimit)
	b.log.Warn().Str("client", p.clientID).Str("topic", p.topic).Int("limit", b.limits().MaxRetainedBytes).
		Msg("not retained: retained messages have reached max_retained_bytes, or a site's share of it")
}

func (b *Broker) sweepRetained() {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-b.running.Done():
			return
		}
		b.dateRetained()
		b.locked(b.dropExpiredRetained)
	}
}

func (b *Broker) dropExpiredRetained() {
	count, example := 0, ""
	for m := range b.retained.expiring {
		if m.timeLeft() < 0 {
			b.unretain(m)
			b.saveLater(deletion(retainedKey(m.topic)))
			count, example = count+1, m.topic
		}
	}
	if count > 0 {
		b.log.Info().Int("messages", count).Str("last_topic", example).Msg("dropped retained messages that have expired")
	}
}

// dateRetained releases the undated messages whose age has become known.
func (b *Broker) dateRetained() {
	if !b.queue.Status().ClockTrusted {
		return
	}
	var undated map[*message]dating
	b.locked(func() { undated = maps.Clone(b.retained.undated) })
	for m, was := range undated {
		if age, err := b.queue.Age(b.running, was.stored); err == nil && age.Known {
			b.locked(func() {
				m.expires = time.Now().Add(was.expiry - age.Elapsed)
				delete(b.retained.undated, m)
			})
		}
	}
}
