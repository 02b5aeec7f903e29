package schedule

import "layover/queue/internal/format"

// A lower priority gets one byte for each lowerPriorityRatio that higher ones take, once they have taken
// starvationBytes while it had something to send.
const (
	lowerPriorityRatio = 8
	starvationBytes    = 64 << 10
)

// level is the ready lanes of one priority.
type level[L any] struct {
	ready index[L] // all of them, in order of arrival
	// A short lane is in one of these as well, and may go ahead.
	woken, short laneHeap[L]
	aheadBytes   int // what short lanes have sent out of order, less what the backlog has sent since
	owedBytes    int // what higher priorities took while this one waited
}

// Choice is the lane to send from next. Lane is nil if there is none. A caller that picks a lane by rules of its own
// makes a Choice with only Lane set.
type Choice[L any] struct {
	Lane   *L
	ahead  bool        // it overtakes its level's backlog
	owed   bool        // it overtakes higher priorities
	passed []*level[L] // the lower levels that could have sent
}

// Choose picks a ready lane. raisedOnly leaves out the priorities of zero and below.
func (s *Schedule[L]) Choose(raisedOnly bool) (chosen Choice[L]) {
	for priority := format.MaxPriority; priority >= format.MinPriority && (priority > 0 || !raisedOnly); priority-- {
		level := s.level(priority)
		oldest := level.ready.heap.first()
		if !level.ready.allInMemory {
			oldest, _ = s.front(&level.ready) // it reports its own failure
		}
		switch {
		case oldest == nil && s.env.ReadBudgetSpent():
			return Choice[L]{} // this level may have more on disk, and a lower one must not take its turn
		case oldest == nil:
			level.owedBytes = 0
		case chosen.Lane == nil:
			chosen.Lane, chosen.ahead = level.choose(oldest)
		case level.owedBytes >= starvationBytes && !chosen.owed:
			chosen.Lane, chosen.ahead = level.choose(oldest)
			chosen.owed = true
		default:
			chosen.passed = append(chosen.passed, level)
		}
	}
	return chosen
}

// choose picks a lane of this level, given the one with the oldest message. A short lane with Woken set goes ahead of that one.
// So does any other short lane, if the oldest is long. But none goes ahead until the backlog has sent as many bytes as have
// overtaken it.
func (v *level[L]) choose(oldest *Place[L]) (lane *L, ahead bool) {
	first, oldestIsShort := v.woken.first(), oldest.inShort.heap != nil
	if first == nil && !oldestIsShort {
		first = v.short.first()
	}
	if first == nil || first == oldest || v.aheadBytes > 0 {
		return oldest.Lane, false
	}
	return first.Lane, true
}

// Charge counts the bytes that a chosen lane of some priority has sent.
func (s *Schedule[L]) Charge(chosen Choice[L], priority, bytes int) {
	level := s.level(priority)
	if chosen.ahead {
		level.aheadBytes += bytes
	} else {
		level.aheadBytes = max(0, level.aheadBytes-bytes)
	}
	if chosen.owed {
		level.owedBytes -= lowerPriorityRatio * bytes
		return
	}
	for _, passed := range chosen.passed {
		passed.owedBytes += bytes
	}
}
