package backlog

import (
	"slices"

	"layover/queue/internal/boottime"
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/laneindex"
	"layover/queue/internal/overlay"
)

// maxKeptChunks is how many new chunks a lane keeps in memory once they are saved.
const maxKeptChunks = 64

// List is one lane's messages. In order, they are:
//
//  1. the window, which holds those that have been sent and have not left yet;
//  2. the unsent part of the chunks ahead;
//  3. unless complete is set, the chunks in the lane index from readFrom on.
type List struct {
	group  *Group
	name   string
	record *format.Lane
	owner  Owner

	window   []*Entry
	ahead    []*Chunk
	complete bool
	readFrom uint64
	tail     *Chunk // the last chunk, if no save has had it
}

// Owner holds the lane record that a List updates, and saves it.
type Owner interface {
	// Touch makes the record go with the next save. A list calls it when its chunks change in the course of another job.
	Touch()
}

// NewList returns the list of a lane, whose record is empty or as it was stored. The list keeps the pointer, and must
// not be moved once it is in use.
func (g *Group) NewList(name string, record *format.Lane, owner Owner) List {
	return List{group: g, name: name, record: record, owner: owner, readFrom: record.HeadChunk}
}

func (l *List) view() *overlay.View { return l.group.store.env.View }

func (l *List) index() laneindex.Index { return laneindex.Index{View: l.view(), Lane: l.record} }

// Window returns the messages that have been sent and have not left yet. The caller must not change the slice.
func (l *List) Window() []*Entry { return l.window }

// HasUnsent reports whether there are messages beyond the window.
func (l *List) HasUnsent() bool { return l.record.Count > uint64(len(l.window)) }

// NextSeq is the sequence number of the first unsent message, or a lower bound if that is not in memory.
func (l *List) NextSeq() uint64 {
	next := l.record.Floor
	if len(l.window) > 0 {
		next = l.window[len(l.window)-1].Seq + 1
	}
	if len(l.ahead) == 0 {
		return next
	}
	k := l.ahead[0]
	if k.sent < len(k.entries) {
		return k.entries[k.sent].Seq
	}
	return max(next, k.ref.First)
}

// LastKnownSeq returns an upper bound on the sequence numbers in the chunks that are known without a read. The list must have
// at least one chunk ahead: see ListAhead.
func (l *List) LastKnownSeq() uint64 {
	last := l.ahead[len(l.ahead)-1].ref.Last
	if front := l.index().Front(); len(front) > 0 {
		last = max(last, front[len(front)-1].Last)
	}
	return last
}

// Append puts a message at the tail. expiryDue is when the expiry index should list its chunk, or zero for never.
func (l *List) Append(e *Entry, expiryDue uint64) {
	store, r := l.group.store, l.record
	if r.Count == 0 {
		first := store.env.Meta.NextChunk
		r.ID, r.Floor, r.HeadChunk, r.Oldest = first, e.Seq, first, e.Received.At
		l.complete, l.readFrom = true, first
	}
	size := e.InlineSize()
	k := l.tailChunk(e, size)
	e.chunk, k.entries, k.ref.Last = k, append(k.entries, e), e.Seq
	l.index().Extend(e.Seq)
	k.size += size + format.Overhead
	if k.memory > 0 {
		k.countMemory()
	}
	k.expiryDue = boottime.Soonest(k.expiryDue, expiryDue)
	store.unsavedBytes += size + format.Overhead
	r.Count++
	r.Bytes += uint64(size + e.Blob.Size)
}

// tailChunk returns the lane's chunk for this save, or a new one if that has no room for an entry.
func (l *List) tailChunk(e *Entry, size int) *Chunk {
	// Counting entries with their Overhead also bounds what a chunk of tiny messages takes in memory.
	if k := l.tail; k != nil && k.size+size <= l.group.chunkBytes() && k.sent == 0 {
		return k
	}
	store := l.group.store
	k := &Chunk{
		ref:  format.ChunkRef{Number: store.env.TakeChunkNumber(), First: e.Seq, Began: e.Received.At},
		list: l, loaded: true, fresh: true, size: format.Overhead,
	}
	store.dirty[k.ref.Number] = k
	l.tail = k
	l.index().Add(k.ref)
	// A lane that is keeping up is sent from memory, without being read back.
	l.complete = l.complete && len(l.ahead) < maxKeptChunks
	if l.complete {
		l.addAhead(k)
	}
	return k
}

// EnterWindow moves the first unsent message, which must be e, into the window.
func (l *List) EnterWindow(e *Entry) {
	l.window = append(l.window, e)
	k := e.chunk
	k.sent++
	if k.sent == len(k.entries) {
		l.ahead[0] = nil
		l.ahead = l.ahead[1:]
	}
}

