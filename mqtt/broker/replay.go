package broker

import (
	"github.com/google/btree"

	"layover/mqtt/topic"
)

// replayBatch is how many retained messages are handed over for one hold of the broker's lock.
const replayBatch = 64

// replay gives a new subscription its retained messages. The search for them is done without the broker's lock,
// since it may look at every one, for each of a client's filters.
type replay struct {
	conn     *conn
	sub      *subscription
	answer   *reply
	snapshot *btree.BTreeG[*message] // a lazy copy, from when the subscription was added

	// These are under the broker's lock.
	through string          // the last topic that has had its turn
	early   map[string]bool // later topics that have had theirs too
}

// replayRetained runs the session's replay, if it has one. Only its reader sets that.
func (c *conn) replayRetained() {
	b, r := c.broker, c.session.replay
	if r == nil {
		return
	}
	if b.searching != nil {
		b.searching()
	}
	var found []*message
	handOver := func() {
		for _, m := range found {
			if r.through = m.topic; !r.early[m.topic] {
				r.send(m)
			}
		}
		found = found[:0]
	}
	if !c.halted.Load() {
		eachMatch(r.snapshot, r.sub.pattern, func(m *message) {
			if found = append(found, m); len(found) == replayBatch {
				b.locked(handOver)
			}
		})
	}
	b.locked(func() {
		handOver()
		c.session.replay = nil
	})
}

// sendEarly comes before a new publish for the session, which must not overtake its topic's retained message.
func (r *replay) sendEarly(name string) {
	if name <= r.through || r.early[name] || !topic.Match(r.sub.pattern, name) {
		return
	}
	if m := r.conn.broker.retained.get(name); m != nil {
		r.send(m)
	}
	if r.early == nil {
		r.early = map[string]bool{}
	}
	r.early[name] = true
}

func (r *replay) send(m *message) {
	b, s := r.conn.broker, r.conn.session
	if !b.retained.live(m) || !s.rights(b.policy.Load()).MayReceive(m.topic) {
		return
	}
	if !r.answer.endsHold {
		r.answer.endsHold = true
		r.conn.out.holds++
	}
	how := grant{retain: true}
	how.widen(r.sub, m)
	b.deliverAlone(s, m, how, false)
}
