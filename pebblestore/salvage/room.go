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

// allow resets the number of pauses left to roomTries. end sets it to zero, so that the repaired store fails a write at once.
func (w *roomWait) allow() { w.triesLeft.Store(roomTries) }
func (w *roomWait) end()   { w.triesLeft.Store(0) }

// after returns a MakeRoom function that first calls makeRoom, which may be nil. If that frees nothing, the function pauses and
// has the write tried again, as long as pauses are left.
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
