// Package rebuild makes a queue's records agree again after some were lost, or went back to an older version. It works
// on a store that no queue has open, and derives lanes and indexes from the chunks that are left.
//
//   - Every message that the ledger expects and the store lacks is counted as damaged
//     (TestAMissingChunkIsCountedAndTheRestIndexed).
//   - A message that had left is not brought back behind a newer one of its lane (TestAChunkBelowTheFloorIsDeleted).
//   - No sequence number is used twice.
//   - Memory does not grow with the store, and a rebuild that was interrupted can be run again.
package rebuild

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/ledger"
	"layover/queue/internal/overlay"
	"layover/queue/internal/turn"
)

const (
	// saveBytes is how many bytes of changes a rebuild gathers before it saves them.
	saveBytes = 256 << 10
	// numberLeap is added to the next sequence and chunk numbers, to skip any that lost saves can have used.
	numberLeap = 1_000_000_000
)

// Run is queue.Rebuild.
func Run(store kv.Store, exact bool) (damaged uint64, err error) {
	r := &rebuild{store: store, view: overlay.New(store), exact: exact, destinations: map[format.DestID]*destination{}}
	r.meta, err = turn.LoadMeta(r.view)
	if err != nil {
		return 0, err
	}
	r.knownChunks = r.meta.NextChunk
	for _, pass := range []struct {
		space byte
		visit func(kv.Record) error
	}{
		{format.SpaceDestination, r.readDestination},
		{format.SpaceLaneIndex, r.discard},
		{format.SpaceExpiry, r.discard},
		{format.SpaceTimer, r.discard},
		{format.SpaceThinning, r.discard},
		{format.SpaceBlobCount, r.discard},
		{format.SpaceOwnID, r.discardQueuedID},
		{format.SpaceOpaque, r.discardIfEmpty},
		{format.SpaceBoot, r.readBoot},
		{format.SpaceLane, r.resetLane},
		{format.SpaceReady, r.confirmLane},
		{format.SpaceWaiting, r.confirmLane},
		{format.SpaceChunk, r.placeChunk},
		{format.SpaceBlob, r.checkPiece},
		{format.SpaceLane, r.countConfirmedLane},
		{format.SpaceLane, r.finishLane},
		{format.SpaceParked, r.countParked},
		{format.SpaceThinned, r.countHeldBack},
	} {
		if err := r.each(pass.space, pass.visit); err != nil {
			return 0, err
		}
	}
	for _, id := range slices.Sorted(maps.Keys(r.destinations)) {
		dest := r.destinations[id]
		if held := dest.found.HeldBack; held > 0 {
			// The rules of what is held back are no longer known.
			r.view.Put(id.ThinningKey(), (&format.Thinning{Since: r.meta.NextSeq, HeldBefore: held}).Encode())
		}
		book := ledger.Open(dest.Ledger)
		book.Reconcile(dest.found)
		dest.Ledger = book.Totals()
		r.view.Put(id.Key(), dest.Encode())
		damaged += dest.Ledger.Dropped[ledger.DroppedDamaged]
	}
	return damaged, r.leap()
}

// Restored is queue.PrepareRestored.
func Restored(store kv.Store) (err error) {
	r := &rebuild{store: store, view: overlay.New(store)}
	r.meta, err = turn.LoadMeta(r.view)
	if err == nil {
		err = r.each(format.SpaceOpaque, r.discardIfEmpty)
	}
	if err == nil {
		err = r.each(format.SpaceThinning, r.forgetThinningRules)
	}
	if err != nil {
		return err
	}
	return r.leap()
}

func (r *rebuild) leap() error {
	r.meta.NextSeq += numberLeap
	r.meta.NextChunk += numberLeap
	r.view.Put(format.MetaKey, r.meta.Encode())
	return r.save()
}

type rebuild struct {
	store kv.Store
	view  *overlay.View
	meta  format.Meta
	// exact says that the ledgers are known to be the latest.
	exact        bool
	destinations map[format.DestID]*destination
	// knownChunks is meta.NextChunk as it was stored.
	knownChunks uint64
}

// destination is a destination as it was stored, and what has been found of it.
type destination struct {
	format.Destination
	id    format.DestID
	found ledger.Found
	// confirmed counts the lanes, and their messages, whose record or entry in the schedule has survived as well as their chunks.
	confirmed ledger.Found
}

// each visits a key space, and saves as it goes. A malformed record is deleted.
func (r *rebuild) each(space byte, visit func(kv.Record) error) error {
	span := kv.Span{From: format.SpaceStart(space), To: format.SpaceEnd(space), MaxRecords: overlay.PageRecords, MaxBytes: overlay.PageBytes}
	for {
		page, err := r.store.Scan(span)
		if err != nil {
			return err
		}
		for _, record := range page.Records {
			err := visit(record)
			if errors.Is(err, format.ErrMalformed) {
				r.view.Delete(record.Key)
			} else if err != nil {
				return err
			}
			span.From = kv.Successor(record.Key)
		}
		if !page.More {
			return r.save()
		}
		if r.view.UnsavedBytes() >= saveBytes {
			if err := r.save(); err != nil {
				return err
			}
		}
	}
}

