package queue

import (
	"fmt"
)

// target is one copy of a write, with all that had to be read for it.
type target struct {
	message   *Message
	lane      *lane
	ownID     []byte // its key in the index of callers' own ids, if it goes there
	duplicate bool
}

func (w *Write) size() int {
	size := Overhead
	for i := range w.Messages {
		size += w.Messages[i].Size() + Overhead
	}
	for _, record := range w.Records {
		size += len(record.Key) + len(record.Value)
	}
	return size
}

func (c *core) write(w *Write, done func(Receipt, error)) {
	receipt, err := c.accept(w)
	if err != nil && w.Gate != nil {
		w.Gate.refusal = err
	}
	if !receipt.Duplicate {
		c.changeRecords(w.Records)
	}
	if done != nil {
		c.callers = append(c.callers, caller{done: done, receipt: receipt, err: err})
	}
}

// accept queues a write's messages. It reads first and changes after, so a failed read changes nothing.
func (c *core) accept(w *Write) (Receipt, error) {
	if len(w.Messages) > 0 && w.Gate != nil && w.Gate.refusal != nil {
		return Receipt{}, c.refuse(w, w.Gate.refusal)
	}
	if len(w.Messages) > 0 && c.saveError != nil && c.view.unsavedBytes+c.unsavedIntake > c.options.Limits.UnsavedBytes {
		return Receipt{}, c.refuse(w, c.saveError)
	}
	targets, duplicate, err := c.resolve(w)
	if err != nil {
		c.readFailed(err)
		return Receipt{}, c.refuse(w, fmt.Errorf("%w: %w", ErrNotConfirmed, err))
	}
	defer clear(targets)

	receipt := Receipt{ID: w.ID, Duplicate: duplicate}
	seq := c.meta.nextSeq
	var ownIDs [][]byte
	for _, t := range targets {
		dest := t.lane.dest
		dest.dirty = true
		switch {
		case duplicate || t.duplicate:
			dest.ledger.Duplicates++
		case !dest.hasRoom(t.lane, t.message.Size()):
			dest.ledger.Refused++
			dest.full, err = true, ErrFull
		default:
			c.meta.nextSeq = seq + 1
			dest.ledger.Accepted++
			e := &entry{Message: *t.message, seq: seq, received: c.time.arrival(c.nonce), fixedID: w.ID, indexed: t.ownID != nil}
			c.enqueue(t.lane, e)
			if e.indexed {
				ownIDs = append(ownIDs, t.ownID)
			}
		}
	}
	if receipt.ID == "" && c.meta.nextSeq > seq {
		receipt.ID = formatID(c.nonce, seq)
	}
	c.indexOwnIDs(ownIDs)
	if w.Once != nil && err == nil {
		c.view.put(opaqueKey(w.Once), nil)
	}
	return receipt, err
}

func (c *core) refuse(w *Write, err error) error {
	for i := range w.Messages {
		dest := c.destination(w.Messages[i].Upstream)
		dest.ledger.Refused++
		dest.dirty = true
	}
	return err
}

// resolve finds a write's lanes, and whether all of it has been accepted before.
func (c *core) resolve(w *Write) (targets []target, duplicate bool, err error) {
	if w.Once != nil {
		if _, duplicate, err = c.view.get(opaqueKey(w.Once)); err != nil {
			return nil, false, err
		}
	}
	targets = c.resolved[:0]
	indexed, repeated := 0, 0
	for i := range w.Messages {
		t := target{message: &w.Messages[i]}
		if t.lane, err = c.lane(c.destination(t.message.Upstream), t.message.Lane); err != nil {
			return nil, false, err
		}
		if w.ID != "" && !t.lane.dest.local() {
			t.ownID = ownIDKey(t.lane.dest, w.ID, t.message)
			if _, t.duplicate, err = c.view.get(t.ownID); err != nil {
				return nil, false, err
			}
			indexed++
			if t.duplicate {
				repeated++
			}
		}
		targets = append(targets, t)
	}
	c.resolved = targets
	return targets, duplicate || indexed > 0 && repeated == indexed, nil
}

// enqueue puts a message at a lane's tail. The caller counts where it came from.
func (c *core) enqueue(l *lane, e *entry) {
	dest, size := l.dest, e.Size()
	if l.count == 0 {
		l.id, l.floor, l.headChunk = c.meta.nextChunk, e.seq, c.meta.nextChunk
		l.complete, l.readFrom, l.woken = true, l.id, dest.links > 0
		dest.ledger.Lanes++
	}
	k := c.openChunk(l, e.seq, size)
	e.chunk, k.entries, k.last = k, append(k.entries, e), e.seq
	k.size += size + Overhead
	if k.memory > 0 {
		c.hold(k)
	}
	k.expiryDue = soonest(k.expiryDue, c.expiryDue(e.TTL, e.Expiry, Age{}))
	c.unsavedIntake += size + Overhead

	l.priority = clampPriority(e.Priority)
	l.count, l.bytes = l.count+1, l.bytes+uint64(size)
	dest.ledger.Pending++
	dest.ledger.PendingBytes += uint64(size)
	c.touch(l)
	c.file(l)

	if dest.local() {
		c.enforceLocalBound(l)
	} else if e.Retain || e.LatestOnly {
		c.markNewest(l, e)
	}
}

// openChunk returns the lane's chunk for this save, or a new one if that has no room.
func (c *core) openChunk(l *lane, seq uint64, size int) *chunk {
	if len(l.fresh) > 0 {
		// Counting entries by their Overhead also bounds what a chunk of tiny messages takes in memory.
		if k := l.fresh[len(l.fresh)-1]; k.size+size <= maxChunkBytes && k.sent == 0 {
			return k
		}
	}
	k := &chunk{number: c.meta.nextChunk, first: seq, lane: l, loaded: true, fresh: true, size: Overhead}
	c.meta.nextChunk++
	c.dirtyChunks[k.number] = k
	l.fresh = append(l.fresh, k)
	// A lane that is keeping up goes out from memory, without being read back.
	if l.complete = l.complete && len(l.ahead) < 2*readAhead; l.complete {
		c.extendAhead(l, k)
	}
	return k
}

// enforceLocalBound drops a Local lane's oldest messages while it holds more than its bound, or, when all
// such lanes together are over their share, more than its fair part. The newest message always stays.
func (c *core) enforceLocalBound(l *lane) {
	dest := l.dest
	over := func() bool {
		bound := c.options.Limits.LocalLane
		if share := dest.policy.MaxBytes; share > 0 && dest.diskUse() > share {
			bound = min(bound, share/int64(dest.ledger.Lanes))
		}
		return l.diskUse() > bound && l.count > uint64(len(l.window))+1
	}
	// A bound that has just shrunk is reached over several writes, so that none of them is slow.
	const chunksAtOnce = 16
	for range chunksAtOnce {
		if !over() {
			return
		}
		k, err := c.nextChunk(l)
		if k == nil {
			if err != nil {
				c.readFailed(err)
			}
			c.advance(l)
			return
		}
		c.dropFrom(k, DroppedOverflow, func(*entry) bool { return over() })
	}
}

// soonest is the earlier of two running times, for which zero means never.
func soonest(a, b uint64) uint64 {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}
