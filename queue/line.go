package queue

import (
	"container/heap"
	"slices"
)

// linePage is how many lanes one read of a ready or waiting index brings in.
const linePage = 64

// slot is a lane's place in a heap.
type slot struct {
	heap  *laneHeap
	index int
	order uint64
	lane  *lane
}

// laneHeap orders lanes in memory, the lowest order first.
type laneHeap []*slot

func (h laneHeap) Len() int           { return len(h) }
func (h laneHeap) Less(i, j int) bool { return h[i].order < h[j].order }

func (h laneHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *laneHeap) Push(item any) {
	s := item.(*slot)
	s.heap, s.index = h, len(*h)
	*h = append(*h, s)
}

func (h *laneHeap) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	s.heap = nil
	return s
}

func (h laneHeap) first() *lane {
	if len(h) == 0 {
		return nil
	}
	return h[0].lane
}

func (s *slot) enter(h *laneHeap, l *lane, order uint64) {
	if s.heap == h {
		if s.order != order {
			s.order = order
			heap.Fix(h, s.index)
		}
		return
	}
	s.leave()
	s.lane, s.order = l, order
	heap.Push(h, s)
}

func (s *slot) leave() {
	if s.heap != nil {
		heap.Remove(s.heap, s.index)
	}
}

// line is an ordered index of lanes on disk, with its front in memory. Lanes in memory stand in the heap,
// and the index only serves to find the others, so it does not matter that it lags behind them.
type line struct {
	dest   *destination
	prefix []byte
	heap   laneHeap
	// No lane that is only on disk stands before frontier; if allInMemory is set there is none at all.
	frontier    place
	allInMemory bool
}

// place is an entry of a line's index. The zero place is in none.
type place struct {
	line          *line
	order, laneID uint64
}

func (p place) key() []byte {
	return appendNumbers(slices.Clip(p.line.prefix), p.order, p.laneID)
}

func newLine(dest *destination, prefix []byte) *line {
	// A destination with no lanes has none to find on disk.
	n := &line{dest: dest, prefix: prefix, allInMemory: dest.ledger.Lanes == 0}
	n.frontier.line = n
	return n
}

func (n *line) leftOnDisk(at place) {
	if n.allInMemory || at.order < n.frontier.order || at.order == n.frontier.order && at.laneID < n.frontier.laneID {
		n.frontier, n.allInMemory = at, false
	}
}

// front returns the first lane in a line, or nil if there is none or this turn has read enough.
func (c *core) front(n *line) *lane {
	for !n.allInMemory && (len(n.heap) == 0 || n.heap[0].order >= n.frontier.order) {
		if c.tired() {
			return nil
		}
		if err := c.pageIn(n); err != nil {
			c.readFailed(err)
			break
		}
	}
	return n.heap.first()
}

func (c *core) pageIn(n *line) error {
	page, err := c.view.scan(n.frontier.key(), prefixEnd(n.prefix), linePage)
	if err != nil {
		return err
	}
	for _, record := range page.Records {
		at := place{line: n, order: trailingNumber(record.Key, 1), laneID: trailingNumber(record.Key, 0)}
		d := newDecoder(record.Value)
		l, err := c.lane(n.dest, d.string())
		if err != nil {
			return err
		}
		if l.storedAt != at {
			c.view.delete(record.Key) // it outlived its lane's record
		}
		n.frontier = place{line: n, order: at.order, laneID: at.laneID + 1}
	}
	n.allInMemory = !page.More
	return nil
}

// place is where the indexes should list the lane. Local lanes are found by name, and are in none.
func (l *lane) place() place {
	switch {
	case l.count == 0 || l.dest.local():
		return place{}
	case l.due != 0:
		return place{line: l.dest.waiting, order: l.due, laneID: l.id}
	}
	return place{line: l.level().ready, order: l.floor, laneID: l.id}
}

// file puts a lane where its state now says, in the cache and in the heaps. Every change ends with it.
func (c *core) file(l *lane) {
	c.cache.use(l)
	if cramped := l.link != nil && l.hasUnsent() && !l.sendable(); cramped != l.cramped {
		if l.cramped = cramped; cramped {
			c.crampedLanes++
		} else {
			c.crampedLanes--
		}
	}
	switch {
	case l.dest.local():
	case l.due != 0:
		l.inLine.enter(&l.dest.waiting.heap, l, l.due)
		l.inFast.leave()
	case !l.sendable():
		l.inLine.leave()
		l.inFast.leave()
	default:
		level, next := l.level(), l.nextSeq()
		l.inLine.enter(&level.ready.heap, l, next)
		switch {
		case !l.short():
			l.woken = false
			l.inFast.leave()
		case l.woken:
			l.inFast.enter(&level.woken, l, next)
		default:
			l.inFast.enter(&level.short, l, next)
		}
	}
}
