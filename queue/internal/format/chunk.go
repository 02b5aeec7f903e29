package format

// ChunkHeader starts a chunk, which holds what one lane received in one save. It names the lane, so that the indexes
// can be rebuilt from the chunks alone.
type ChunkHeader struct {
	Dest   DestID
	LaneID uint64
	Lane   string
	// ExpiryDue is the time in the chunk's ExpiryKey, or zero if it has none.
	ExpiryDue uint64
	// Entries is how many follow.
	Entries int
}

// ChunkWriter encodes a chunk, one entry at a time.
type ChunkWriter struct {
	value  encoder
	before previous
}

// NewChunkWriter starts a chunk in an empty buffer, which may be nil.
func NewChunkWriter(header ChunkHeader, buffer []byte) ChunkWriter {
	value := encoder(append(buffer, Version))
	value.uint(uint64(header.Dest), header.LaneID, header.ExpiryDue)
	value.string(header.Lane)
	value.uint(uint64(header.Entries))
	return ChunkWriter{value: value, before: previous{topic: header.Lane}}
}

// Add appends the next of the header's Entries.
func (w *ChunkWriter) Add(e *Entry) { e.encode(&w.value, &w.before) }

// Bytes returns the stored form.
func (w *ChunkWriter) Bytes() []byte { return w.value }

// ChunkReader decodes a chunk, one entry at a time.
type ChunkReader struct {
	ChunkHeader
	decoder decoder
	before  previous
}

// NewChunkReader reads a chunk's header.
func NewChunkReader(value []byte) ChunkReader {
	d := newDecoder(value)
	header := ChunkHeader{Dest: DestID(d.uint()), LaneID: d.uint(), ExpiryDue: d.uint(), Lane: d.string(), Entries: d.count()}
	return ChunkReader{ChunkHeader: header, decoder: d, before: previous{topic: header.Lane}}
}

// ChunkDest reads no more of a chunk than its destination, which is zero if it is malformed.
func ChunkDest(value []byte) DestID {
	d := newDecoder(value)
	return DestID(d.uint())
}

// Next decodes the next of the header's Entries into an empty entry.
func (r *ChunkReader) Next(e *Entry) { e.decode(&r.decoder, &r.before) }

// Err returns the first fault in what has been read.
func (r *ChunkReader) Err() error { return r.decoder.err }

// Garbage stands for the chunks of a dropped lane that are still to be deleted.
type Garbage struct {
	Destination string
	// Floor is as in Lane. No key of the lane index that is left has a number below HeadChunk.
	Floor, HeadChunk uint64
}

// Encode returns the stored form.
func (g Garbage) Encode() []byte {
	value := newEncoder(24 + len(g.Destination))
	value.string(g.Destination)
	value.uint(g.Floor, g.HeadChunk)
	return value
}

// DecodeGarbage undoes Encode.
func DecodeGarbage(value []byte) (Garbage, error) {
	d := newDecoder(value)
	garbage := Garbage{Destination: d.string(), Floor: d.uint(), HeadChunk: d.uint()}
	return garbage, d.err
}
