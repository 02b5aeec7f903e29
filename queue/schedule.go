package queue

const (
	// A lower priority gets one part for each lowerPriorityRatio that higher ones take, once they have
	// taken starvationBytes while it had something to send.
	lowerPriorityRatio = 8
	starvationBytes    = 64 << 10
	// runBytes is how much one lane sends before the choice is made again.
	runBytes = 8 << 10
)

// level is the lanes of one destination and priority.
type level struct {
	ready *line // all that can send, in order of arrival
	// Short lanes stand in one of these as well, and may go ahead with half of the bytes.
	woken, short laneHeap
	fastDebt     int // bytes that went ahead, and that the backlog has not matched yet
	owed         int // bytes that higher priorities took while this one waited
}

func (l *lane) level() *level { return &l.dest.levels[l.priority-MinPriority] }

// choice is the lane to send from next.
type choice struct {
	lane   *lane
	ahead  bool     // it overtakes its level's backlog
	owed   bool     // it overtakes higher priorities
	passed []*level // the lower levels that could have sent
}

// choose picks a lane by priority, and within that by arrival, or returns no lane.
func (c *core) choose(dest *destination, raisedOnly bool) (chosen choice) {
	for priority := MaxPriority; priority >= MinPriority && (priority > 0 || !raisedOnly); priority-- {
		level := &dest.levels[priority-MinPriority]
		oldest := c.front(level.ready)
		switch {
		case oldest == nil && c.tired():
			return choice{} // this level may have more on disk, and a lower one must not take its turn
		case oldest == nil:
			level.owed = 0
		case chosen.lane == nil:
			chosen.lane, chosen.ahead = level.choose(oldest)
		case level.owed >= starvationBytes && !chosen.owed:
			chosen.lane, chosen.ahead = level.choose(oldest)
			chosen.owed = true
		default:
			chosen.passed = append(chosen.passed, level)
		}
	}
	return chosen
}

// choose lets a lane that has just woken go first, and a short one if it would wait behind a long one.
func (v *level) choose(oldest *lane) (l *lane, ahead bool) {
	fast := v.woken.first()
	if fast == nil && !oldest.short() {
		fast = v.short.first()
	}
	if fast == nil || fast == oldest || v.fastDebt > 0 {
		return oldest, false
	}
	return fast, true
}

// charge books what a choice sent.
func (chosen choice) charge(level *level, bytes int) {
	if chosen.ahead {
		level.fastDebt += bytes
	} else {
		level.fastDebt = max(0, level.fastDebt-bytes)
	}
	if chosen.owed {
		level.owed -= lowerPriorityRatio * bytes
		return
	}
	for _, passed := range chosen.passed {
		passed.owed += bytes
	}
}

// wakeDueLanes ends the backoffs that are over.
func (c *core) wakeDueLanes(dest *destination) {
	for dest.ledger.WaitingLanes > 0 {
		l := c.front(dest.waiting)
		if l == nil || !c.wakeIfDue(l) {
			return
		}
	}
}

func (c *core) wakeIfDue(l *lane) bool {
	if l.due > c.time.now.Run {
		c.wakeBy(l.due)
		return false
	}
	c.wake(l)
	return true
}

func (c *core) wake(l *lane) {
	l.setDue(0)
	c.touch(l)
	c.file(l)
}

// forgetWoken makes what woke during an earlier connection part of the backlog.
func (c *core) forgetWoken(dest *destination) {
	for i := range dest.levels {
		for woken := &dest.levels[i].woken; woken.Len() > 0; {
			l := woken.first()
			l.woken = false
			c.file(l)
		}
	}
}
