package layover

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"

	"layover/internal/link"
	"layover/queue"
)

const (
	// seenPrefix is shared by all upstreams, since two may lead to one office.
	seenPrefix = "u/link-seen/"
	// maxSeenNonces bounds the nonces whose commands are remembered. An office has a new nonce at each start.
	maxSeenNonces = 256
)

// seen records which commands the site has passed on, so that it can recognise a repeat. Each command is saved together with
// a marker: an empty record whose key is the command's nonce and Seq. An office sends commands in the order of Seq, so once
// a batch is done, one record for each nonce replaces the markers. That record stands for all commands up to its Seq, and
// its value is the queue's running time when it was written.
type seen struct {
	queue   *queue.Queue
	records map[commandID][]byte
	upTo    map[uint64]uint64 // by nonce
	noted   map[uint64]uint64 // the highest Seq of this batch, by nonce
}

type commandID struct{ nonce, seq uint64 }

func (id commandID) key() []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte(seenPrefix), id.nonce), id.seq)
}

// markerOf gives nil for a command with no nonce, which is never taken for a repeat.
func markerOf(m *link.Message) []byte {
	if m.Nonce == 0 {
		return nil
	}
	return commandID{m.Nonce, m.Seq}.key()
}

func loadSeen(ctx context.Context, q *queue.Queue) (*seen, error) {
	s := &seen{queue: q, records: map[commandID][]byte{}, upTo: map[uint64]uint64{}, noted: map[uint64]uint64{}}
	return s, q.Records(ctx, []byte(seenPrefix), func(record queue.Record) error {
		name := record.Key[len(seenPrefix):]
		if len(name) != 16 {
			return nil
		}
		id := commandID{binary.BigEndian.Uint64(name), binary.BigEndian.Uint64(name[8:])}
		s.records[id] = record.Value
		if len(record.Value) > 0 {
			s.upTo[id.nonce] = id.seq
		}
		return nil
	})
}

// note enters a command of this batch, and reports whether it was seen before.
func (s *seen) note(m *link.Message) (before bool) {
	if m.Nonce == 0 {
		return false
	}
	upTo, found := s.upTo[m.Nonce]
	if found && m.Seq <= upTo {
		return true
	}
	id := commandID{m.Nonce, m.Seq}
	_, before = s.records[id]
	s.records[id], s.noted[m.Nonce] = nil, max(s.noted[m.Nonce], m.Seq)
	return before
}

// changes gives the writes that replace the batch's markers with one record for each nonce, and delete the oldest records
// beyond maxSeenNonces. Call it once every command of the batch has been passed on or dropped.
func (s *seen) changes() (changes []queue.Change) {
	now := binary.BigEndian.AppendUint64(nil, s.queue.Now().Run)
	var others []commandID
	for _, id := range slices.SortedFunc(maps.Keys(s.records), func(a, b commandID) int { return cmp.Compare(a.seq, b.seq) }) {
		highest, noted := s.noted[id.nonce]
		switch {
		case noted && id.seq == highest:
			changes = append(changes, queue.Change{Key: id.key(), Value: now})
		case noted && id.seq < highest:
			changes = append(changes, queue.Change{Key: id.key(), Delete: true})
		case len(s.records[id]) > 0:
			others = append(others, id)
		}
	}
	slices.SortFunc(others, func(a, b commandID) int { return slices.Compare(s.records[b], s.records[a]) })
	for _, id := range others[min(len(others), maxSeenNonces):] {
		changes = append(changes, queue.Change{Key: id.key(), Delete: true})
	}
	return changes
}
