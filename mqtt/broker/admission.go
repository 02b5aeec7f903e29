package broker

import (
	"errors"
	"sync"
	"sync/atomic"

	"layover/queue"
)

// Most publishes are accepted as they are read. A publish that must wait for room, or for the queue to say whether it is a
// repeat, goes into its sender's admission queue, and so do that sender's later publishes. The reader keeps reading
// meanwhile, as far as memory allows, because the client may also be a subscriber whose acknowledgements are what frees the
// room.

const (
	// A sender may always have minAdmission bytes in its admission queue. Anything more comes out of memory that all senders
	// share.
	minAdmission = 2 << 10
	// publisherAdmission bounds the admission queue of a sender that has no subscriptions. Such a sender acknowledges
	// nothing, so there is little to gain from reading further ahead.
	publisherAdmission = 256 << 10
)

// step is a publish, or another packet that must keep its place among them.
type step struct {
	// p is nil if the step is not a publish.
	p *publication
	// size is the memory that the packet takes, if it is not a publish.
	size int
	// run is called again later if it returns an error for which waitsForRoom is true. Any other error ends the sender's
	// connection.
	run func() error
}

func (s step) cost() int {
	if s.p == nil {
		return messageOverhead + s.size
	}
	return messageOverhead + s.p.cost()
}

// admission runs one sender's steps in order, on a goroutine that exists while there are any.
type admission struct {
	broker *Broker
	// closing reports whether the sender's connection is ending, and fail ends it. Both are nil for an upstream.
	closing func() bool
	fail    func(error)

	busy atomic.Bool
	// holdsSender is set while the sender waits for memory.
	holdsSender atomic.Bool

	mu      sync.Mutex
	steps   []step
	bytes   int
	changed chan struct{} // closed when bytes falls; nil while nobody waits
	err     error
}

// add queues a step, and does not wait.
func (a *admission) add(next step) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.steps = append(a.steps, next)
	a.bytes += next.cost()
	a.broker.admitting.Add(int64(next.cost()))
	if !a.busy.Swap(true) {
		go a.work()
	}
}

// inTurn runs an action after the steps that are waiting: at once, if there are none.
func (a *admission) inTurn(action func()) {
	if !a.busy.Load() {
		action()
		return
	}
	a.add(step{run: func() error { action(); return nil }})
}

// await blocks until enough returns true for the number of bytes queued, the queue is empty, or cancel is closed.
func (a *admission) await(cancel <-chan struct{}, enough func(bytes int) bool) {
	for a.busy.Load() {
		a.mu.Lock()
		if a.changed == nil {
			a.changed = make(chan struct{})
		}
		changed, done := a.changed, !a.busy.Load() || enough(a.bytes)
		a.mu.Unlock()
		if done {
			return
		}
		select {
		case <-changed:
		case <-cancel:
			return
		}
	}
}

// awaitMemory holds back a sender whose steps take too much memory.
func (a *admission) awaitMemory(cancel <-chan struct{}, subscriber bool) {
	shared := a.broker.limits().inboundMemory() / 2
	own := shared
	if !subscriber {
		own, shared = publisherAdmission, shared/2
	}
	defer a.holdsSender.Store(false)
	a.await(cancel, func(bytes int) bool {
		enough := bytes <= minAdmission || bytes <= own && a.broker.admitting.Load() <= int64(shared)
		a.holdsSender.Store(!enough)
		return enough
	})
}

// drain waits until every step has run, and returns the error of the one that failed.
func (a *admission) drain() error {
	a.await(nil, func(int) bool { return false })
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.err
}

func (a *admission) work() {
	for {
		a.mu.Lock()
		batch, err := a.steps, a.err
		a.steps = nil
		if len(batch) == 0 {
			a.busy.Store(false)
			a.notify()
			a.mu.Unlock()
			return
		}
		a.mu.Unlock()

		forget := a.broker.findRepeats(batch)
		for i, next := range batch {
			if err == nil {
				err = a.run(next)
			}
			batch[i] = step{}
			a.broker.admitting.Add(-int64(next.cost()))
			a.mu.Lock()
			a.bytes, a.err = a.bytes-next.cost(), err
			a.notify()
			a.mu.Unlock()
		}
		forget()
	}
}

func (a *admission) notify() {
	if a.changed != nil {
		close(a.changed)
		a.changed = nil
	}
}

func (a *admission) run(next step) error {
	b := a.broker
	for {
		closing := b.running.Err() != nil || a.closing != nil && a.closing()
		if next.p != nil {
			next.p.closing = closing
		}
		err := next.run()
		switch {
		case errors.Is(err, errNoRoom) && !closing:
			b.awaitRoom()
			continue
		case errors.Is(err, errSiteMustWait) && !closing:
			b.awaitSiteRoom(next.p, err)
			continue
		case err != nil:
			a.fail(err)
		}
		return err
	}
}

// ownID tracks one fingerprint of a publisher-supplied message id, while publications with it are being admitted. holders
// counts those publications, and accepted says that one of them has been accepted.
type ownID struct {
	holders  int
	accepted bool
}

// findRepeats asks the queue which publications in a batch it has had before, and marks them as repeats. That answer cannot
// cover publications that are accepted after the question, so the broker tracks those in ownIDs until forget is called.
func (b *Broker) findRepeats(batch []step) (forget func()) {
	var named []*publication
	var writes []*queue.Write
	var fingerprints []queue.Fingerprint
	for _, next := range batch {
		if p := next.p; p != nil && p.id != "" {
			p.fingerprint = new(queue.FingerprintOf(p.id, p.topic, p.payload))
			p.route(b.policy.Load())
			named, writes, fingerprints = append(named, p), append(writes, new(p.write)), append(fingerprints, *p.fingerprint)
		}
	}
	if len(named) == 0 {
		return func() {}
	}
	b.countOwnIDs(fingerprints, 1)
	// If the queue cannot say, they are taken for new: a repeat does less harm than a loss.
	repeats, _ := b.queue.FindRepeats(b.closeDeadline, writes)
	for i, repeat := range repeats {
		named[i].repeat = repeat
	}
	return func() { b.countOwnIDs(fingerprints, -1) }
}

func (b *Broker) countOwnIDs(fingerprints []queue.Fingerprint, change int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, fingerprint := range fingerprints {
		id := b.ownIDs[fingerprint]
		id.holders += change
		b.ownIDs[fingerprint] = id
		if id.holders == 0 {
			delete(b.ownIDs, fingerprint)
		}
	}
}

// noteOwnID records that a publication is being accepted. If another with the same fingerprint has been accepted since
// findRepeats, this one is marked as a repeat.
func (b *Broker) noteOwnID(p *publication) {
	if p.fingerprint == nil {
		return
	}
	id := b.ownIDs[*p.fingerprint]
	p.repeat, id.accepted = p.repeat || id.accepted, true
	b.ownIDs[*p.fingerprint] = id
	if p.repeat {
		p.write.Fingerprint = nil
	}
}
