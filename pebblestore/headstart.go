package pebblestore

import (
	"sync/atomic"
	"time"
)

// headStartTime is how long after Open the reads and syncs of a start have the disk to themselves.
const headStartTime = 250 * time.Millisecond

// headStart keeps compactions, which grow with the backlog, out of the way of a start.
type headStart struct {
	ends atomic.Pointer[time.Time] // nil until the database is open
}

// admit says how long a compaction has to wait, and whether it may then go on. While Pebble opens it may not,
// because Pebble would wait for it to finish. It is tried again at once, hence the short wait.
func (h *headStart) admit() (wait time.Duration, admitted bool) {
	if ends := h.ends.Load(); ends != nil {
		return time.Until(*ends), true
	}
	return time.Millisecond, false
}

// openAheadOfCompactions takes no head start where space is short, since there compactions are what makes room.
func (s *Store) openAheadOfCompactions() error {
	if short := s.options.Buffer != 0 && s.options.Buffer < DefaultBuffer; s.blank || short {
		return s.openForSaving()
	}
	s.start = new(headStart)
	err := s.openForSaving()
	s.start.ends.Store(new(time.Now().Add(headStartTime)))
	s.start = nil
	return err
}
