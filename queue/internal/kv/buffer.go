package kv

// maxBufferBytes is the most that a Buffer keeps between saves.
const maxBufferBytes = 512 << 10

// Buffer has the bytes of one save's changes, and is used again for the next so that they make no garbage.
type Buffer struct {
	data []byte
}

// Reserve returns an empty slice to append about size bytes to. Pass the result to Keep.
func (b *Buffer) Reserve(size int) []byte {
	if cap(b.data)-len(b.data) >= size {
		return b.data[len(b.data):]
	}
	if size > maxBufferBytes {
		return make([]byte, 0, size)
	}
	b.data = make([]byte, 0, min(2*cap(b.data)+size, maxBufferBytes))
	return b.data
}

// Keep takes what was appended to the last slice from Reserve, and returns it. It is good until Reset.
func (b *Buffer) Keep(value []byte) []byte {
	if free := b.data[len(b.data):cap(b.data)]; len(value) > 0 && len(free) > 0 && &value[0] == &free[0] {
		b.data = b.data[:len(b.data)+len(value)]
	}
	return value[:len(value):len(value)]
}

// Reset lets the bytes be overwritten.
func (b *Buffer) Reset() { b.data = b.data[:0] }

// Abandon gives up the buffer's memory, so that the slices from Keep stay valid even after a Reset.
func (b *Buffer) Abandon() { b.data = nil }
