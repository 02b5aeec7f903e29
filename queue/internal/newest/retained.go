package newest

import (
	"cmp"
	"errors"

	"layover/queue/internal/boottime"
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/overlay"
)

// Retained reads a retained topic's record. Its Seq is zero if there is none.
func (x *Index) Retained(topic string) (format.Retained, error) {
	value, found, err := x.env.View.Get(x.dest.NewestKey(topic, true))
	if !found {
		return format.Retained{}, err
	}
	return decodeRetained(value)
}

// decodeRetained treats a malformed record as none, so that the topic's next message replaces it.
func decodeRetained(value []byte) (format.Retained, error) {
	r, err := format.DecodeRetained(value)
	if errors.Is(err, format.ErrMalformed) {
		return format.Retained{}, nil
	}
	return r, err
}

func (x *Index) putRetained(topic string, r *format.Retained) {
	x.env.View.Put(x.dest.NewestKey(topic, true), r.Encode())
}

// NoteForeign records a value that somebody else gave the upstream. It outdates every message so far.
func (x *Index) NoteForeign(topic, sourceTopic string, received format.Arrival) {
	x.putRetained(topic, &format.Retained{Newest: format.Newest{Seq: x.env.TakeSeq()}, Source: sourceTopic, Received: received})
}

// Adopt records a value that may have been delivered before records were kept, unless its topic has a full record.
func (x *Index) Adopt(topic, sourceTopic string, received format.Arrival) (adopted bool, err error) {
	r, err := x.Retained(topic)
	if err != nil || r.ID != "" {
		return false, err
	}
	// A new record gets the lowest sequence number, so that it makes no queued or parked message look outdated.
	r.Seq, r.Source, r.Received = max(r.Seq, 1), sourceTopic, received
	x.putRetained(topic, &r)
	return true, nil
}

// Import describes an imported message.
type Import struct {
	ID       string
	Received format.Arrival
	// Began is the queue's next chunk number as it was before the import. It tells this import's messages from an earlier
	// one's.
	Began uint64
	// Relayed is set if another queue is passing the message on, in the order in which that queue sends. Such a message counts
	// as the newer one unless ids or trusted times say otherwise.
	Relayed bool
}

// ImportIsNewest reports whether an imported message is known to be newer than its topic's record.
func (x *Index) ImportIsNewest(topic string, m Import) (bool, error) {
	r, err := x.Retained(topic)
	if err != nil {
		return false, err
	}
	received := m.Received
	certain := received.Basis == format.TimeCertain
	if r.Seq == 0 {
		return m.Relayed || !certain || received.Wall >= x.state.PrunedTime, nil
	}
	known, err := x.env.Time.Corrected(r.Received)
	if err != nil {
		return false, err
	}
	nonce, seq, numbered := format.SplitID(m.ID)
	knownNonce, knownSeq, knownNumbered := format.SplitID(r.ID)
	numbered = numbered && knownNumbered
	switch {
	case m.ID != "" && m.ID == r.ID:
		return true, nil
	case numbered && nonce == knownNonce:
		return seq > knownSeq, nil
	case certain && known.Basis == format.TimeCertain && received.Wall != known.Wall:
		return received.Wall > known.Wall, nil
	case m.Relayed:
		return true, nil
	case !r.Imported:
		return false, nil // a fresh install's clock may be far behind, so an uncertain time does not replace the site's own value
	case r.Chunk >= m.Began:
		return true, nil // both are from this import, and an export lists a topic's messages in order
	case numbered && min(received.Wall, known.Wall) < boottime.EarliestPlausible:
		return seq > knownSeq, nil // the numbers of one gateway rise across its restarts
	}
	return received.Wall >= known.Wall, nil
}

// Topic is a retained topic, by the upstream's name for it, with its record.
type Topic struct {
	Name   string
	Record format.Retained
}

// SourceName is the publisher's name for the topic.
func (t *Topic) SourceName() string { return cmp.Or(t.Record.Source, t.Name) }

// Page is a stretch of retained topics, in order.
type Page struct {
	Topics []Topic
	// Next is where the following page starts, and is empty after the last.
	Next string
}

// Scan reads a page of retained topics from one on, and keeps those that pick selects.
func (x *Index) Scan(from string, pick func(*format.Retained) bool) (page Page, err error) {
	prefix := x.dest.NewestKey("", true)
	stored, err := x.env.View.Scan(x.dest.NewestKey(from, true), kv.PrefixEnd(prefix), overlay.PageRecords)
	for _, record := range stored.Records {
		r, err := decodeRetained(record.Value)
		if err != nil {
			return page, err
		}
		name := string(record.Key[len(prefix):])
		if pick(&r) {
			page.Topics = append(page.Topics, Topic{name, r})
		}
		if stored.More {
			page.Next = name + "\x00"
		}
	}
	return page, err
}

// Prune deletes a retained topic's record. It keeps the highest sequence number and time of all pruned records, which
// then stand in for any topic that has none.
func (x *Index) Prune(t Topic) error {
	received, err := x.env.Time.Corrected(t.Record.Received)
	if err != nil {
		return err
	}
	x.state.PrunedSeq = max(x.state.PrunedSeq, t.Record.Seq)
	if received.Basis == format.TimeCertain {
		x.state.PrunedTime = max(x.state.PrunedTime, received.Wall)
	}
	x.env.View.Delete(x.dest.NewestKey(t.Name, true))
	x.putState()
	return nil
}
