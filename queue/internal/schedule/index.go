package schedule

import (
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
)

// PageLanes is how many lanes one read of an index brings into memory.
const PageLanes = 64

// index is an order of lanes on disk, with its front in memory. Lanes in memory are in the heap. The records on disk
// serve only to find the other lanes, so it does not matter that they lag behind the heap.
type index[L any] struct {
	heap laneHeap[L]
	// No lane that is only on disk comes before frontier. If allInMemory is set, there is no such lane at all.
	frontier    format.Position
	allInMemory bool
}

// front returns the first lane of an index, or nil if there is none or the read budget is spent. It reports a failed
// read to the Env as well, and then returns the first lane in memory.
func (s *Schedule[L]) front(x *index[L]) (*Place[L], error) {
	for !x.allInMemory && (len(x.heap) == 0 || x.heap[0].order >= x.frontier.Order) {
		if s.env.ReadBudgetSpent() {
			return nil, nil
		}
		if err := s.readPage(x); err != nil {
			s.env.ReadFailed(err)
			return x.heap.first(), err
		}
	}
	return x.heap.first(), nil
}

func (s *Schedule[L]) readPage(x *index[L]) error {
	page, err := s.env.View.Scan(x.frontier.Key(s.dest), kv.PrefixEnd(x.frontier.Prefix(s.dest)), PageLanes)
	if err != nil {
		return err
	}
	for _, record := range page.Records {
		at := x.frontier
		at.Order, at.LaneID = format.LastTwoNumbers(record.Key)
		p, err := s.load(format.DecodeLaneName(record.Value))
		if err != nil {
			return err
		}
		if p.stored != at {
			s.env.View.Delete(record.Key) // a stale entry: the lane's record puts it elsewhere, or is gone
		}
		x.frontier.Order, x.frontier.LaneID = at.Order, at.LaneID+1
	}
	x.allInMemory = !page.More
	return nil
}

// LoadFronts brings the first lanes of every index into memory, as far as the read budget goes.
func (s *Schedule[L]) LoadFronts() error {
	_, err := s.front(&s.waiting)
	for i := 0; i < len(s.levels) && err == nil; i++ {
		_, err = s.front(&s.levels[i].ready)
	}
	return err
}

// LoadWhile brings the first lanes of every index into memory, the lowest priority first, and further pages for as long
// as more returns true. It ignores the read budget.
func (s *Schedule[L]) LoadWhile(more func() bool) {
	for i := range s.levels {
		s.loadWhile(&s.levels[i].ready, more)
	}
	s.loadWhile(&s.waiting, more)
}

func (s *Schedule[L]) loadWhile(x *index[L], more func() bool) {
	s.env.ResetReadBudget()
	_, _ = s.front(x) // it reports its own failure
	for !x.allInMemory && more() {
		if err := s.readPage(x); err != nil {
			s.env.ReadFailed(err)
			return
		}
	}
}

// Loaded notes where the disk lists a lane that has just been read.
func (p *Place[L]) Loaded(at format.Position) { p.stored = at }

// Snapshot appends the changes that move a lane's entry on disk to a position.
func (s *Schedule[L]) Snapshot(changes []kv.Change, p *Place[L], name string, at format.Position) []kv.Change {
	if at == p.stored {
		return changes
	}
	if p.stored.Space != 0 {
		changes = append(changes, kv.Change{Key: p.stored.Key(s.dest), Delete: true})
	}
	if at.Space != 0 {
		changes = append(changes, kv.Change{Key: at.Key(s.dest), Value: format.EncodeLaneName(name)})
	}
	p.stored = at
	return changes
}

// Evict notes that a lane leaves memory. It must not have changed since its last Snapshot.
func (s *Schedule[L]) Evict(p *Place[L]) {
	p.Leave()
	at, x := p.stored, &s.waiting
	switch at.Space {
	case 0:
		return
	case format.SpaceReady:
		x = &s.level(int(at.Priority)).ready
	}
	if x.allInMemory || at.Order < x.frontier.Order || at.Order == x.frontier.Order && at.LaneID < x.frontier.LaneID {
		x.frontier, x.allInMemory = at, false
	}
}
