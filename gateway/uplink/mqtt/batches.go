package mqtt

import "layover/queue"

// batch is what one Take gave, with the flights that were made of it.
type batch struct {
	deliveries []queue.Delivery
	flights    []flight
	// end is the offset in the connection's stream at which all of it had been sent.
	end int64
}

// batches lets a connection use the memory of finished batches again. Deliveries are large, and a drain that left them
// to the garbage collector would spend much of its time there.
type batches struct {
	sending batch   // the batch whose unsent messages are in Link.Waiting
	sent    []batch // those that flights may still point into, oldest first
	spare   []batch
}

// reuse returns an empty batch.
func (b *batches) reuse() (empty batch) {
	if last := len(b.spare) - 1; last >= 0 {
		empty, b.spare[last], b.spare = b.spare[last], batch{}, b.spare[:last]
	}
	return empty
}

// begin notes that a batch is about to be sent.
func (b *batches) begin(taken batch) {
	if cap(taken.flights) < len(taken.deliveries) {
		taken.flights = make([]flight, 0, cap(taken.deliveries))
	}
	b.sending = taken
}

func (b *batches) newFlight() *flight {
	flights := b.sending.flights
	if len(flights) == cap(flights) { // the batch has no room for the flight of a heartbeat or a suspect
		return new(flight)
	}
	b.sending.flights = flights[:len(flights)+1]
	return &b.sending.flights[len(flights)]
}

// recycleBatches makes spares of the batches that nothing points into any more.
func (c *connection) recycleBatches() {
	b := &c.batches
	if b.sending.deliveries != nil && len(c.link.Waiting) == 0 {
		b.sending.end = c.sent
		b.sending, b.sent = batch{}, append(b.sent, b.sending)
	}
	for len(b.sent) > 0 && (len(c.flights) == 0 || c.flights[0].end > b.sent[0].end) {
		done := b.sent[0]
		b.sent[0], b.sent = batch{}, b.sent[1:]
		if 4*len(done.deliveries) < cap(done.deliveries) { // the drain that needed this much is over
			b.spare = nil
			continue
		}
		clear(done.deliveries)
		clear(done.flights)
		b.spare = append(b.spare, batch{deliveries: done.deliveries[:0], flights: done.flights[:0]})
	}
}
