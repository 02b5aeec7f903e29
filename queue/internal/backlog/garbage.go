package backlog

import (
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
)

// garbageSegments is how much of an abandoned lane's index is read at once.
const garbageSegments = 32

// Abandon removes all of a list's messages at once, and returns their count and size. It leaves a garbage record, and
// CollectGarbage deletes the chunks later.
func (l *List) Abandon() (count, bytes uint64) {
	l.Rewind(0)
	// Unsaved chunks are written out first, so that CollectGarbage finds every chunk on disk and needs no second way to delete.
	store := l.group.store
	for number, k := range store.dirty {
		if k.list == l {
			for _, change := range store.indexExpiry([]kv.Change{k.snapshot(new(kv.Buffer))}, k) {
				l.view().Apply(change)
			}
			delete(store.dirty, number)
		}
	}
	l.tail = nil
	l.leaveGarbage()
	return l.WriteOffUnsent()
}

func (l *List) leaveGarbage() {
	l.index().Abandon(l.group.name)
	l.group.store.hasGarbage = true
}

// CollectGarbage deletes the chunks of abandoned lanes, as far as the read budget goes. It calls deleted for each of
// their messages.
func (s *Store) CollectGarbage(deleted func(destination string, e *format.Entry)) {
	for s.hasGarbage && !s.env.ReadBudgetSpent() {
		page, err := s.env.View.Scan(format.SpaceStart(format.SpaceGarbage), format.SpaceEnd(format.SpaceGarbage), 1)
		if err == nil && len(page.Records) == 0 {
			s.hasGarbage = false
			return
		}
		if err == nil {
			err = s.collectPage(page.Records[0], deleted)
		}
		if err != nil {
			s.env.ReadFailed(err)
			return
		}
	}
}

func (s *Store) collectPage(record kv.Record, deleted func(string, *format.Entry)) error {
	garbage, _ := format.DecodeGarbage(record.Value) // the key alone is enough to find the chunks
	view, lane := s.env.View, &format.Lane{ID: format.LastNumber(record.Key), Floor: garbage.Floor}
	l := &List{group: &Group{store: s}, record: lane}
	page, err := view.Scan(format.LaneIndexKey(lane.ID, garbage.HeadChunk), format.LaneIndexEnd(lane.ID), garbageSegments)
	if err != nil {
		return err
	}
	for _, segment := range page.Records {
		for _, ref := range format.DecodeSegment(segment.Key, segment.Value) {
			k := &Chunk{ref: ref, list: l}
			if err := k.load(); err != nil {
				return err
			}
			for _, e := range k.entries {
				deleted(garbage.Destination, &e.Entry)
			}
			k.free()
		}
		view.Delete(segment.Key)
		garbage.HeadChunk = format.LastNumber(segment.Key) + 1
		if s.env.ReadBudgetSpent() {
			page.More = true
			break
		}
	}
	if page.More {
		view.Put(record.Key, garbage.Encode())
	} else {
		view.Delete(record.Key)
	}
	return nil
}
