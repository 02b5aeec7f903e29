package queue

// Batch is several writes that land in one save, with records that say how many of them were accepted. It is for a
// caller that must take each message exactly once, and so keeps its own receipt.
type Batch struct {
	// Writes are accepted in order, up to the first that is refused. Their Gate, PassGate and Patient are ignored.
	Writes []Write
	// Records, if set, is called on the writer's goroutine, and must not block or wait for the queue. Its changes go
	// in the same save as the accepted writes. It is not called if Gate was already shut.
	Records func(accepted int) []Change
	// Gate, if set, shuts when a write is refused. Every later batch that has the same Gate is then refused whole.
	Gate *Gate
}

// SubmitBatch is Submit for a Batch, which is never split over several saves, so the caller must bound its size.
// done gets the error of the write that was refused, or else that of the save.
func (q *Queue) SubmitBatch(batch Batch, done func(error)) {
	var size, local int
	for i := range batch.Writes {
		writeSize, writeLocal := batch.Writes[i].size()
		size, local = size+writeSize, local+writeLocal
	}
	action := func(c *core) {
		err := c.writeBatch(&batch)
		c.callers = append(c.callers, caller{err: err, done: func(_ Receipt, err error) { done(err) }})
	}
	if !q.push(command{action: action, localBytes: local}, size, false) {
		done(ErrClosed)
	}
}

func (c *core) writeBatch(batch *Batch) (err error) {
	if batch.Gate != nil {
		err = batch.Gate.failure
	}
	shut, accepted := err != nil, 0
	for i := range batch.Writes {
		w := &batch.Writes[i]
		if err == nil {
			w.Gate, w.unsplit = nil, true
			_, err = c.accept(w, c.arrival(w, 0))
		}
		if err == nil {
			accepted++
		}
		// As with Submit, a refused write keeps its records, which mirror what its caller holds in memory.
		changeRecords(c.env.View, w.Records)
	}
	if batch.Records != nil && !shut {
		changeRecords(c.env.View, batch.Records(accepted))
	}
	if batch.Gate != nil {
		batch.Gate.failure = err
	}
	return err
}
