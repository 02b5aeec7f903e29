package queue

import (
	"cmp"

	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/thinning"
)

// Thinning says which of a topic's messages an upstream need not get. A message that differs from the last one sent joins its
// lane as soon as Sample allows. A message that is similar to the last one sent, but not identical, also waits until the topic
// has been silent for ThinningSilence, or for Sample if that is shorter. A message that waits is held back on disk, and a newer
// one replaces it.
//
// The Text of a message's Source.Rules must change when its topic starts or stops being thinned.
type Thinning = thinning.Rule

// Comparison has one method, Similar(last, next []byte) bool, which says whether a payload is like the last one sent. It runs
// on the writer.
type Comparison = thinning.Comparison

const (
	// ThinningSilence is ten minutes.
	ThinningSilence = thinning.Silence
	// MaxCompared, which is 64 KiB, is the largest payload that a Comparison is given.
	MaxCompared = thinning.MaxCompared
)

// ReviewThinning applies new rules to what is held back, so that nothing waits for a rule that is gone. ruleOf returns the rule
// for an upstream's copy of a topic, or nil. Its topic is the Source.Topic, and its name is the topic that the copy is sent
// under. It runs on the writer, so it must not block or call the queue. ReviewThinning does not wait.
func (q *Queue) ReviewThinning(ruleOf func(upstream, topic, name string) *Thinning) {
	q.post(func(c *core) { c.thinner.Review(ruleOf) })
}

// thinned is what thinning makes of one copy. It is zero for a copy that is not thinned.
type thinned struct {
	topic   *thinning.Topic
	verdict thinning.Verdict
}

// judgeThinning decides whether a message is sent, held back or left out. Call it before choosing the message's lane, because
// it may first release an older message of the topic into a lane.
func (c *core) judgeThinning(dest *lanes.Destination, m *Message) (t thinned, err error) {
	t.topic, err = c.thinner.Prepare(dest, thinning.Message{Rule: m.Thinning, Source: &m.Source, Name: m.Topic, Retain: m.Retain})
	if t.topic != nil && err == nil {
		t.verdict, err = t.topic.Judge(m.Thinning, new(m.entry()))
	}
	return t, err
}

// replacesHeld reports whether a copy is no bigger than the held-back messages that it replaces, and so needs no more room.
func (t *target) replacesHeld() bool {
	return t.topic != nil && t.message.Size() <= t.topic.Frees(t.message.Retain)
}

// holdBack carries out a verdict to hold a copy, whose entry is e.
func (t *target) holdBack(e *format.Entry) {
	m := t.message
	held := format.Held{Entry: *e, Lane: m.Lane, Priority: m.Priority}
	if t.Lane.Name != m.Lane {
		held.EarlierLane = t.Lane.Name
	}
	if m.Source.PerClient {
		held.Client = m.Source.Client
	}
	t.topic.Hold(t.verdict, held)
}

// stepHeld is step for the messages that are held back, which come after all the chunks. It calls visit for a page of the
// selected ones, and purges those for which that returns true.
func (w *walk) stepHeld(c *core, visit func(*Stored) (purge bool)) (more bool, err error) {
	for all := c.table.Destinations(); w.heldDest < len(all); w.heldDest++ {
		dest := all[w.heldDest]
		if w.Upstream != "" && w.Upstream != dest.Name {
			continue
		}
		w.heldFrom, err = c.thinner.EachHeld(dest, w.heldFrom, func(h *format.Held) (bool, error) {
			stored, err := c.describeHeld(dest, h)
			selected := err == nil && h.Generation < w.end && (w.Lane == nil || *w.Lane == h.Lane) && (w.Match == nil || w.Match(&stored))
			return selected && visit(&stored), err
		})
		if err != nil {
			return false, err
		}
		if w.heldFrom != nil {
			return true, nil
		}
	}
	return false, nil
}

func (c *core) describeHeld(dest *lanes.Destination, h *format.Held) (Stored, error) {
	received, timeErr := c.table.ReceiveTime(&h.Entry)
	age, ageErr := c.env.Time.Age(h.Received.At)
	return storedOf(messageOf(&h.Entry, dest.Name, h.Lane, h.Priority), &h.Entry, received, age), cmp.Or(timeErr, ageErr)
}
