package room

import (
	"cmp"
	"slices"

	"layover/queue/internal/backlog"
	"layover/queue/internal/lanes"
	"layover/queue/internal/ledger"
	"layover/queue/internal/overlay"
)

// maxDropReads bounds the search for something to drop on behalf of one message.
const maxDropReads = 256

// makeRoom drops old messages for a new one, and reports whether that now fits. It frees what the message needs and a
// little more, even if the share has shrunk by more than that.
func (r *Room) makeRoom(s *share, into *lanes.Lane, priority int, needed int64) bool {
	dest := into.Dest
	before := dest.DiskUse()
	ceiling := max(s.MaxBytes, before-s.overdraft)
	target := ceiling - needed
	if ceiling == s.MaxBytes {
		target -= min(s.MaxBytes/256, 256<<10) // the little more spares the next messages this search
	}
	var candidates []*lanes.Lane
	reads := 0
	for ; reads < maxDropReads && dest.DiskUse() > target; reads++ {
		for len(candidates) > 0 && !droppable(candidates[0]) {
			candidates = candidates[1:]
		}
		if len(candidates) == 0 {
			candidates = s.dropOrder(dest)
		}
		// Only a tiny lane may push out messages of a higher priority.
		if len(candidates) == 0 || candidates[0].Record.Priority > priority && !s.tiny(into) {
			break
		}
		if err := dropOldest(candidates[0], target); err != nil {
			r.env.ReadFailed(err)
			break
		}
	}
	// A big message may need more small ones dropped than one turn should read. It is then admitted over the limit. The excess
	// is the overdraft, which the next messages make up by dropping more.
	after := dest.DiskUse() + needed
	overdrawn := reads == maxDropReads && dest.DiskUse() < before && before <= ceiling
	fits := after <= max(ceiling, before) || overdrawn
	if !fits {
		after = dest.DiskUse()
	}
	s.overdraft = max(0, after-ceiling)
	return fits
}

func droppable(l *lanes.Lane) bool { return l.Messages.HasUnsent() && !l.Overflow.Finished }

// tiny reports whether a lane is so small that, if all were like it, they would fit in a tenth of the share.
func (s *share) tiny(l *lanes.Lane) bool {
	return l.DiskUse() <= s.MaxBytes/10/int64(max(l.Dest.Book.Lanes(), 1))
}

// dropOrder returns the lanes to drop from, in order: the lowest priority, then the biggest, then the oldest, but tiny lanes
// last. A producer's short lanes are ranked by their combined size, so that it gains nothing by using a new topic for each
// message. If the lanes do not all fit in memory, only those with the oldest messages are considered.
func (s *share) dropOrder(dest *lanes.Destination) (order []*lanes.Lane) {
	dest.FillCache()
	byProducer := map[uint64]int64{}
	for l := range dest.InMemory() {
		if droppable(l) {
			order = append(order, l)
			if l.Short() && l.Record.Producer != 0 {
				byProducer[l.Record.Producer] += l.DiskUse()
			}
		}
	}
	weight := func(l *lanes.Lane) int64 {
		if l.Short() {
			return max(l.DiskUse(), byProducer[l.Record.Producer])
		}
		return l.DiskUse()
	}
	rank := func(l *lanes.Lane) int {
		if s.tiny(l) {
			return 1
		}
		return 0
	}
	slices.SortFunc(order, func(a, b *lanes.Lane) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Record.Priority, b.Record.Priority),
			cmp.Compare(weight(b), weight(a)), cmp.Compare(b.DiskUse(), a.DiskUse()), cmp.Compare(a.Record.ID, b.Record.ID))
	})
	return order
}

// dropOldest drops from a lane's oldest chunk while its upstream uses more than target. It spares the newest retained
// message of each topic.
func dropOldest(l *lanes.Lane, target int64) error {
	k, err := l.Messages.ChunkFrom(l.Overflow.From)
	if k == nil {
		l.Overflow = lanes.OverflowSearch{Finished: true}
		return err
	}
	l.Drop(k, ledger.DroppedOverflow, func(e *backlog.Entry) bool {
		if err != nil || l.Dest.DiskUse() <= target {
			return false
		}
		if !e.Retain {
			return true
		}
		var newest uint64
		newest, err = l.Dest.Newest.NewestSeq(&e.Entry)
		return newest > e.Seq
	})
	if l.Dest.DiskUse() > target {
		l.Overflow.From = k.Number() + 1
	}
	return err
}

// Trim drops a lane's oldest unsent messages, from one chunk, while the lane uses more than keep bytes. If more is
// true, call it again.
func (r *Room) Trim(dest *lanes.Destination, lane string, keep int64) (dropped uint64, more bool, err error) {
	l, err := dest.Lane(lane)
	if err != nil || l.DiskUse() <= keep {
		return 0, false, err
	}
	k, err := l.NextChunk()
	if k == nil || err != nil {
		l.Advance()
		return 0, false, err
	}
	before := l.Record.Count
	l.Drop(k, ledger.DroppedOverflow, func(*backlog.Entry) bool { return l.DiskUse() > keep })
	r.env.View.ReadCost += overlay.CostPerRead // a chunk that was in memory must count too, or a turn might never end
	return before - l.Record.Count, true, nil
}