// PopHead removes the first message of the window.
func (l *List) PopHead() {
	e := l.window[0]
	k := e.chunk
	l.window[0], k.entries[0] = nil, nil
	l.window, k.entries = l.window[1:], k.entries[1:]
	k.sent--
	l.record.Floor = e.Seq + 1
	l.uncount(e)
	if len(k.entries) == 0 {
		k.delete()
	}
}

func (l *List) uncount(e *Entry) {
	l.record.Count--
	l.record.Bytes -= uint64(e.Size())
}

// Rewind makes the window unsent again from an index on.
func (l *List) Rewind(from int) {
	var chunks []*Chunk
	for _, e := range l.window[from:] {
		e.Send.Number++
		e.chunk.sent--
		if len(chunks) == 0 || chunks[len(chunks)-1] != e.chunk {
			chunks = append(chunks, e.chunk)
		}
	}
	if len(chunks) > 0 && len(l.ahead) > 0 && l.ahead[0] == chunks[len(chunks)-1] {
		chunks = chunks[:len(chunks)-1]
	}
	l.ahead = append(chunks, l.ahead...)
	clear(l.window[from:])
	l.window = l.window[:from]
}

// Drop calls pick once for each unsent message of a loaded chunk, in order, and removes those for which it returns
// true. The record's counts fall as it goes. It reports whether it removed any.
func (l *List) Drop(k *Chunk, pick func(*Entry) bool) bool {
	before := len(k.entries)
	wasFirst := before > 0 && k.entries[0].Received.At.Run <= l.record.Oldest.Run
	unsent := slices.DeleteFunc(k.entries[k.sent:], func(e *Entry) bool {
		picked := pick(e)
		if picked {
			l.uncount(e)
		}
		return picked
	})
	k.entries = k.entries[:k.sent+len(unsent)]
	if len(k.entries) == before {
		return false
	}
	if len(unsent) == 0 {
		l.ahead = without(l.ahead, k)
	}
	if len(k.entries) == 0 {
		k.delete()
	} else {
		l.group.store.dirty[k.ref.Number] = k
	}
	if wasFirst {
		l.updateOldest(k)
	}
	return true
}

// updateOldest sets the record's Oldest after a drop from the lane's first chunk. If the front of the lane is in
// memory, updateHead does that at the next save.
func (l *List) updateOldest(first *Chunk) {
	r := l.record
	if r.Count == 0 || len(l.window)+len(l.ahead) > 0 {
		return
	}
	if len(first.entries) > 0 {
		r.Oldest = first.entries[0].Received.At
		return
	}
	next, err := l.index().From(first.ref.Number + 1)
	if err != nil {
		l.group.store.env.ReadFailed(err)
	} else if len(next) > 0 {
		r.Oldest = next[0].Began
	}
}

// WriteOffUnsent subtracts every message beyond the window from the record's counts, and returns their count and size. It is
// for messages that the store no longer has, or that have been abandoned.
func (l *List) WriteOffUnsent() (count, bytes uint64) {
	r := l.record
	count, bytes = r.Count-uint64(len(l.window)), r.Bytes
	for _, e := range l.window {
		bytes -= uint64(e.Size())
	}
	r.Count, r.Bytes = r.Count-count, r.Bytes-bytes
	return count, bytes
}

// Reset frees the memory of a list that has become empty, and what may be left of its index.
func (l *List) Reset() {
	if l.index().HasSegments() {
		l.leaveGarbage()
	}
	l.Unload()
	l.window, l.ahead = nil, nil
}

// Snapshot must be called after Store.Snapshot, for the same save. It brings the lane's record up to date, and appends the
// changes to the lane index that go with that.
func (l *List) Snapshot(changes []kv.Change) []kv.Change {
	l.tail = nil
	if l.record.Count == 0 {
		return changes
	}
	l.updateHead()
	return l.index().Spill(changes)
}

// updateHead moves the record's Floor, HeadChunk and Oldest up to the lane's first message, as far as that is known without a
// read. Floor matters beyond this list, because the schedule on disk orders lanes by it.
func (l *List) updateHead() {
	r := l.record
	switch {
	case len(l.window) > 0:
		head := l.window[0]
		r.Floor, r.HeadChunk, r.Oldest = head.Seq, head.chunk.ref.Number, head.Received.At
	case len(l.ahead) > 0:
		r.Floor, r.HeadChunk, r.Oldest = l.NextSeq(), l.ahead[0].ref.Number, l.ahead[0].ref.Began
	default:
		r.HeadChunk = l.readFrom
	}
}
