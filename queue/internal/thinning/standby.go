package thinning

import (
	"slices"

	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/ledger"
)

// dropDelivered drops a message that a standby holds back, because its main upstream has delivered it. That is now the
// receiver's value, so later ones are compared with it. The sample's period is not started again, since nothing was spent.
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
	sentAt, sinceSent := topic.Sent.At, topic.sinceSent
	topic.remember(&delivered, topic.Sent.Lane)
	topic.Sent.At, topic.sinceSent = sentAt, sinceSent
	topic.store()
	return nil
}
