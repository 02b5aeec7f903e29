package pebblestore

import (
	"layover/pebblestore/internal/engine"
	"layover/queue"
)

// ErrSnapshotLost ends a snapshot if the store has been reopened, by a failed write or by Resize, and saved to since.
var ErrSnapshotLost = engine.ErrSnapshotLost

// ownKeys is where the store's own keys start.
const ownKeys = "\xff\xff"

// Snapshot reads a store's records as they were when it was taken, while saves go on. Records that those saves delete keep
// their space on disk until Close. Its methods must not run at the same time as each other, or as any of the store's.
type Snapshot struct {
	state *engine.Snapshot
	from  []byte
}

// Snapshot takes no time and writes nothing.
func (s *Store) Snapshot() (*Snapshot, error) {
	state, err := s.engine.Snapshot()
	if err != nil {
		return nil, err
	}
	return &Snapshot{state: state}, nil
}

// Next returns the next records in key order, up to the one that reaches maxBytes. It leaves the store's own out.
func (s *Snapshot) Next(maxBytes int) (queue.Page, error) {
	const maxRecords = 8192 // so that a page of small records takes no longer than one of big records
	page, err := scan(s.state.Read, queue.Span{From: s.from, To: []byte(ownKeys), MaxRecords: maxRecords, MaxBytes: maxBytes})
	if last := len(page.Records) - 1; last >= 0 {
		s.from = append(append(s.from[:0], page.Records[last].Key...), 0)
	}
	return page, err
}

// Close may be called more than once.
func (s *Snapshot) Close() { s.state.Close() }
