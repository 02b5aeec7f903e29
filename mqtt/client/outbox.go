package client

import (
	"io"
	"slices"
	"sync"
)

// maxWriteSize bounds one write, and so one TLS record or WebSocket frame, which the peer may be unable to read until
// all of it has arrived.
const maxWriteSize = 16 << 10

// outbox is a buffer that is written to a stream in the background, so that adding to it never blocks. Its
// users bound what they add.
type outbox struct {
	wake chan struct{}
	// failed is closed once a write has failed with err.
	failed chan struct{}
	err    error

	mutex  sync.Mutex
	buffer []byte
	corks  int
	sealed bool
}

func newOutbox() *outbox {
	return &outbox{wake: make(chan struct{}, 1), failed: make(chan struct{})}
}

// add lets encode append to the buffer, unless the outbox is sealed.
func (o *outbox) add(encode func(buffer []byte) []byte) {
	o.change(func() {
		if !o.sealed {
			o.buffer = encode(o.buffer)
		}
	})
}

// seal ends the outbox: later additions are ignored, and flush returns once it has written what is buffered.
func (o *outbox) seal() { o.change(func() { o.sealed = true }) }

func (o *outbox) change(apply func()) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	apply()
	if o.sealed || o.corks == 0 && len(o.buffer) > 0 {
		select {
		case o.wake <- struct{}{}:
		default:
		}
	}
}

func (o *outbox) flush(stream io.Writer) {
	var data []byte
	for sealed := false; !sealed; {
		<-o.wake
		o.mutex.Lock()
		data, o.buffer, sealed = o.buffer, data[:0], o.sealed
		o.mutex.Unlock()
		for piece := range slices.Chunk(data, maxWriteSize) {
			if _, err := stream.Write(piece); err != nil {
				o.change(func() { o.err, o.sealed, o.buffer = err, true, nil })
				close(o.failed)
				return
			}
		}
		// A drain fills the same buffers again and again. They are let go once there is little to write.
		if cap(data) > 16*max(len(data), maxWriteSize) {
			data = nil
		}
	}
}
