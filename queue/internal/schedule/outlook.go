package schedule

import (
	"math"

	"layover/queue/internal/format"
)

// MayHaveRaised reports, without reading, whether a lane of raised priority may be ready. After Oldest it is exact, until
// such a lane is evicted.
func (s *Schedule[L]) MayHaveRaised() bool {
	for priority := 1; priority <= format.MaxPriority; priority++ {
		if ready := &s.level(priority).ready; !ready.allInMemory || len(ready.heap) > 0 {
			return true
		}
	}
	return false
}

// Oldest gives the lowest sequence number that a ready lane of at least some priority would send next, or math.MaxUint64.
func (s *Schedule[L]) Oldest(leastPriority int) (oldest uint64, err error) {
	oldest = math.MaxUint64
	for priority := leastPriority; priority <= format.MaxPriority && err == nil; priority++ {
		ready := &s.level(priority).ready
		s.env.ResetReadBudget()
		_, err = s.front(ready)
		if len(ready.heap) > 0 {
			oldest = min(oldest, ready.heap[0].order)
		}
	}
	return oldest, err
}
