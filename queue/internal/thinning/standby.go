package thinning

import (
	"slices"

	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/ledger"
)

// dropDelivered drops a message that a standby holds back, because its main upstream has delivered it. The receiver now has
// that value, so the message counts as the last one that the standby sent. As a result the standby queues few samples of its
// own while the main upstream works.
func (t *Thinner) dropDelivered(dest *lanes.Destination, hash format.TopicHash, seq uint64) error {
	u := t.find(dest)
	if u == nil {
		return nil
	}
	topic, err := t.load(u, hash)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(topic.Held, func(h format.Held) bool { return h.Seq == seq })
	if at < 0 {
		return nil
	}
	delivered := topic.Held[at].Entry
	topic.drop(at, ledger.DroppedStandby)
	if delivered.Retain {
		// An older sample may still wait in the lane, and must not replace this value.
		delivered.Seq = t.Env.Meta.NextSeq
		dest.Newest.NoteForeign(delivered.Topic, topic.Topic, delivered.Received)
	}
	topic.remember(&delivered, topic.Sent.Lane)
	topic.store()
	return nil
}
