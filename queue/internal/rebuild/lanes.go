package rebuild

import (
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/laneindex"
	"layover/queue/internal/ownids"
)

// A chunk whose deletion was lost must not be sent again, because its lane may have delivered newer messages since. So a chunk
// is kept only if it has its lane's latest id, and only its messages from the lane's Floor on count. If a lane's record and its
// entry in the schedule are both gone, the lane may have been lost, or may have emptied. Its chunks are then kept unless the
// ledger shows that no lane is missing.

// unconfirmed marks a lane that is known from its chunks alone. The mark is the lane's stored LastError until the
// last pass, so that it takes no memory.
const unconfirmed = "\x00"

type lane struct {
	format.Lane
	dest *destination
	name string
}

func (l *lane) confirmed() bool { return l.Retry.LastError != unconfirmed }

func (r *rebuild) decodeLane(record kv.Record) (*lane, error) {
	stored, err := format.DecodeLane(record.Value)
	return &lane{Lane: stored, dest: r.destination(format.DestOf(record.Key)), name: format.LaneNameOf(record.Key)}, err
}

func (r *rebuild) index(l *lane) laneindex.Index { return laneindex.Index{View: r.view, Lane: &l.Lane} }

func (r *rebuild) putLane(l *lane) { r.view.Put(l.dest.id.LaneKey(l.name), l.Encode()) }

// resetLane keeps a lane's id and head, but clears its counts, backoff and list of chunks. placeChunk then counts its messages
// again.
func (r *rebuild) resetLane(record kv.Record) error {
	l, err := r.decodeLane(record)
	if err != nil {
		return err
	}
	r.meta.NextSeq, r.meta.NextChunk = max(r.meta.NextSeq, l.Floor), max(r.meta.NextChunk, l.HeadChunk+1)
	l.Count, l.Bytes, l.Due = 0, 0, 0
	l.Chunks, l.IndexFrom, l.IndexTo = nil, 0, 0
	r.putLane(l)
	return nil
}

// confirmLane takes an entry of the ready or waiting index as proof of a lane whose record is lost, and deletes it.
func (r *rebuild) confirmLane(record kv.Record) error {
	r.view.Delete(record.Key)
	id := format.LastNumber(record.Key)
	l, err := r.latestLane(r.destination(format.DestOf(record.Key)), format.DecodeLaneName(record.Value), id)
	if err == nil && l.ID == id && !l.confirmed() {
		l.Retry.LastError = ""
		r.putLane(l)
	}
	return err
}

// placeChunk adds a chunk to its lane and to the indexes, or deletes it.
func (r *rebuild) placeChunk(record kv.Record) error {
	number, chunk := format.LastNumber(record.Key), format.NewChunkReader(record.Value)
	entries := make([]format.Entry, chunk.Entries)
	for i := range entries {
		chunk.Next(&entries[i])
	}
	if err := chunk.Err(); err != nil {
		return err
	}
	// A chunk that is newer than the ledgers shows that they are out of date.
	r.exact = r.exact && number < r.knownChunks
	r.meta.NextChunk = max(r.meta.NextChunk, number+1)
	for i := range entries {
		r.meta.NextSeq = max(r.meta.NextSeq, entries[i].Seq+1)
		r.advanceTime(entries[i].Received.At)
	}
	l, err := r.latestLane(r.destination(chunk.Dest), chunk.Lane, chunk.LaneID)
	if err != nil {
		return err
	}
	_, dropped, err := r.view.Get(format.GarbageKey(chunk.LaneID))
	if err != nil {
		return err
	}
	for len(entries) > 0 && entries[0].Seq < l.Floor {
		entries = entries[1:]
	}
	if dropped || l.ID != chunk.LaneID || number < l.HeadChunk || len(entries) == 0 {
		r.view.Free(record.Key, len(record.Value))
		return nil
	}
	return r.addChunk(l, number, chunk.ExpiryDue, entries)
}