func (r *rebuild) save() error {
	changes := r.view.Drain(nil)
	if len(changes) == 0 {
		return nil
	}
	return r.store.Save(changes)
}

func (r *rebuild) discard(record kv.Record) error {
	r.view.Delete(record.Key)
	return nil
}

func (r *rebuild) readDestination(record kv.Record) error {
	stored, err := format.DecodeDestination(record.Value)
	if err != nil {
		return err
	}
	stored.SharedBytes = 0 // counted again with the chunks
	id := format.DestOf(record.Key)
	r.destinations[id] = &destination{Destination: stored, id: id}
	return nil
}

// destination returns the destination with an id. If its record is lost, it makes up a name, so that the messages can be
// exported.
func (r *rebuild) destination(id format.DestID) *destination {
	if r.destinations[id] == nil {
		r.destinations[id] = &destination{Destination: format.Destination{Name: fmt.Sprintf("recovered-%d", id)}, id: id}
		r.exact = false
	}
	return r.destinations[id]
}

// discardQueuedID forgets the ids of queued messages, so that one that was lost is not a duplicate when its
// publisher sends it again. The ids of those that are found are entered again.
func (r *rebuild) discardQueuedID(record kv.Record) error {
	id, err := format.DecodeOwnID(record.Value)
	r.meta.OwnIDs = max(r.meta.OwnIDs, id.Ordinal)
	if id.Queued {
		r.view.Delete(record.Key)
	}
	return err
}

// discardIfEmpty deletes the caller's empty records, such as those of Write.Once. If such a record's deletion or its message
// was lost, it would make a new write look like a duplicate. Deleting one that was still needed costs only a repeat.
func (r *rebuild) discardIfEmpty(record kv.Record) error {
	if len(record.Value) == 0 {
		r.view.Delete(record.Key)
	}
	return nil
}

func (r *rebuild) readBoot(record kv.Record) error {
	r.advanceTime(format.Moment{Boot: format.LastNumber(record.Key)})
	return nil
}

// advanceTime keeps the boot number and the running time ahead of a moment that the store has seen.
func (r *rebuild) advanceTime(moment format.Moment) {
	if moment.Boot > r.meta.Boot {
		r.meta.Boot, r.meta.BootID = moment.Boot, ""
	}
	r.meta.Run = max(r.meta.Run, moment.Run)
}

func (r *rebuild) countParked(record kv.Record) error {
	parked, err := format.DecodeParked(record.Value)
	if err != nil {
		return err
	}
	r.meta.NextSeq = max(r.meta.NextSeq, parked.Seq+1)
	found := &r.destination(format.DestOf(record.Key)).found
	found.Parked++
	found.ParkedBytes += uint64(parked.Size())
	return nil
}

// countHeldBack counts the messages that a thinned topic holds back, and sets its timer so that the queue looks at it at once.
// It deletes a topic that holds nothing. The last message that the topic sent may be lost, so the digest and payload kept for
// comparing with it are cleared.
func (r *rebuild) countHeldBack(record kv.Record) error {
	topic, err := format.DecodeThinned(record.Value)
	if err != nil {
		return err
	}
	dest := r.destination(format.DestOf(record.Key))
	// If an up-to-date ledger says that nothing is held back, an older record is stale and has come back through the damage.
	// Newer messages of its topic may have been delivered since, so it is deleted.
	if len(topic.Held) == 0 || r.exact && dest.Ledger.HeldBack == 0 && topic.Held[0].Generation < r.knownChunks {
		return r.discard(record)
	}
	for i := range topic.Held {
		held := &topic.Held[i]
		r.meta.NextSeq, r.meta.NextChunk = max(r.meta.NextSeq, held.Seq+1), max(r.meta.NextChunk, held.Generation+1)
		r.advanceTime(held.Received.At)
		dest.found.Pending++
		dest.found.HeldBack++
		dest.found.PendingBytes += uint64(held.Size())
	}
	topic.Timer, topic.Sent.Digest, topic.Sent.Payload = 1, nil, nil
	r.view.Put(record.Key, topic.Encode())
	r.view.Put(dest.id.TimerKey(topic.Timer, format.TopicHashOf(record.Key)), format.TimerValue)
	return nil
}

// forgetThinningRules makes each thinned topic of a restored store send its next message, because the store that it was copied
// from may have sent other values meanwhile.
func (r *rebuild) forgetThinningRules(record kv.Record) error {
	thinning, _ := format.DecodeThinning(record.Value) // the queue too goes on with what it can read
	thinning.Rules = ""
	r.view.Put(record.Key, thinning.Encode())
	return nil
}
