package mqtt

import (
	"sync"

	"layover/queue"
)

// spareBatches holds the memory of finished batches for later ones. Deliveries are large, and a drain that left them
// all to the garbage collector would spend much of its time there.
var spareBatches = sync.Pool{New: func() any { return new([]queue.Delivery) }}

// batches are those of a connection that are still in use. Its flights point into them.
type batches struct {
	sending []queue.Delivery // the one that Link.Waiting is the rest of
	sent    []sentBatch
}

// sentBatch is in use until the flights up to an offset in the connection's stream have ended.
type sentBatch struct {
	deliveries []queue.Delivery
	end        int64
}

func spareBatch() []queue.Delivery { return *spareBatches.Get().(*[]queue.Delivery) }

// recycleBatches gives up the batches that nothing points into any more.
func (c *connection) recycleBatches() {
	b := &c.batches
	if b.sending != nil && len(c.link.Waiting) == 0 {
		b.sending, b.sent = nil, append(b.sent, sentBatch{b.sending, c.sent})
	}
	for len(b.sent) > 0 && (len(c.flights) == 0 || c.flights[0].end > b.sent[0].end) {
		done := b.sent[0].deliveries
		b.sent[0], b.sent = sentBatch{}, b.sent[1:]
		if 4*len(done) >= cap(done) { // so that what a drain needed is let go after it
			clear(done)
			spareBatches.Put(&done)
		}
	}
}
