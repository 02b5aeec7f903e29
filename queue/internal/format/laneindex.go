package format

// ChunkRef describes a chunk without the cost of reading it. All but its number are only hints.
type ChunkRef struct {
	Number uint64
	// First and Last bound its sequence numbers.
	First, Last uint64
	// Began is when its first message came.
	Began Moment
}

// refs appends a list of chunks, each as its difference from the one before. If every chunk holds one message, sequence numbers
// rise in step with chunk numbers. So First is stored as its rise minus the rise of Number, which is then small.
func (e *encoder) refs(before ChunkRef, refs []ChunkRef) {
	e.uint(uint64(len(refs)))
	for _, ref := range refs {
		step := ref.Number - before.Number
		e.int(int64(step))
		e.int(int64(ref.First - before.First - step))
		e.uint(ref.Last - ref.First)
		e.int(int64(ref.Began.Boot - before.Began.Boot))
		e.int(int64(ref.Began.Run - before.Began.Run))
		before = ref
	}
}

func (d *decoder) refs(ref ChunkRef) (refs []ChunkRef) {
	count := d.count()
	if count > 0 {
		refs = make([]ChunkRef, 0, count+1) // a lane is often read to be given one more
	}
	for range count {
		step := uint64(d.int())
		ref.Number += step
		ref.First += step + uint64(d.int())
		ref.Last = ref.First + d.uint()
		ref.Began.Boot += uint64(d.int())
		ref.Began.Run += uint64(d.int())
		if d.err != nil {
			break
		}
		refs = append(refs, ref)
	}
	return refs
}

// EncodeSegment returns a record of the lane index, which lists one or more chunks in order.
func EncodeSegment(refs []ChunkRef) []byte {
	first, value := refs[0], newEncoder(12+12*len(refs))
	value.uint(first.First, first.Last-first.First, first.Began.Boot, first.Began.Run, first.Number)
	value.refs(first, refs[1:])
	return value
}

// DecodeSegment undoes EncodeSegment. In format 1 a record has one chunk, whose number is only in its key. A malformed value is
// not reported: the lane then has fewer messages than its record says, and counts the missing ones as damaged.
func DecodeSegment(key, value []byte) []ChunkRef {
	d, first := newDecoder(value), ChunkRef{Number: LastNumber(key)}
	d.uints(&first.First, &first.Last, &first.Began.Boot, &first.Began.Run)
	first.Last += first.First
	if len(d.rest) == 0 {
		return []ChunkRef{first}
	}
	first.Number = d.uint()
	return append([]ChunkRef{first}, d.refs(first)...)
}
