package salvage

import (
	"sync/atomic"
	"time"
)

const (
	roomPause = 20 * time.Millisecond
	// roomTries is how many pauses may follow each save of the copy.
	roomTries = 250
)

// roomWait lets a repair's writes wait for room. On a full disk they need the room of the repair's own spent logs,
// which Pebble deletes in the background, and late on a busy machine.
type roomWait struct {
	triesLeft atomic.Int64
}

// allow starts a new allowance, and end leaves none, so that the repaired store fails a write at once.
func (w *roomWait) allow() { w.triesLeft.Store(roomTries) }
func (w *roomWait) end()   { w.triesLeft.Store(0) }

// after returns a MakeRoom that pauses once makeRoom, which may be nil, has no more to free.
func (w *roomWait) after(makeRoom func() bool) func() bool {
	return func() bool {
		if makeRoom != nil && makeRoom() {
			return true
		}
		if w.triesLeft.Add(-1) < 0 {
			return false
		}
		time.Sleep(roomPause)
		return true
	}
}
