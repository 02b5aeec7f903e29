package backlog

import (
	"errors"
	"slices"

	"layover/queue/internal/attempt"
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
)

const (
	// maxChunkBytes ends a chunk. A bigger message has one to itself.
	maxChunkBytes = 32 << 10
	// Every Local lane may have a chunk in memory at once. So the more of them there are, the smaller their
	// chunks: localChunkBytes between them, and no less than minChunkBytes each.
	localChunkBytes = 1 << 20
	minChunkBytes   = 2 << 10
	// entryMemory is roughly what a decoded entry takes besides its bytes.
	entryMemory = 320
)

// Entry is a message in its lane.
type Entry struct {
	format.Entry
	Send  attempt.Send
	chunk *Chunk
}

// ChunkNumber is the number of the chunk that holds the entry.
func (e *Entry) ChunkNumber() uint64 { return e.chunk.ref.Number }

// Chunk is a stretch of one lane's messages.
type Chunk struct {
	ref  format.ChunkRef
	list *List

	loaded  bool
	entries []*Entry // those still pending
	sent    int      // how many of them are in the window
	size    int      // of the entries, each with its Overhead, when it was built or loaded
	memory  int      // what it adds to its group's loadedBytes

	fresh     bool   // no save has had it yet
	expiryDue uint64 // its time in the expiry index, or zero
}

// Number rises from each chunk to the next, over all lanes.
func (k *Chunk) Number() uint64 { return k.ref.Number }

// Entries are the chunk's pending messages. The caller must not change the slice.
func (k *Chunk) Entries() []*Entry { return k.entries }

// Sent is how many of the Entries are in the window. They are the first ones.
func (k *Chunk) Sent() int { return k.sent }

// NextUnsent returns the first entry that is not in the window, or nil.
func (k *Chunk) NextUnsent() *Entry {
	if k.sent < len(k.entries) {
		return k.entries[k.sent]
	}
	return nil
}

// SetExpiryDue sets the running time at which the expiry index lists the chunk. Zero leaves it out of the index. The caller
// must delete the chunk's previous entry in that index.
func (k *Chunk) SetExpiryDue(due uint64) {
	k.expiryDue = due
	k.list.group.store.dirty[k.ref.Number] = k
}

func (g *Group) chunkBytes() int {
	if !g.local {
		return maxChunkBytes
	}
	return int(min(max(localChunkBytes/max(g.book.Lanes(), 1), minChunkBytes), maxChunkBytes))
}

// snapshot returns the change that saves the chunk.
func (k *Chunk) snapshot(buffer *kv.Buffer) kv.Change {
	l := k.list
	k.fresh = false
	l.group.store.readAhead.take(k.ref.Number)
	header := format.ChunkHeader{Dest: l.group.id, LaneID: l.record.ID, Lane: l.name, ExpiryDue: k.expiryDue, Entries: len(k.entries)}
	writer := format.NewChunkWriter(header, buffer.Reserve(k.size+len(l.name)))
	for _, e := range k.entries {
		writer.Add(&e.Entry)
	}
	return kv.Change{Key: format.ChunkKey(k.ref.Number), Value: buffer.Keep(writer.Bytes())}
}

// load reads the chunk's entries, leaving out those below the lane's Floor, which have left. A chunk that is missing, malformed
// or another lane's loads as empty. The lane then has fewer messages than its record says, and the list's owner counts the
// missing ones as damaged.
func (k *Chunk) load() error {
	value, found, err := k.list.group.read(k.ref.Number)
	if found {
		err = k.decode(value)
	}
	k.loaded = err == nil
	return err
}

func (k *Chunk) decode(value []byte) error {
	reader, record := format.NewChunkReader(value), k.list.record
	entries := make([]Entry, reader.Entries)
	k.entries, k.size, k.expiryDue = make([]*Entry, 0, len(entries)), 0, reader.ExpiryDue
	for i := range entries {
		e := &entries[i]
		reader.Next(&e.Entry)
		e.chunk = k
		k.size += e.InlineSize() + format.Overhead
		if e.Seq >= record.Floor {
			k.entries = append(k.entries, e)
		}
	}
	err := reader.Err()
	if err != nil {
		k.entries, k.expiryDue = nil, 0
	} else if reader.LaneID != record.ID {
		k.entries = nil
	}
	if errors.Is(err, format.ErrNewer) {
		return err
	}
	return nil
}

// countMemory adds the chunk's memory to its group's loadedBytes, replacing what it added before. It is only for a loaded chunk
// that its list keeps.
func (k *Chunk) countMemory() {
	k.uncountMemory()
	k.memory = k.size + entryMemory*len(k.entries)
	k.list.group.loadedBytes += k.memory
}

func (k *Chunk) uncountMemory() {
	k.list.group.loadedBytes -= k.memory
	k.memory = 0
}

// delete removes a chunk whose entries have all left.
func (k *Chunk) delete() {
	l := k.list
	k.uncountMemory()
	delete(l.group.store.dirty, k.ref.Number)
	l.ahead = without(l.ahead, k)
	if l.tail == k {
		l.tail = nil
	}
	if err := l.index().Remove(k.ref.Number); err != nil {
		l.group.store.env.ReadFailed(err)
	}
	l.owner.Touch()
	if !k.fresh {
		k.free()
	}
}

// free deletes the chunk's own records.
func (k *Chunk) free() {
	view := k.list.view()
	k.list.group.store.readAhead.take(k.ref.Number)
	view.Free(format.ChunkKey(k.ref.Number), k.size)
	if k.expiryDue != 0 {
		view.Delete(format.ExpiryKey(k.expiryDue, k.ref.Number))
	}
}

func without(chunks []*Chunk, k *Chunk) []*Chunk {
	if at := slices.Index(chunks, k); at >= 0 {
		return slices.Delete(chunks, at, at+1)
	}
	return chunks
}
