package lanes

import (
	"slices"

	"layover/queue/internal/attempt"
	"layover/queue/internal/backlog"
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/ledger"
	"layover/queue/internal/newest"
	"layover/queue/internal/schedule"
)

// shortLaneBytes is the most that a lane may hold and still go ahead of a backlog.
const shortLaneBytes = 32 << 10

// Lane is a lane in memory. A pointer to one is good until the next TrimMemory, and for as long as the lane has a
// window or a consumer.
type Lane struct {
	Dest *Destination
	Name string

	Record   format.Lane
	Messages backlog.List
	Attempt  attempt.Attempt
	Overflow OverflowSearch

	lease  lease
	place  schedule.Place[Lane]
	cached cacheState
}

// OverflowSearch is how far the search for messages to drop for room has come in a lane.
type OverflowSearch struct {
	// No chunk below From has anything that may be dropped.
	From uint64
	// Finished says that the lane has nothing left that may be dropped. Queueing a message in the lane clears it.
	Finished bool
}

// Short reports whether the lane holds so little that it may go ahead of a backlog.
func (l *Lane) Short() bool { return l.Record.Bytes <= shortLaneBytes }

// DiskUse is what the lane's messages count for against a limit on disk space.
func (l *Lane) DiskUse() int64 { return int64(l.Record.Bytes + format.Overhead*l.Record.Count) }

// MayHold reports whether a message that joined the lane may still be in it, because the lane's head has not passed seq. The
// message may have been dropped from the middle all the same.
func (l *Lane) MayHold(seq uint64) bool { return l.Record.Count > 0 && l.Record.Floor <= seq }

// SetProducer stores a hash of who last wrote to the lane. It is saved with the lane's next change.
func (l *Lane) SetProducer(hash uint64) { l.Record.Producer = hash }

// Placing is what a lane needs to know of a new message, besides what is stored of it.
type Placing struct {
	// Priority becomes the priority of the whole lane.
	Priority int
	// ExpiryDue is when the expiry sweep should first look at the message, or zero for never.
	ExpiryDue uint64
	Origin    newest.Origin
}

// Accept puts a new message at the lane's tail.
func (l *Lane) Accept(e *backlog.Entry, placing Placing) {
	l.Dest.Book.Accept(e.Size())
	l.enqueue(e, placing)
}

// Release puts a message that thinning has held back at the lane's tail.
func (l *Lane) Release(e *backlog.Entry, placing Placing) {
	l.Dest.Book.Release()
	l.enqueue(e, placing)
}

// enqueue is for a message that the ledger already counts as pending.
func (l *Lane) enqueue(e *backlog.Entry, placing Placing) {
	dest := l.Dest
	if l.Record.Count == 0 {
		dest.Book.StartLane()
		l.place.Woken = dest.links.attached > 0
	}
	l.Messages.Append(e, placing.ExpiryDue)
	l.noteCopy(e)
	l.Record.Priority, l.Overflow.Finished = format.ClampPriority(placing.Priority), false
	dest.activity.Intake += int64(e.Size() + format.Overhead)
	l.Touch()
	l.reschedule()

	if dest.Local || !e.Retain && !e.LatestOnly {
		return
	}
	if e.LatestOnly {
		if err := dest.dropPrevious(&e.Entry); err != nil {
			dest.table.env.ReadFailed(err)
		}
	}
	dest.Newest.Mark(&e.Entry, l.Name, e.ChunkNumber(), placing.Origin)
}

// dropPrevious drops the message that a new one replaces, unless that has left or is in flight.
func (d *Destination) dropPrevious(e *format.Entry) error {
	previous, found, err := d.Newest.Find(e)
	if !found {
		return err
	}
	l, err := d.Lane(previous.Lane)
	if err != nil || !l.MayHold(previous.Seq) {
		return err
	}
	k, err := l.Messages.Chunk(previous.Chunk)
	if err == nil {
		l.Drop(k, ledger.DroppedSuperseded, func(e *backlog.Entry) bool { return e.Seq == previous.Seq })
	}
	return err
}