// latestLane reads a lane's record. If the record is missing, or its ID is below id, the lane starts again with that id, marked
// as unconfirmed.
func (r *rebuild) latestLane(dest *destination, name string, id uint64) (*lane, error) {
	l := &lane{dest: dest, name: name}
	value, found, err := r.view.Get(dest.id.LaneKey(name))
	if found {
		l.Lane, err = format.DecodeLane(value)
	}
	if err != nil {
		return nil, err
	}
	if l.ID < id {
		r.abandon(l)
		l.Lane = format.Lane{ID: id, HeadChunk: id, Priority: l.Priority, Retry: format.Retry{LastError: unconfirmed}}
		r.putLane(l)
	}
	return l, nil
}

// abandon marks a lane's chunks as garbage, which the queue deletes once it is open.
func (r *rebuild) abandon(l *lane) {
	if l.Count > 0 {
		r.index(l).Abandon(l.dest.Name)
	}
}

func (r *rebuild) addChunk(l *lane, number, expiryDue uint64, entries []format.Entry) error {
	head, index := &entries[0], r.index(l)
	index.Add(format.ChunkRef{Number: number, First: head.Seq, Last: entries[len(entries)-1].Seq, Began: head.Received.At})
	for _, segment := range index.Spill(nil) {
		r.view.Apply(segment)
	}
	if expiryDue != 0 {
		r.view.Put(format.ExpiryKey(expiryDue, number), format.LaneAddress{Destination: l.dest.Name, Lane: l.name}.Encode())
	}
	if l.Count == 0 {
		l.Floor, l.HeadChunk, l.Oldest = head.Seq, number, head.Received.At
	}
	for i := range entries {
		e := &entries[i]
		l.Count, l.Bytes = l.Count+1, l.Bytes+uint64(e.Size())
		if err := r.addReference(l.dest, e.Blob); err != nil {
			return err
		}
		if e.Indexed {
			r.view.Put(ownids.Key(l.dest.id, e.FixedID, e.Topic, e.Payload), format.OwnID{Queued: true}.Encode())
		}
	}
	r.putLane(l)
	return nil
}

func (r *rebuild) references(blob uint64) (int, error) {
	value, _, err := r.view.Get(format.BlobCountKey(blob))
	return format.DecodeBlobCount(value), err
}

// addReference counts a message's blob, if it has one. A missing piece is noticed later, when the message is sent.
func (r *rebuild) addReference(dest *destination, blob format.Blob) error {
	if blob.Size == 0 {
		return nil
	}
	r.meta.NextChunk = max(r.meta.NextChunk, blob.ID+1)
	count, err := r.references(blob.ID)
	if count > 0 {
		dest.SharedBytes += int64(blob.Size)
	}
	r.view.Put(format.BlobCountKey(blob.ID), format.EncodeBlobCount(count+1))
	return err
}

// checkPiece deletes a piece of a blob that no message refers to.
func (r *rebuild) checkPiece(record kv.Record) error {
	blob, _ := format.LastTwoNumbers(record.Key)
	count, err := r.references(blob)
	if err == nil && count == 0 {
		r.view.Free(record.Key, len(record.Value))
	}
	return err
}

func (r *rebuild) countConfirmedLane(record kv.Record) error {
	l, err := r.decodeLane(record)
	if err == nil && l.Count > 0 && l.confirmed() {
		l.dest.confirmed.Lanes++
		l.dest.confirmed.Pending += l.Count
	}
	return err
}

// finishLane deletes a lane that is empty, or that cannot exist according to a ledger that is up to date. It adds any other
// lane to the schedule and counts it.
func (r *rebuild) finishLane(record kv.Record) error {
	l, err := r.decodeLane(record)
	if err != nil {
		return err
	}
	dest := l.dest
	noneMissing := r.exact && (dest.confirmed.Lanes == dest.Ledger.Lanes || dest.confirmed.Pending == dest.Ledger.InLanes())
	if l.Count == 0 || !l.confirmed() && noneMissing || r.exact && dest.Ledger.InLanes() == 0 {
		r.abandon(l)
		r.view.Delete(record.Key)
		return nil
	}
	if !l.confirmed() {
		l.Retry.LastError = ""
		r.putLane(l)
	}
	if dest.Name != format.Local {
		r.view.Put(l.Position().Key(dest.id), format.EncodeLaneName(l.name))
	}
	dest.found.Lanes++
	dest.found.Pending += l.Count
	dest.found.PendingBytes += l.Bytes
	return nil
}
