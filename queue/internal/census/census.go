// Package census counts the caller's opaque records, kind by kind, so that a repair can tell how many the damage took.
//
//   - A kind's summary is saved together with each change to its records, so a failed save or a crash counts nothing
//     as lost.
//   - The count of losses is a lower bound, and counting again adds nothing (TestLossesAreCountedOnce).
package census

import (
	"hash/crc32"
	"hash/maphash"
	"slices"

	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/overlay"
)

// KindFunc sorts the caller's opaque records into the few kinds whose losses are counted. It returns "" for a
// record of no kind. With byValue, a record that has gone back to an earlier value counts as lost too.
type KindFunc func(key []byte) (kind string, byValue bool)

// placeholderKind names an empty summary that is stored when there are no records to count. It shows that counting is on.
const placeholderKind = "-"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Census has a summary of each kind.
type Census struct {
	kindOf KindFunc
	kinds  map[string]*format.Summary
	// checksums has each counted record's checksum, by a hash of its key, so that a change needs no read.
	checksums map[uint64]uint16
	seed      maphash.Seed
}

// Open reads all the caller's records, and has the next save bring the stored summaries up to date.
func Open(view *overlay.View, kindOf KindFunc) (*Census, error) {
	c, stored, err := take(view, kindOf)
	if err != nil {
		return nil, err
	}
	if len(c.kinds) == 0 {
		view.Put(format.SummaryKey(placeholderKind), new(format.Summary).Encode())
	}
	for kind, found := range c.kinds {
		if *found != stored[kind] {
			view.Put(format.SummaryKey(kind), found.Encode())
		}
	}
	return c, nil
}

// take reads all the caller's records. It also returns the summaries as they were stored.
func take(view *overlay.View, kindOf KindFunc) (c *Census, stored map[string]format.Summary, err error) {
	c = &Census{kindOf: kindOf, kinds: map[string]*format.Summary{}, checksums: map[uint64]uint16{}, seed: maphash.MakeSeed()}
	stored = map[string]format.Summary{}
	err = view.Each(kv.Successor(format.MetaKey), format.SpaceEnd(format.SpaceMeta), func(record kv.Record) error {
		was, err := format.DecodeSummary(record.Value)
		kind := string(record.Key[1:])
		stored[kind], c.kinds[kind] = was, &format.Summary{Lost: was.Lost}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	err = view.Each(format.SpaceStart(format.SpaceOpaque), format.SpaceEnd(format.SpaceOpaque), func(record kv.Record) error {
		c.apply(kv.Change{Key: record.Key, Value: record.Value})
		return nil
	})
	return c, stored, err
}

// apply counts a change, and returns the kind whose summary it altered, if any. To apply it again alters nothing.
func (c *Census) apply(change kv.Change) (altered string) {
	key := change.Key[1:]
	kind, byValue := c.kindOf(key)
	if kind == "" {
		return ""
	}
	if c.kinds[kind] == nil {
		c.kinds[kind] = &format.Summary{}
	}
	s, id, checksum := c.kinds[kind], maphash.Bytes(c.seed, key), crc32.Checksum(key, castagnoli)
	before, bucket := *s, checksum>>16%format.SummaryBuckets
	if old, known := c.checksums[id]; known {
		delete(c.checksums, id)
		s.Count--
		s.Sums[bucket] -= old
	}
	if !change.Delete {
		if byValue {
			checksum = crc32.Update(checksum, castagnoli, change.Value)
		}
		c.checksums[id] = uint16(checksum)
		s.Count++
		s.Sums[bucket] += uint16(checksum)
	}
	if *s == before {
		return ""
	}
	return kind
}

// Follow counts a save's changes, and appends the summaries that they alter. A nil census counts nothing.
func (c *Census) Follow(changes []kv.Change) []kv.Change {
	if c == nil {
		return changes
	}
	var altered []string
	for _, change := range changes {
		if change.Key[0] != format.SpaceOpaque {
			continue
		}
		kind := c.apply(change)
		if kind != "" && !slices.Contains(altered, kind) {
			altered = append(altered, kind)
		}
	}
	for _, kind := range altered {
		changes = append(changes, kv.Change{Key: format.SummaryKey(kind), Value: c.kinds[kind].Encode()})
	}
	return changes
}

// CountLost is queue.CountLostRecords.
func CountLost(store kv.Store, kindOf KindFunc) (map[string]uint64, error) {
	c, stored, err := take(overlay.New(store), kindOf)
	if err != nil || len(stored) == 0 {
		return nil, err
	}
	lost := map[string]uint64{}
	var changes []kv.Change
	for kind, was := range stored {
		found := c.kinds[kind]
		found.Lost += missing(&was, found)
		if found.Lost > 0 {
			lost[kind] = found.Lost
		}
		changes = append(changes, kv.Change{Key: format.SummaryKey(kind), Value: found.Encode()})
	}
	return lost, store.Save(changes)
}

// missing returns the least number of records that must be gone or altered to explain how found differs from was.
func missing(was, found *format.Summary) uint64 {
	var differing uint64
	for i, sum := range found.Sums {
		if sum != was.Sums[i] {
			differing++
		}
	}
	return max(differing, was.Count-min(was.Count, found.Count))
}
