package queue

import (
	"bytes"
	"context"
	"slices"

	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
)

// Fingerprint stands for a caller's own id together with its message's topic and payload.
type Fingerprint = format.Fingerprint

// FingerprintOf hashes an id, a topic and a payload.
func FingerprintOf(id, topic string, payload []byte) Fingerprint {
	return format.FingerprintOf(id, topic, payload)
}

// FindRepeats reports for each write, which must have an ID and a Fingerprint, whether the queue has had it before. It sees
// every write submitted before it. Only a caller that acts on a write before the queue has accepted it needs this.
func (q *Queue) FindRepeats(ctx context.Context, writes []*Write) ([]bool, error) {
	return runOnWriter(ctx, q, func(c *core) (repeats []bool, err error) {
		repeats = make([]bool, len(writes))
		for i, w := range writes {
			repeats[i], err = isRepeat(c.table, w)
			if err != nil {
				c.env.ReadFailed(err)
				return nil, err
			}
			if repeats[i] {
				c.table.Destination(Local).Book.Duplicate()
			}
		}
		return repeats, nil
	})
}

func isRepeat(table *lanes.Table, w *Write) (bool, error) {
	for _, dest := range table.Destinations() {
		found, err := table.OwnIDs.Has(dest.ID.OwnIDKey(*w.Fingerprint))
		if found || err != nil {
			return found, err
		}
	}
	// A copy whose topic was rewritten has a fingerprint of its own, which is kept for as long as it is queued.
	for i := range w.Messages {
		m := &w.Messages[i]
		own := FingerprintOf(w.ID, m.Topic, m.Payload)
		if own == *w.Fingerprint {
			continue
		}
		found, err := table.OwnIDs.Has(table.Destination(m.Upstream).ID.OwnIDKey(own))
		if found || err != nil {
			return found, err
		}
	}
	return false, nil
}

// rememberIDs indexes the queued and the dropped copies of one write. The write's own fingerprint, if it has one that
// no copy shares, is indexed under Local.
func rememberIDs(table *lanes.Table, queued, dropped [][]byte, own *Fingerprint) {
	isOwn := func(key []byte) bool { return bytes.HasSuffix(key, own[:]) }
	if own != nil && !slices.ContainsFunc(queued, isOwn) && !slices.ContainsFunc(dropped, isOwn) {
		local := table.Destination(Local)
		local.Touch()
		dropped = append(dropped, local.ID.OwnIDKey(*own))
	}
	table.OwnIDs.Add(queued, dropped)
}
