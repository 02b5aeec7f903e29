package backlog

import (
	"cmp"
	"slices"

	"layover/queue/internal/format"
)

// ListAhead reads which chunks come next, unless that is known. It does not read their messages.
func (l *List) ListAhead() error {
	if len(l.ahead) > 0 || l.complete {
		return nil
	}
	index := l.index()
	changed, err := index.Reach(l.readFrom)
	if err != nil {
		return err
	}
	if changed {
		l.owner.Touch()
	}
	refs, err := index.From(l.readFrom)
	if err != nil {
		return err
	}
	for _, ref := range refs {
		k := l.group.store.dirty[ref.Number]
		if k == nil {
			k = &Chunk{list: l}
		}
		k.ref = ref
		l.addAhead(k)
	}
	l.complete = len(refs) == 0 || index.IsLast(refs[len(refs)-1].Number)
	return nil
}

func (l *List) addAhead(k *Chunk) {
	l.ahead, l.readFrom = append(l.ahead, k), k.ref.Number+1
	if k.loaded {
		k.countMemory()
	}
}

// NextIsLoaded reports whether the first unsent message is in memory.
func (l *List) NextIsLoaded() bool { return len(l.ahead) > 0 && l.ahead[0].loaded }

// NextChunk returns the chunk that has the first unsent message, loaded, or nil if there is none. If it returns nil
// although HasUnsent is true, the store has lost the rest of the lane.
func (l *List) NextChunk() (*Chunk, error) {
	for l.HasUnsent() {
		if err := l.ListAhead(); err != nil {
			return nil, err
		}
		if len(l.ahead) == 0 {
			break
		}
		k, err := l.Chunk(l.ahead[0].ref.Number)
		if err != nil || len(k.entries) > 0 {
			return k, err
		}
		k.delete()
	}
	return nil, nil
}

// Chunk returns one of the lane's chunks, loaded. It is the copy in memory if there is one.
func (l *List) Chunk(number uint64) (*Chunk, error) {
	k := l.group.store.dirty[number]
	if k == nil || k.list != l {
		k = l.chunkInMemory(number)
	}
	if k == nil {
		k = &Chunk{ref: format.ChunkRef{Number: number}, list: l}
		return k, k.load()
	}
	if !k.loaded {
		if err := k.load(); err != nil {
			return nil, err
		}
		k.countMemory()
	}
	return k, nil
}

// ScannedChunk is Chunk for a caller that has just read the chunk's record, which is then not read again.
func (l *List) ScannedChunk(number uint64, value []byte) (*Chunk, error) {
	if l.group.store.dirty[number] != nil || l.chunkInMemory(number) != nil {
		return l.Chunk(number)
	}
	k := &Chunk{ref: format.ChunkRef{Number: number}, list: l}
	err := k.decode(value)
	k.loaded = err == nil
	return k, err
}

func (l *List) chunkInMemory(number uint64) *Chunk {
	for _, k := range l.ahead {
		if k.ref.Number == number {
			return k
		}
	}
	at, found := slices.BinarySearchFunc(l.window, number, func(e *Entry, number uint64) int {
		return cmp.Compare(e.chunk.ref.Number, number)
	})
	if !found {
		return nil
	}
	return l.window[at].chunk
}

// ChunkFrom returns the lane's first chunk with at least that number, loaded, or nil if there is none.
func (l *List) ChunkFrom(number uint64) (*Chunk, error) {
	refs, err := l.index().From(max(number, l.record.HeadChunk))
	if len(refs) == 0 {
		return nil, err
	}
	return l.Chunk(refs[0].Number)
}

// Unload forgets the chunks that are not being sent. They can be read again.
func (l *List) Unload() {
	keep := 0
	if len(l.ahead) > 0 && l.ahead[0].sent > 0 {
		keep = 1
	}
	if len(l.ahead) == keep {
		return
	}
	l.complete, l.readFrom = false, l.ahead[keep].ref.Number
	for _, k := range l.ahead[keep:] {
		k.uncountMemory()
	}
	l.ahead = slices.Clone(l.ahead[:keep])
}

// CountLoadedBytes adds up the list's part of its group's LoadedBytes, so that the running total can be checked.
func (l *List) CountLoadedBytes() (bytes int) {
	held := map[*Chunk]bool{}
	for _, e := range l.window {
		held[e.chunk] = true
	}
	for _, k := range l.ahead {
		held[k] = true
	}
	for k := range held {
		bytes += k.memory
	}
	return bytes
}
