// Package backlog keeps each lane's messages in order, in chunks on disk, with the front of the lane in memory. It
// knows nothing of why a message leaves or which lane goes next.
//
// A chunk is what one lane received in one save, and is the unit of reading and writing. Delivery does not rewrite
// it: the lane's floor moves through it, and it is deleted once the floor has passed it.
//
//   - Messages come out in the order in which they were appended, whether they were in memory or on disk
//     (TestMessagesKeepTheirOrderThroughSavesAndRewinds).
//   - A List keeps the counts, the head and the list of chunks in its lane's record true. Its Owner saves that record.
//   - A message in the window is never dropped from the middle (TestDropSparesTheWindow).
//   - Abandoning a lane takes the same time whatever it holds (TestAnAbandonedLaneIsCollectedLater).
package backlog

import (
	"maps"
	"math"
	"slices"

	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/ledger"
	"layover/queue/internal/turn"
)

// Store is what the lists of all lanes share.
type Store struct {
	env           *turn.Env
	dirty         map[uint64]*Chunk // the chunks that go with the next save
	readAhead     readAhead
	unsavedBytes  int
	soonestExpiry uint64
	hasGarbage    bool // abandoned lanes may still have chunks on disk
}

// NewStore returns a store with nothing in memory.
func NewStore(env *turn.Env) *Store {
	return &Store{env: env, dirty: map[uint64]*Chunk{}, soonestExpiry: math.MaxUint64, hasGarbage: true}
}

// Group is the lists of one destination.
type Group struct {
	store *Store
	id    format.DestID
	name  string
	local bool
	book  *ledger.Book // read for its count of lanes
	// loadedBytes is counted for each destination, so that stalled consumers of one do not slow another.
	loadedBytes int
	scan        scanLength
}

// NewGroup returns the group of a destination.
func (s *Store) NewGroup(id format.DestID, name string, book *ledger.Book) *Group {
	return &Group{store: s, id: id, name: name, local: name == format.Local, book: book, scan: scanLength{chunks: 8}}
}

// LoadedBytes is roughly the memory that the group's messages take.
func (g *Group) LoadedBytes() int { return g.loadedBytes }

// UnsavedBytes is the size of the messages that were appended since the last Snapshot.
func (s *Store) UnsavedBytes() int { return s.unsavedBytes }

// TakeSoonestExpiry returns the earliest time that was added to the expiry index since the last call, or MaxUint64.
func (s *Store) TakeSoonestExpiry() uint64 {
	soonest := s.soonestExpiry
	s.soonestExpiry = math.MaxUint64
	return soonest
}

// Snapshot appends the chunks that differ from the store, with their entries in the expiry index. Each list that has
// changed needs a Snapshot of its own after it.
func (s *Store) Snapshot(changes []kv.Change) []kv.Change {
	// The chunks are appended side by side and in key order, so that a sorted store can insert them without a search for each.
	numbers := slices.AppendSeq(make([]uint64, 0, len(s.dirty)), maps.Keys(s.dirty))
	slices.Sort(numbers)
	var expiring []kv.Change
	for _, number := range numbers {
		k := s.dirty[number]
		changes, expiring = append(changes, k.snapshot(&s.env.SaveBuffer)), s.indexExpiry(expiring, k)
	}
	changes = append(changes, expiring...)
	clear(s.dirty)
	s.unsavedBytes = 0
	return changes
}

func (s *Store) indexExpiry(changes []kv.Change, k *Chunk) []kv.Change {
	if k.expiryDue != 0 {
		s.soonestExpiry = min(s.soonestExpiry, k.expiryDue)
		address := format.LaneAddress{Destination: k.list.group.name, Lane: k.list.name}
		changes = append(changes, kv.Change{Key: format.ExpiryKey(k.expiryDue, k.ref.Number), Value: address.Encode()})
	}
	return changes
}
