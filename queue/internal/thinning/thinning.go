// Package thinning leaves out some of a topic's messages, and never its last. Each copy of a thinned topic has one record,
// with the message that it last sent and the newest that is held back. A timer index says when that one is due.
//
//   - A message that is held back is saved as any other is, and is pending. It leaves the record only for its lane, for a
//     newer message, or by a purge (TestThinningAgreesWithAModel).
//   - A topic's messages keep their order, whatever becomes of its rules (TestNoChangeOfThinningLosesOrReordersATopic).
//   - A message is left out for being like the last one sent only if the upstream has that one, or will get it
//     (TestARepeatIsSentIfTheFirstWasLost).
//   - Nothing is in memory for a topic. On disk, the records of topics that wait for nothing are bounded
//     (TestThinningStateIsBoundedWithAnyNumberOfTopics).
package thinning

import (
	"errors"
	"time"

	"layover/queue/internal/expiry"
	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/placement"
	"layover/queue/internal/room"
	"layover/queue/internal/turn"
)

const (
	// Silence is how long a topic must be quiet before a held message that is similar to the last one sent is sent after all.
	// If the rule's Sample is shorter, that is used instead.
	Silence = 10 * time.Minute
	// MaxCompared is the largest payload that a Comparison is given. The limit exists because comparisons run on the writer,
	// and because the payload is stored a second time to compare with.
	MaxCompared = 64 << 10
)

// Rule says which of a topic's messages to leave out.
type Rule struct {
	// Sample is the least time between two messages that join the lane.
	Sample time.Duration
	// DropRepeats leaves out a payload that has the same bytes as the last one sent.
	DropRepeats bool
	// Comparison, if set, leaves out those that are merely like it.
	Comparison Comparison
}

// Comparison looks inside payloads.
type Comparison interface {
	// Similar reports whether a payload is so like the last one sent that it may be left out. It runs on the writer.
	Similar(last, next []byte) bool
}

// CanCompare reports whether the Comparison applies to a payload.
func (r *Rule) CanCompare(payload []byte) bool { return r.similar(payload, payload) }

func (r *Rule) similar(last, next []byte) bool {
	return r.Comparison != nil && len(last) > 0 && len(next) <= MaxCompared && r.Comparison.Similar(last, next)
}

func (r *Rule) recall() format.Recall {
	switch {
	case r.Comparison != nil:
		return format.RecallPayload
	case r.DropRepeats:
		return format.RecallDigest
	}
	return format.RecallTime
}

// Parts are what a Thinner works with.
type Parts struct {
	Env    *turn.Env
	Table  *lanes.Table
	Placer *placement.Placer
	Expiry *expiry.Expiry
	Room   *room.Room
}

// Thinner thins the topics of all upstreams.
type Thinner struct {
	Parts
	upstreams []*upstream // by Destination.Index; nil for one that has never had a thinned message
	review    review
}

// upstream is the state of one destination.
type upstream struct {
	format.Thinning
	dest  *lanes.Destination
	dirty bool
	// rulesText is the Text of the lane rules that the latest message since Open came with.
	rulesText string
	// Scans of the timer index start at swept for timers that are due, and at evicted for idle topics, because there are no
	// entries below those. No timer is due before next.
	swept, evicted, next uint64
}

// Open reads the upstreams' records, and none of their topics'.
func Open(parts Parts) (*Thinner, error) {
	t := &Thinner{Parts: parts}
	t.Table.DropHeld = t.dropDelivered
	for _, dest := range t.Table.Destinations() {
		value, found, err := t.Env.View.Get(dest.ID.ThinningKey())
		if found {
			u := t.start(dest)
			u.Thinning, err = format.DecodeThinning(value)
			dest.HoldsFromOtherRules = u.HeldBefore > 0
		}
		if err != nil && !errors.Is(err, format.ErrMalformed) {
			return nil, err
		}
	}
	return t, nil
}

func (t *Thinner) find(dest *lanes.Destination) *upstream {
	if dest.Index < len(t.upstreams) {
		return t.upstreams[dest.Index]
	}
	return nil
}

func (t *Thinner) start(dest *lanes.Destination) *upstream {
	for len(t.upstreams) <= dest.Index {
		t.upstreams = append(t.upstreams, nil)
	}
	t.upstreams[dest.Index] = &upstream{dest: dest, evicted: format.IdleTimers}
	return t.upstreams[dest.Index]
}

// touch follows every change to the upstream's record.
func (u *upstream) touch() { u.dirty, u.dest.HoldsFromOtherRules = true, u.HeldBefore > 0 }

// Flush puts the upstreams' records in the view. Call it just before the view is drained.
func (t *Thinner) Flush() {
	for _, u := range t.upstreams {
		if u != nil && u.dirty {
			t.Env.View.Put(u.dest.ID.ThinningKey(), u.Encode())
			u.dest.Touch()
			u.dirty = false
		}
	}
}

// Message is what Prepare needs to know of a new message.
type Message struct {
	// Rule is nil if it is not thinned.
	Rule   *Rule
	Source *placement.Source
	// Name is the upstream's name for its topic.
	Name   string
	Retain bool
}

// Prepare must be called for every message of an upstream, before its lane is chosen. It releases the held-back messages that
// must go ahead of this one. If the message is thinned, it returns its topic, which is valid until the next call for that
// topic.
func (t *Thinner) Prepare(dest *lanes.Destination, m Message) (*Topic, error) {
	u := t.find(dest)
	if u == nil && m.Rule == nil {
		return nil, nil
	}
	if u == nil {
		u = t.start(dest)
		u.touch()
	}
	t.NoteRules(dest, m.Source.Rules)
	// A topic that is not thinned can have a held-back message only from before a change of rules. A message with no rules is
	// an import. It may be older than the held-back message, so it releases nothing.
	if m.Rule == nil && (u.HeldBefore == 0 || m.Source.Rules == nil) {
		return nil, nil
	}
	topic, err := t.load(u, format.HashTopic(m.Source.Topic, m.Name))
	if err != nil {
		return nil, err
	}
	if m.Rule == nil {
		return nil, topic.releaseWhile(func() bool { return true })
	}
	topic.Topic, topic.Name = m.Source.Topic, m.Name
	topic.Sample, topic.Recall = m.Rule.Sample, m.Rule.recall()
	return topic, topic.releaseWhile(func() bool { return topic.keepsAhead(m.Retain) && topic.sampleAllows() })
}

// NoteRules records the lane rules that a message came with. Prepare calls it. For a retained value that is sent again, call it
// instead of Prepare: that value is no newer than what is held back, so it must release nothing.
func (t *Thinner) NoteRules(dest *lanes.Destination, rules placement.LaneRules) {
	u := t.find(dest)
	if u == nil || rules == nil {
		return
	}
	text, known := rules.Text(), u.rulesText
	u.rulesText = text // the caller's copy, since strings that share their bytes compare at once
	if text == known {
		return
	}
	if hash := format.HashRules(text); hash != u.Rules {
		u.Rules, u.Since, u.HeldBefore = hash, t.Env.Meta.NextSeq, dest.Book.HeldBack()
		u.touch()
	}
}
