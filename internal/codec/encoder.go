package codec

// maxKeptBuffer is the size of the largest block whose buffer is kept for the next.
const maxKeptBuffer = 256 << 10

// Encoder turns messages into blocks. It is not safe for concurrent use.
type Encoder struct {
	model model
	count int // messages in the open block
}

// NewEncoder returns an Encoder that has learned nothing. Its blocks need a new Decoder.
func NewEncoder() *Encoder {
	e := &Encoder{model: newModel()}
	e.model.planner, e.model.matcher = newPlanner(), new(matcher)
	e.model.startEncoding(nil)
	return e
}

// Add puts a message in the open block, from which it cannot be taken back. Add neither changes nor keeps the message's byte
// slices.
func (e *Encoder) Add(msg Message) {
	e.model.codeMore(e.count, true)
	e.model.codeMessage(&msg)
	e.count++
}

// Len returns an upper bound on the bytes that Finish would append now. It is at most 2 above the true number.
func (e *Encoder) Len() int {
	const forEnd = 3 // two bytes for the decision that no message follows, and the last byte
	return len(e.model.block) + forEnd
}

// Finish appends the open block to dst, and opens the next. The Decoder must be given every block, in order.
func (e *Encoder) Finish(dst []byte) []byte {
	e.model.codeMore(e.count, false)
	block := e.model.finishEncoding()
	dst = append(dst, block...)
	if cap(block) > maxKeptBuffer {
		block = nil
	}
	e.model.startEncoding(block)
	e.count = 0
	return dst
}
