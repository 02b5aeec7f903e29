package client

import (
	"io"
	"slices"
	"sync"
)

// maxWriteSize bounds one write, and so one TLS record or WebSocket frame, which the peer may be unable to read until
// all of it has arrived.
const maxWriteSize = 16 << 10

// buffers lets a drain use the same memory for one batch after another, while an idle connection holds none.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// outbox is a buffer that is written to a stream in the background, so that adding to it never blocks. Its
// users bound what they add.
type outbox struct {
	wake chan struct{}
	// failed is closed once a write has failed with err.
	failed chan struct{}
	err    error

	mutex  sync.Mutex
	buffer *[]byte // nil while there is nothing to write
	corks  int
	sealed bool
}

func newOutbox() *outbox {
	return &outbox{wake: make(chan struct{}, 1), failed: make(chan struct{})}
}

// add lets encode append to the buffer, unless the outbox is sealed.
func (o *outbox) add(encode func(buffer []byte) []byte) {
	o.change(func() {
		if o.sealed {
			return
		}
		if o.buffer == nil {
			o.buffer = buffers.Get().(*[]byte)
		}
		*o.buffer = encode(*o.buffer)
	})
}

// seal ends the outbox: later additions are ignored, and flush returns once it has written what is buffered.
func (o *outbox) seal() { o.change(func() { o.sealed = true }) }

func (o *outbox) change(apply func()) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	apply()
	if o.sealed || o.corks == 0 && o.buffer != nil {
		select {
		case o.wake <- struct{}{}:
		default:
		}
	}
}

func (o *outbox) flush(stream io.Writer) {
	var data *[]byte
	for sealed := false; !sealed; {
		<-o.wake
		o.mutex.Lock()
		data, o.buffer, sealed = o.buffer, nil, o.sealed
		o.mutex.Unlock()
		if data == nil {
			continue
		}
		for piece := range slices.Chunk(*data, maxWriteSize) {
			if _, err := stream.Write(piece); err != nil {
				o.change(func() { o.err, o.sealed, o.buffer = err, true, nil })
				close(o.failed)
				return
			}
		}
		// A buffer that has grown for a burst is let go once there is little to write.
		if cap(*data) <= max(maxWriteSize, 16*len(*data)) {
			*data = (*data)[:0]
			buffers.Put(data)
		}
	}
}
