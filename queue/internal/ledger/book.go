package ledger

// Book keeps one Ledger, and is the only thing that changes it. Sizes are those of messages, in bytes.
type Book struct {
	totals  Ledger
	changed bool
}

// Open continues from a stored ledger.
func Open(stored Ledger) Book { return Book{totals: stored} }

// Totals returns a copy of the counters.
func (b *Book) Totals() Ledger { return b.totals }

// InLanes is Totals().InLanes(), without the copy.
func (b *Book) InLanes() uint64 { return b.totals.Pending - b.totals.HeldBack }

// HeldBack is Totals().HeldBack, without the copy.
func (b *Book) HeldBack() uint64 { return b.totals.HeldBack }

// Lanes is Totals().Lanes, without the copy.
func (b *Book) Lanes() uint64 { return b.totals.Lanes }

// WaitingLanes is Totals().WaitingLanes, without the copy.
func (b *Book) WaitingLanes() uint64 { return b.totals.WaitingLanes }

// Held is what the pending and parked messages come to.
func (b *Book) Held() (count, bytes uint64) {
	return b.totals.Pending + b.totals.Parked, b.totals.PendingBytes + b.totals.ParkedBytes
}

// TakeChanged reports whether there has been a transition since the last call.
func (b *Book) TakeChanged() bool {
	changed := b.changed
	b.changed = false
	return changed
}

func (b *Book) edit() *Ledger {
	b.changed = true
	return &b.totals
}

// Refuse counts a message that was not accepted.
func (b *Book) Refuse() { b.edit().Refused++ }

// Duplicate counts a message that had been accepted before.
func (b *Book) Duplicate() { b.edit().Duplicates++ }

// Accept makes a new message pending.
func (b *Book) Accept(size int) {
	l := b.edit()
	l.Accepted++
	l.addPending(size)
}

// AcceptAndDrop counts a message that was acknowledged to its producer, but never queued.
func (b *Book) AcceptAndDrop(reason DropReason) {
	l := b.edit()
	l.Accepted++
	l.Dropped[reason]++
}

// HoldBack makes a new message pending, outside any lane.
func (b *Book) HoldBack(size int) {
	b.Accept(size)
	b.totals.HeldBack++
}

// Release counts a message that was held back as being in a lane.
func (b *Book) Release() { b.edit().HeldBack-- }

// DropHeldBack moves a message that is held back from pending to dropped.
func (b *Book) DropHeldBack(reason DropReason, size int) {
	b.Release()
	b.Drop(reason, 1, uint64(size))
}

// Deliver moves a message from pending to delivered. unheard says that it had no subscriber.
func (b *Book) Deliver(size int, unheard bool) {
	l := b.edit()
	l.removePending(1, uint64(size))
	l.Delivered++
	if unheard {
		l.Unheard++
	}
}

// Drop moves messages from pending to dropped.
func (b *Book) Drop(reason DropReason, count, bytes uint64) {
	l := b.edit()
	l.removePending(count, bytes)
	l.Dropped[reason] += count
}

// Park moves a message from pending to parked.
func (b *Book) Park(size int) {
	l := b.edit()
	l.removePending(1, uint64(size))
	l.Parked++
	l.ParkedBytes += uint64(size)
}

// Requeue moves a message from parked to pending.
func (b *Book) Requeue(size int) {
	l := b.edit()
	l.removeParked(size)
	l.addPending(size)
}

// DropParked moves a message from parked to dropped.
func (b *Book) DropParked(reason DropReason, size int) {
	l := b.edit()
	l.removeParked(size)
	l.Dropped[reason]++
}

// StartLane counts a lane that was empty and now holds a message.
func (b *Book) StartLane() { b.edit().Lanes++ }

// EndLane counts a lane that has become empty.
func (b *Book) EndLane() { b.edit().Lanes-- }

// StartBackoff counts a lane that has begun to wait for its next retry.
func (b *Book) StartBackoff() { b.edit().WaitingLanes++ }

// EndBackoff counts a lane that waits no longer.
func (b *Book) EndBackoff() { b.edit().WaitingLanes-- }

// Found is what a rebuild found in the store.
type Found struct {
	Lanes, Pending, PendingBytes, HeldBack, Parked, ParkedBytes uint64
}

// Reconcile makes the ledger agree with what a rebuild found. Messages that are missing count as DroppedDamaged.
func (b *Book) Reconcile(found Found) {
	l := b.edit()
	expected, present := l.Pending+l.Parked, found.Pending+found.Parked
	if present <= expected {
		l.Dropped[DroppedDamaged] += expected - present
	} else {
		// Messages that had left are back, and will be counted as delivered again.
		repeats := min(present-expected, l.Delivered)
		l.Delivered -= repeats
		l.Unheard = min(l.Unheard, l.Delivered)
		l.Accepted += present - expected - repeats
	}
	l.Pending, l.PendingBytes, l.HeldBack = found.Pending, found.PendingBytes, found.HeldBack
	l.Parked, l.ParkedBytes = found.Parked, found.ParkedBytes
	l.Lanes, l.WaitingLanes = found.Lanes, 0
}

func (l *Ledger) addPending(size int) {
	l.Pending++
	l.PendingBytes += uint64(size)
}

func (l *Ledger) removePending(count, bytes uint64) {
	l.Pending -= count
	l.PendingBytes -= bytes
}

func (l *Ledger) removeParked(size int) {
	l.Parked--
	l.ParkedBytes -= uint64(size)
}
