// Package lanes holds the destinations and their lanes in memory, and moves a message through its states: pending, in
// flight, and then delivered, parked or dropped. A Lane joins a stored record, a list of messages, an attempt and a
// place in the schedule, and its methods keep those four and the ledger in step.
//
//   - A message leaves only when all before it in its lane have, or by an explicit drop. If one must be sent again, so
//     are all after it (TestAnOutcomeWaitsForThoseBeforeIt).
//   - A lane with anything in flight is leased to one Holder (TestALaneIsLeasedToOneHolder).
//   - Every change to a lane goes with the next Snapshot. A lane leaves memory only after that, and comes back as it
//     was (TestAnEvictedLaneComesBackAsItWas).
//
// Other packages read a lane's Record, Messages and Attempt, and change them through its methods.
package lanes

import (
	"math/rand/v2"

	"layover/queue/internal/attempt"
	"layover/queue/internal/backlog"
	"layover/queue/internal/blobs"
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/ownids"
	"layover/queue/internal/turn"
)

// Options configure a Table. All must be set, unless they say otherwise.
type Options struct {
	// CachedLanes is how many idle lanes stay in memory.
	CachedLanes int
	// RememberedIDs is how many newer ids may arrive before a caller's own id is forgotten.
	RememberedIDs int
	// MaxAttempts is the initial value of Destination.MaxAttempts.
	MaxAttempts int
	Backoff     attempt.Backoff
	Random      *rand.Rand
	// OnLocalDrop and OnLocalDelivery may be nil.
	OnLocalDrop     func(LocalDrop)
	OnLocalDelivery func(id string)
}

// Table is all the destinations, with the stores that their lanes share.
type Table struct {
	Chunks *backlog.Store
	Blobs  *blobs.Store
	OwnIDs *ownids.Index
	// DropHeld drops a message that a standby holds back, which its main upstream has delivered. Package thinning sets it.
	DropHeld func(standby *Destination, topic format.TopicHash, seq uint64) error

	env          *turn.Env
	options      Options
	destinations []*Destination
	cache        cache
	evicted      evicted
	dirty        []*Lane // the lanes that go with the next save
	blocked      int     // how many lanes have a message that waits for an outcome
	parkedMark   uint64  // what the last message was parked under, or the last mark handed out
}

// Open reads the destinations, and none of their lanes.
func Open(env *turn.Env, options Options) (t *Table, err error) {
	t = &Table{env: env, options: options, Chunks: backlog.NewStore(env), OwnIDs: ownids.New(env, options.RememberedIDs)}
	t.evicted = newEvicted(options.CachedLanes * evictedBytesPerLane)
	t.Blobs, err = blobs.Open(env)
	if err != nil {
		return nil, err
	}
	from, to := format.SpaceStart(format.SpaceDestination), format.SpaceEnd(format.SpaceDestination)
	err = env.View.Each(from, to, func(record kv.Record) error {
		stored, err := format.DecodeDestination(record.Value)
		if err != nil {
			return err
		}
		return t.add(format.DestOf(record.Key), stored).Newest.Load()
	})
	if err != nil {
		return nil, err
	}
	return t, t.findStandbyRecords()
}

// Destinations returns them all, in the order of their Index. The caller must not change the slice.
func (t *Table) Destinations() []*Destination { return t.destinations }

// Find returns the destination with a name, or nil.
func (t *Table) Find(name string) *Destination {
	for _, dest := range t.destinations {
		if dest.Name == name {
			return dest
		}
	}
	return nil
}

// ByID returns the destination with an id, or nil.
func (t *Table) ByID(id format.DestID) *Destination {
	for _, dest := range t.destinations {
		if dest.ID == id {
			return dest
		}
	}
	return nil
}

// Destination finds one by name, or starts it. A new one is stored with its first change.
func (t *Table) Destination(name string) *Destination {
	if dest := t.Find(name); dest != nil {
		return dest
	}
	var highest format.DestID
	for _, dest := range t.destinations {
		highest = max(highest, dest.ID)
	}
	return t.add(highest+1, format.Destination{Name: name})
}

// WaitsForOutcome reports whether some lane has more to send, but cannot until a message in flight is settled.
func (t *Table) WaitsForOutcome() bool { return t.blocked > 0 }

// CollectGarbage deletes what dropped lanes have left on disk, as far as the read budget goes.
func (t *Table) CollectGarbage() {
	t.Chunks.CollectGarbage(func(destination string, e *format.Entry) { t.Destination(destination).forget(e) })
}

// CountBlobReferences brings the blobs' counts in the view up to date. Call it just before the view is drained.
func (t *Table) CountBlobReferences() {
	if deleted := t.Blobs.WriteCounts(); deleted > 0 {
		// Each Release took a blob's size from sharedBytes, but a blob's last reference was never counted as shared.
		local := t.Destination(format.Local)
		local.sharedBytes += deleted
		local.Touch()
	}
}

// Snapshot appends every chunk, lane and destination that differs from the store, and marks it as saved.
func (t *Table) Snapshot(changes []kv.Change) []kv.Change {
	changes = t.Chunks.Snapshot(changes)
	for _, l := range t.dirty {
		changes = l.snapshot(changes)
	}
	clear(t.dirty)
	t.dirty = t.dirty[:0]
	for _, dest := range t.destinations {
		changes = dest.snapshot(changes)
	}
	return changes
}
