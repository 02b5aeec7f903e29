package backlog

import (
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
)

const (
	// A scan brings in at most maxScanChunks, and ends early with the chunk that reaches scanBytes.
	maxScanChunks = 128
	scanBytes     = 64 << 10
	// maxReadAheadBytes bounds what all the scans keep.
	maxReadAheadBytes = 2 << 20
	// The length of scans is adjusted each time that adjustAfterBytes have been read.
	adjustAfterBytes = 256 << 10
)

// readAhead holds stored chunks that are likely to be read soon. Lanes that follow each other in the schedule often have
// their chunks side by side, and one scan of those costs far less than a lookup for each.
type readAhead struct {
	values map[uint64][]byte
	bytes  int
}

// take returns a chunk's value, if that is here, and forgets it. Call it also when the chunk changes.
func (r *readAhead) take(number uint64) []byte {
	value := r.values[number]
	if value != nil {
		delete(r.values, number)
		r.bytes -= len(value)
	}
	return value
}

func (r *readAhead) keep(number uint64, value []byte) {
	if r.values == nil || r.bytes > maxReadAheadBytes {
		r.values, r.bytes = map[uint64][]byte{}, 0
	}
	r.take(number)
	r.values[number] = value
	r.bytes += len(value)
}

// scanLength is how many chunks a group reads at once. It doubles while much of what is read gets used, and halves while
// little does.
type scanLength struct {
	chunks               int
	readBytes, usedBytes int
}

func (s *scanLength) adjust() {
	if s.readBytes < adjustAfterBytes {
		return
	}
	switch usedPercent := s.usedBytes / (s.readBytes / 100); {
	case usedPercent >= 70:
		s.chunks = min(2*s.chunks, maxScanChunks)
	case usedPercent < 40:
		s.chunks = max(s.chunks/2, 1)
	}
	s.readBytes, s.usedBytes = 0, 0
}

// read returns a chunk's stored value.
func (g *Group) read(number uint64) (value []byte, found bool, err error) {
	value = g.store.readAhead.take(number)
	if value == nil && g.scan.chunks > 1 {
		value = g.scanFrom(number)
	}
	found = value != nil
	if !found {
		value, found, err = g.store.env.View.Get(format.ChunkKey(number))
		g.scan.readBytes += len(value)
	}
	g.scan.usedBytes += len(value)
	g.scan.adjust()
	return value, found, err
}

// scanFrom returns a chunk's value, or nil, and keeps the group's chunks that follow it.
func (g *Group) scanFrom(number uint64) (value []byte) {
	view := g.store.env.View
	cost := view.ReadCost
	// The error is ignored, because it may concern a later chunk. If it concerns this one, the caller's own lookup fails too.
	page, _ := view.ScanSpan(kv.Span{
		From: format.ChunkKey(number), To: format.ChunkKey(number + uint64(g.scan.chunks)), MaxRecords: g.scan.chunks, MaxBytes: scanBytes,
	})
	bytes := 0
	for _, record := range page.Records {
		bytes += len(record.Value)
		if found := format.LastNumber(record.Key); found == number {
			value = record.Value
		} else if len(record.Value) <= scanBytes && format.ChunkDest(record.Value) == g.id {
			g.store.readAhead.keep(found, record.Value)
		}
	}
	if !page.More {
		bytes = max(bytes, g.scan.chunks*len(value)) // count the deleted chunks that the store had to skip
	}
	g.scan.readBytes += bytes
	// A scan may end with a big message of another lane. Cap the cost, so that this lane's link keeps its read budget.
	view.ReadCost = min(view.ReadCost, cost+len(value)+2*scanBytes)
	return value
}
