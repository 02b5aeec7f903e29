package queue

import (
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
)

// Store is what a storage adapter provides: an ordered map of bytes.
//
// The queue makes one call at a time, reads included, so an adapter needs no lock. The storetest package
// checks an adapter against this contract.
type Store interface {
	// Save applies the changes in order, all or none, and returns nil only once they would survive a
	// power cut. After an error they may or may not have landed, and the next call must be tried afresh.
	// The store keeps no reference to the changes.
	Save(changes []Change) error

	// Get returns a key's value, which the caller owns. A failed read is an error, never "not found".
	Get(key []byte) (value []byte, found bool, err error)

	// Scan returns the first records of a span in key order. The caller owns them.
	Scan(span Span) (Page, error)
}

type (
	// Change sets a Key to a Value, or deletes it. Applying a change twice is the same as applying it once. For a
	// Delete, Freed is roughly how many bytes it removes, for stores that plan compaction by that.
	Change = kv.Change
	// Span is a read of the keys from From up to, but not including, To. Its page ends with the record that reaches
	// MaxRecords or MaxBytes, so it holds at least one record if there is one.
	Span = kv.Span
	// Record is a Key with its Value.
	Record = kv.Record
	// Page is the Records that a scan found. More is true if it ended on a limit. Adapters build it with its Fill method.
	Page = kv.Page
	// MemoryStore is a Store that lasts as long as the process, for tests and examples.
	MemoryStore = kv.MemoryStore
)

// KeyBoundaries divide the keys, in order, into ranges that change at different rates. A store may keep those apart.
func KeyBoundaries() [][]byte { return format.Boundaries() }

// NewMemoryStore returns an empty store.
func NewMemoryStore() *MemoryStore { return kv.NewMemoryStore() }
