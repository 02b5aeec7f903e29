package queue

import (
	"math"

	"layover/queue/internal/census"
	"layover/queue/internal/format"
	"layover/queue/internal/overlay"
	"layover/queue/internal/rebuild"
	"layover/queue/internal/turn"
)

// IsVital reports whether a record is one of the few that Rebuild cannot derive from the messages: the
// counters, the summaries of the caller's records, and each upstream's name and ledger. They are never deleted.
// A store may keep a second copy.
func IsVital(key []byte) bool {
	return len(key) > 0 && key[0] == format.SpaceMeta || format.IsDestinationKey(key)
}

// VitalSpans cover the records for which IsVital holds.
func VitalSpans() (spans []Span) {
	for _, space := range []byte{format.SpaceMeta, format.SpaceDestination} {
		spans = append(spans, Span{From: format.SpaceStart(space), To: format.SpaceEnd(space), MaxRecords: math.MaxUint16, MaxBytes: math.MaxInt32})
	}
	return spans
}

// Rebuild makes a queue's records agree again after any of them were lost, or went back to an older version.
// It derives lanes and indexes from the messages that are left, and counts those that the ledgers miss as
// DroppedDamaged. It returns that count over all time and all upstreams. Opaque records that are empty are deleted.
//
// exact says that the vital records are known to be the latest. Memory does not grow with the store, and a
// rebuild that was interrupted can be run again.
func Rebuild(store Store, exact bool) (damaged uint64, err error) {
	return rebuild.Run(store, exact)
}

// PrepareRestored makes a copy of a store safe to use, even if the original was used after the copy was made. Sequence numbers
// jump past any that the original can have used. Opaque records that are empty, such as those of Write.Once, are deleted, so
// that no new write is mistaken for a duplicate. No queue may have the store open.
func PrepareRestored(store Store) error { return rebuild.Restored(store) }

// RecordKind is a func(key []byte) (kind string, byValue bool). It sorts the caller's opaque records into the few
// kinds whose losses are counted, and returns "" for a record of no kind. With byValue, a record that has gone back to
// an earlier value counts as lost too.
type RecordKind = census.KindFunc

// CountLostRecords is called after Rebuild. It returns, by kind, a lower bound on how many of the caller's records this and all
// earlier damage has destroyed or set back. Running it again counts nothing twice. The map is nil if no queue with
// Options.RecordKind has saved to the store.
func CountLostRecords(store Store, kindOf RecordKind) (map[string]uint64, error) {
	return census.CountLost(store, kindOf)
}

// CheckFormat returns ErrNewerFormat for a store that a later release wrote. It only reads.
func CheckFormat(store Store) error {
	_, err := turn.LoadMeta(overlay.New(store))
	return err
}
