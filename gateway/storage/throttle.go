package storage

import (
	"time"

	"layover/pebblestore"
	"layover/queue"
)

// fullRetryDelay is how long saves fail at once, without being tried, after a save found the disk full even with the
// ballast released. Each try reopens the store and reads its log. Doing that for every save would take all of a small CPU.
const fullRetryDelay = time.Second

// longestCompactionWait is the most that a save waits for a compaction, when the directory is near its budget.
const longestCompactionWait = 500 * time.Millisecond

// throttledStore holds saves back while the disk is full or the directory is near its budget. Like any store it
// belongs to the queue's writer, so other goroutines reach it through Queue.Do.
type throttledStore struct {
	*pebblestore.Store
	fullError error
	fullAt    time.Time

	// compaction receives the result of the compaction that startCompaction began. It is nil when none is running.
	compaction      <-chan error
	compactionError error
	nearBudget      bool
}

func (t *throttledStore) Save(changes []queue.Change) error {
	if t.fullError != nil && time.Since(t.fullAt) < fullRetryDelay {
		return t.fullError
	}
	if t.nearBudget && t.compaction != nil {
		select {
		case t.compactionError = <-t.compaction:
			t.compaction = nil
		case <-time.After(longestCompactionWait):
		}
	}
	err := t.Store.Save(changes)
	t.fullError = nil
	if pebblestore.IsFull(err) {
		t.fullError, t.fullAt = err, time.Now()
	}
	return err
}

func (t *throttledStore) startCompaction(nearBudget bool) {
	t.compaction, t.compactionError, t.nearBudget = t.Reclaim(), nil, nearBudget
}

// pollCompaction reports whether the compaction is still running, and if not how it went.
func (t *throttledStore) pollCompaction(nearBudget bool) (running bool, err error) {
	t.nearBudget = nearBudget
	select {
	case t.compactionError = <-t.compaction:
		t.compaction = nil
	default:
	}
	return t.compaction != nil, t.compactionError
}