// NextChunk returns the chunk that has the first unsent message, or nil if there is none. Messages that the record
// counts and the store lacks are dropped as damaged. Call Advance when done with the lane.
func (l *Lane) NextChunk() (*backlog.Chunk, error) {
	k, err := l.Messages.NextChunk()
	if k == nil && err == nil && l.Messages.HasUnsent() {
		count, bytes := l.Messages.WriteOffUnsent()
		l.Dest.Book.Drop(ledger.DroppedDamaged, count, bytes)
		l.Touch()
	}
	return k, err
}

// Drop calls pick once for each unsent message in one of the lane's chunks, and drops those for which it returns true.
// The DiskUse of the lane and of its destination falls as it goes.
func (l *Lane) Drop(k *backlog.Chunk, reason ledger.DropReason, pick func(*backlog.Entry) bool) {
	dropped := l.Messages.Drop(k, func(e *backlog.Entry) bool {
		if !pick(e) {
			return false
		}
		l.countDrop(e, reason)
		l.Dest.forget(&e.Entry)
		return true
	})
	if dropped {
		l.Touch()
		l.Advance()
	}
}

// dropAll drops every message, including those in flight.
func (l *Lane) dropAll(reason ledger.DropReason) {
	if l.Record.Count == 0 {
		return
	}
	l.Dest.activity.InFlight -= l.Attempt.InFlight
	l.Attempt.InFlight = 0
	l.endLease()
	count, bytes := l.Messages.Abandon()
	l.Dest.Book.Drop(reason, count, bytes)
	if tell := l.Dest.table.options.OnLocalDrop; tell != nil && l.Dest.Local {
		tell(LocalDrop{Lane: l.Name, Reason: reason})
	}
	l.Touch()
	l.Advance()
}

// reset clears a lane that has become empty. It stays cached, which spares its next message a read.
func (l *Lane) reset() {
	l.Messages.Reset()
	l.setDue(0)
	l.Dest.Book.EndLane()
	l.Record = format.Lane{}
	l.Attempt.Halted, l.Attempt.Width = false, 0
	l.Touch()
}

// Touch makes the lane's record go with the next save.
func (l *Lane) Touch() {
	l.Dest.Touch()
	if !l.cached.dirty {
		l.cached.dirty = true
		l.Dest.table.dirty = append(l.Dest.table.dirty, l)
	}
}

// reschedule puts the lane where its state now says, in the cache and in the schedule. Every change ends with it.
func (l *Lane) reschedule() {
	dest, sendable := l.Dest, l.Sendable()
	dest.table.cache.use(l)
	blocked := l.lease.holder != nil && l.Messages.HasUnsent() && !sendable
	if blocked && !l.lease.blocked {
		dest.table.blocked++
	} else if !blocked && l.lease.blocked {
		dest.table.blocked--
	}
	l.lease.blocked = blocked
	switch {
	case dest.Local: // its consumers ask for their lanes by name
	case l.Record.Due != 0:
		dest.schedule.SetWaiting(&l.place, l.Record.Due)
	case sendable:
		dest.schedule.SetReady(&l.place, l.Record.Priority, l.Messages.NextSeq(), l.Short())
	default:
		l.place.Leave()
	}
}

func (l *Lane) position() format.Position {
	if l.Dest.Local {
		return format.Position{}
	}
	return l.Record.Position()
}

func (l *Lane) snapshot(changes []kv.Change) []kv.Change {
	r, buffer := &l.Record, &l.Dest.table.env.SaveBuffer
	key := buffer.Keep(l.Dest.ID.AppendLaneKey(buffer.Reserve(len(l.Name)), l.Name))
	changes = l.Messages.Snapshot(changes)
	if r.Count > 0 {
		r.SentGuesses = slices.DeleteFunc(r.SentGuesses, func(guess format.SentGuess) bool { return guess.Through < r.Floor })
		changes = append(changes, kv.Change{Key: key, Value: buffer.Keep(r.Append(buffer.Reserve(r.EncodedSize())))})
	} else if l.cached.stored {
		changes = append(changes, kv.Change{Key: key, Delete: true})
	}
	l.cached.dirty, l.cached.stored = false, r.Count > 0
	if !l.hasConsumer() || r.Due != 0 {
		l.Messages.Unload()
	}
	return l.Dest.schedule.Snapshot(changes, &l.place, l.Name, l.position())
}
