// Package ownids remembers the ids that callers give their own messages, so that a repeat can be recognised. An id
// is indexed for each upstream, under a hash of the id, topic and payload.
//
//   - An id is remembered until its message has left the queue and a set number of other ids have come, whichever is
//     later (TestAnIDGoesOnceItHasLeftAndAged).
//   - After a failed read an id stays, so the fault cannot let a duplicate in (TestAFailedReadForgetsNoID).
//   - Only an id whose message has left is listed for removal, so a backlog costs one record for each id. Those that are
//     forgotten are removed in batches (TestForgottenIDsAreRemoved).
package ownids

import (
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/turn"
)

// Index is the remembered ids of all destinations.
type Index struct {
	env        *turn.Env
	remembered uint64
	filter     filter
}

// New returns an index that recognises an id until limit newer ids have arrived.
func New(env *turn.Env, limit int) *Index {
	return &Index{env: env, remembered: uint64(limit)}
}

// Key is where a destination's copy of a message is indexed.
func Key(dest format.DestID, id, topic string, payload []byte) []byte {
	return dest.OwnIDKey(format.FingerprintOf(id, topic, payload))
}

// Has reports whether a key is remembered.
func (x *Index) Has(key []byte) (bool, error) {
	if x.filter.lacks(key) {
		return false, nil
	}
	value, found, err := x.env.View.Get(key)
	if err != nil {
		return false, err
	}
	if !found {
		// Damage elsewhere in the index must not refuse this id. The filter only stays as it is.
		if err := x.filter.noteMiss(x.env.View); err != nil {
			x.env.ReadFailed(err)
		}
		return false, nil
	}
	record, _ := format.DecodeOwnID(value)
	return !x.forgotten(record), nil
}

func (x *Index) forgotten(record format.OwnID) bool {
	return !record.Queued && x.env.Meta.OwnIDs-record.Ordinal > x.remembered
}

// Add indexes the keys of one write. queued are for copies that are in a lane, and the caller must call MessageLeft for each
// when it leaves. unqueued are for the others, such as copies that were dropped or held back.
func (x *Index) Add(queued, unqueued [][]byte) {
	if len(queued)+len(unqueued) == 0 {
		return
	}
	x.env.Meta.OwnIDs++
	ordinal := x.env.Meta.OwnIDs
	for _, key := range queued {
		x.filter.add(key)
		x.env.View.Put(key, format.OwnID{Ordinal: ordinal, Queued: true}.Encode())
	}
	for _, key := range unqueued {
		x.filter.add(key)
		x.putUnqueued(key, ordinal)
	}
	batch := min(max(x.remembered/16, 1), maxRemovals)
	if ordinal > x.remembered+1 && (ordinal-x.remembered-1)%batch == 0 {
		last := ordinal - x.remembered - 1
		x.remove(last-batch, last)
	}
}

// maxRemovals is the most writes whose keys are removed together.
const maxRemovals = 128

// putUnqueued stores a key that has no message in the queue, and lists it for removal.
func (x *Index) putUnqueued(key []byte, ordinal uint64) {
	x.env.View.Put(key, format.OwnID{Ordinal: ordinal}.Encode())
	x.env.View.Put(append(format.OwnIDOrderKey(ordinal), key...), format.EncodeOwnIDKeys([][]byte{key}))
}

// remove deletes the forgotten keys that are listed under the ordinals from first to last.
func (x *Index) remove(first, last uint64) {
	err := x.env.View.Each(format.OwnIDOrderKey(first), format.OwnIDOrderKey(last+1), func(listed kv.Record) error {
		x.env.View.Delete(listed.Key)
		for _, key := range format.DecodeOwnIDKeys(listed.Value) {
			// It may have been added again since.
			if record, found := x.read(key); found && x.forgotten(record) {
				x.env.View.Delete(key)
			}
		}
		return nil
	})
	if err != nil {
		x.env.ReadFailed(err)
	}
}

// MessageLeft notes that a key's message has left the queue. If enough newer ids have come already, it deletes the key.
// Otherwise it lists the key for removal later.
func (x *Index) MessageLeft(key []byte) {
	record, found := x.read(key)
	record.Queued = false
	switch {
	case !found:
	case x.forgotten(record):
		x.env.View.Delete(key)
	default:
		x.putUnqueued(key, record.Ordinal)
	}
}

func (x *Index) read(key []byte) (record format.OwnID, found bool) {
	value, found, err := x.env.View.Get(key)
	if err != nil {
		x.env.ReadFailed(err)
	}
	record, _ = format.DecodeOwnID(value) // a malformed record reads as an old one, which the callers delete
	return record, found
}
