package backlog

import (
	"slices"

	"layover/queue/internal/format"
	"layover/queue/internal/kv"
)

const (
	// One scan brings in at most scanChunks, and ends with the chunk that reaches scanBytes.
	scanChunks = 128
	scanBytes  = 64 << 10
	// maxReadAheadBytes bounds what all the scans keep.
	maxReadAheadBytes = 2 << 20
	// A read goes on from an earlier one if it is at most maxGap chunk numbers after that.
	maxGap = 16
	// lookupBytes is roughly what the store reads for a lookup.
	lookupBytes = 4 << 10
)

// readAhead holds stored chunks that are likely to be read soon. Lanes that follow each other in the schedule mostly have
// their chunks side by side, and one scan of those costs far less than a lookup for each.
type readAhead struct {
	values map[uint64][]byte
	bytes  int
	// ends are where the latest reads ended. A lane that sends many small chunks in a row reads in as many places.
	ends    [128]uint64
	nextEnd int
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

// read returns a chunk's stored value.
func (g *Group) read(number uint64) (value []byte, found bool, err error) {
	r := &g.store.readAhead
	value = r.take(number)
	if value != nil {
		return value, true, nil
	}
	at := slices.IndexFunc(r.ends[:], func(end uint64) bool { return end != 0 && number > end && number-end <= maxGap })
	switch {
	case at < 0:
		r.ends[r.nextEnd], r.nextEnd = number, (r.nextEnd+1)%len(r.ends)
	case g.wastedBytes > 0:
		r.ends[at], g.wastedBytes = number, g.wastedBytes-lookupBytes
	default:
		value, r.ends[at] = g.scanFrom(number)
	}
	if value != nil {
		return value, true, nil
	}
	return g.store.env.View.Get(format.ChunkKey(number))
}

// scanFrom returns a chunk's value, or nil, and keeps the group's chunks that follow it, up to the number last.
func (g *Group) scanFrom(number uint64) (value []byte, last uint64) {
	r := &g.store.readAhead
	if r.values == nil || r.bytes > maxReadAheadBytes {
		r.values, r.bytes = map[uint64][]byte{}, 0
	}
	span := kv.Span{From: format.ChunkKey(number), To: format.ChunkKey(number + scanChunks), MaxRecords: scanChunks, MaxBytes: scanBytes}
	view := g.store.env.View
	cost := view.ReadCost
	page, _ := view.ScanSpan(span) // the failure may be that of a later chunk; if not, the lookup meets it too
	g.wastedBytes = 0
	for _, record := range page.Records {
		last = format.LastNumber(record.Key)
		switch size := len(record.Value); {
		case last == number:
			value = record.Value
		case size <= scanBytes && format.ChunkDest(record.Value) == g.id:
			r.take(last)
			r.values[last], r.bytes = record.Value, r.bytes+size
			g.wastedBytes -= size
		default:
			g.wastedBytes += size
		}
	}
	// Another lane's big message, with which a scan may end, must not use up the budget of this one's link.
	view.ReadCost = min(view.ReadCost, cost+len(value)+2*scanBytes)
	return value, last
}
