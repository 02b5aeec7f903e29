// Package laneindex lists each lane's chunks in order.
//
// With many lanes a chunk holds a single message, and a record for each chunk would cost more than the message does. So
// a lane's own record, which is saved anyway, lists the chunks at both of its ends. Only those between are in the index on
// disk, in segments of several. A segment leaves the record as the lane grows, and returns when the lane's head reaches it.
//
//   - Each chunk is listed once, in the record or in a segment, and the record stays small however long the lane is
//     (TestTheIndexAgreesWithAList).
//   - A chunk may stay listed after it is gone, if a read failed. Readers find it empty, and remove it again.
package laneindex

import (
	"cmp"
	"slices"

	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/overlay"
)

// SegmentChunks is how many chunks a segment lists.
const SegmentChunks = 8

// Index is one lane's list. It changes the lane's record and the view, which must go in the same save.
type Index struct {
	View *overlay.View
	Lane *format.Lane
}

func byNumber(ref format.ChunkRef, number uint64) int { return cmp.Compare(ref.Number, number) }

// search gives the place of the first chunk with at least that number.
func search(refs []format.ChunkRef, number uint64) int {
	at, _ := slices.BinarySearchFunc(refs, number, byNumber)
	return at
}

// HasSegments reports whether some of the list may be outside the record.
func (x Index) HasSegments() bool { return x.Lane.IndexFrom < x.Lane.IndexTo }

// Front returns the first chunks, as far as they are known without reading. The caller must not change the slice.
func (x Index) Front() []format.ChunkRef {
	if !x.HasSegments() {
		return x.Lane.Chunks
	}
	return x.Lane.Chunks[:search(x.Lane.Chunks, x.Lane.IndexFrom)]
}

// Add lists a new chunk at the end.
func (x Index) Add(ref format.ChunkRef) {
	x.Lane.IndexTo = min(x.Lane.IndexTo, ref.Number) // format 1 does not say where its index ends
	x.Lane.Chunks = append(x.Lane.Chunks, ref)
}

// Extend notes a new message in the chunk that was added last. That chunk must not have been saved or removed.
func (x Index) Extend(seq uint64) { x.Lane.Chunks[len(x.Lane.Chunks)-1].Last = seq }

// IsLast reports whether a chunk is known, without a read, to be the lane's last. It may return false for one that is.
func (x Index) IsLast(number uint64) bool {
	chunks := x.Lane.Chunks
	return len(chunks) > 0 && chunks[len(chunks)-1].Number == number && (!x.HasSegments() || number >= x.Lane.IndexTo)
}

// needsRead reports whether the first chunk with at least that number may be in a segment.
func (x Index) needsRead(number uint64) bool {
	front := x.Front()
	return x.HasSegments() && number < x.Lane.IndexTo && search(front, number) == len(front)
}

// scan reads the segment that would list a chunk, if there is one. No chunk of a segment is above the number in its key.
func (x Index) scan(number uint64) (kv.Page, error) {
	from := format.LaneIndexKey(x.Lane.ID, max(number, x.Lane.IndexFrom))
	return x.View.Scan(from, format.LaneIndexEnd(x.Lane.ID), 1)
}

// From returns one or more chunks in order, from the first with at least that number, or none if there is none. It changes
// nothing, and the slice is good until the next change.
func (x Index) From(number uint64) ([]format.ChunkRef, error) {
	for from := number; x.needsRead(from); {
		page, err := x.scan(from)
		if err != nil {
			return nil, err
		}
		if len(page.Records) == 0 {
			break
		}
		segment := page.Records[0]
		refs := format.DecodeSegment(segment.Key, segment.Value)
		if at := search(refs, number); at < len(refs) {
			return refs[at:], nil
		}
		from = format.LastNumber(segment.Key) + 1
	}
	rest := x.Lane.Chunks[search(x.Lane.Chunks, number):]
	return rest[:min(len(rest), 1)], nil
}

// Reach moves the first segment into the lane's record, if finding the chunk with that number would need a read and the front
// of the record has room. It reports whether the record has changed.
func (x Index) Reach(number uint64) (changed bool, err error) {
	lane, at := x.Lane, len(x.Front())
	if at >= SegmentChunks || !x.needsRead(number) {
		return false, nil
	}
	page, err := x.scan(0)
	if err != nil {
		return false, err
	}
	for _, segment := range page.Records {
		refs := format.DecodeSegment(segment.Key, segment.Value)
		refs = refs[search(refs, lane.HeadChunk):]
		lane.Chunks, at = slices.Insert(lane.Chunks, at, refs...), at+len(refs)
		lane.IndexFrom = format.LastNumber(segment.Key) + 1
		x.View.Delete(segment.Key)
	}
	if !page.More {
		lane.IndexTo = lane.IndexFrom
	}
	return true, nil
}

// Remove takes a chunk off the list.
func (x Index) Remove(number uint64) error {
	if _, err := x.Reach(number); err != nil {
		return err
	}
	if at, found := slices.BinarySearchFunc(x.Lane.Chunks, number, byNumber); found {
		x.Lane.Chunks = slices.Delete(x.Lane.Chunks, at, at+1)
		return nil
	}
	if !x.needsRead(number) {
		return nil
	}
	page, err := x.scan(number)
	for _, segment := range page.Records {
		refs := format.DecodeSegment(segment.Key, segment.Value)
		refs = slices.DeleteFunc(refs, func(ref format.ChunkRef) bool { return ref.Number == number })
		if len(refs) == 0 {
			x.View.Delete(segment.Key)
		} else {
			x.View.Put(segment.Key, format.EncodeSegment(refs))
		}
	}
	return err
}

// Spill moves whole segments from the end of the record to the index, and appends them to the changes of a save.
func (x Index) Spill(changes []kv.Change) []kv.Change {
	lane := x.Lane
	start := search(lane.Chunks, lane.IndexTo)
	end := start
	for ; end+SegmentChunks <= len(lane.Chunks); end += SegmentChunks {
		refs := lane.Chunks[end : end+SegmentChunks]
		if !x.HasSegments() {
			lane.IndexFrom = refs[0].Number
		}
		lane.IndexTo = refs[len(refs)-1].Number + 1
		changes = append(changes, x.segment(refs))
	}
	lane.Chunks = slices.Delete(lane.Chunks, start, end)
	return changes
}

func (x Index) segment(refs []format.ChunkRef) kv.Change {
	return kv.Change{Key: format.LaneIndexKey(x.Lane.ID, refs[len(refs)-1].Number), Value: format.EncodeSegment(refs)}
}

// Abandon moves all of the list to the index, and leaves a garbage record by which its chunks are found and deleted later.
func (x Index) Abandon(destination string) {
	lane, front := x.Lane, x.Front()
	garbage := format.Garbage{Destination: destination, Floor: lane.Floor, HeadChunk: lane.ID}
	if x.HasSegments() {
		garbage.HeadChunk = lane.IndexFrom
	}
	if len(front) > 0 {
		garbage.HeadChunk = front[0].Number
	}
	for _, part := range [...][]format.ChunkRef{front, lane.Chunks[len(front):]} {
		for refs := range slices.Chunk(part, SegmentChunks) {
			x.View.Apply(x.segment(refs))
		}
	}
	x.View.Put(format.GarbageKey(lane.ID), garbage.Encode())
	lane.Chunks, lane.IndexFrom, lane.IndexTo = nil, 0, 0
}
