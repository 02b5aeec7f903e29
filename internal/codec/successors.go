package codec

import (
	"math/bits"
	"slices"
)

const maxSuccessors = 4

// successors lists the slots that have followed an entry, the most recent first. It may include noSlot.
type successors struct {
	slots [maxSuccessors]slot
	count uint8
	ranks [2]uint8 // where in the list the last two were found; maxSuccessors for a miss
}

type successorModel struct {
	found [maxSuccessors + 1][maxSuccessors + 1][maxSuccessors]probability // by the last two ranks
	none  probability
}

// code codes the slot next, in a table that has the given number of slots. The caller must check that the result is valid,
// and then call record.
func (s *successors) code(c *rangeCoder, m *successorModel, next slot, slots int) slot {
	probabilities := &m.found[s.ranks[0]][s.ranks[1]]
	s.ranks = [2]uint8{maxSuccessors, s.ranks[0]}
	for rank, candidate := range s.slots[:s.count] {
		found := c.bit(&probabilities[rank], candidate == next)
		if found {
			s.ranks[0] = uint8(rank)
			return candidate
		}
	}
	none := c.bit(&m.none, next == noSlot)
	if none {
		return noSlot
	}
	return slot(c.rawBits(uint64(next-1), bits.Len(uint(max(slots, 1)-1)))) + 1
}

// record moves a slot to the front.
func (s *successors) record(next slot) {
	rank := slices.Index(s.slots[:s.count], next)
	if rank < 0 {
		s.count = min(s.count+1, maxSuccessors)
		rank = int(s.count) - 1
	}
	for ; rank > 0; rank-- {
		s.slots[rank] = s.slots[rank-1]
	}
	s.slots[0] = next
}
