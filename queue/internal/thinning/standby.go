package thinning

import (
	"slices"

	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/ledger"
)

// dropDelivered drops a message that a standby holds back, because its main upstream has delivered it. The receiver then
// has another value than the standby last sent, so the drop counts among its losses, and the topic's next value goes.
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
	if at >= 0 {
		topic.drop(at, ledger.DroppedStandby)
		topic.store()
	}
	return nil
}
