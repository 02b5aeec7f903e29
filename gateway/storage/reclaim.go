package storage

import "time"

// minReclaimInterval is the least time between two compactions that the watcher asks for, unless files grow fast.
const minReclaimInterval = 5 * time.Second

// reclaimer asks for a compaction when much has been deleted. Left to itself, Pebble compacts only after more writes, and
// those may never come after a drain or while the queue is full.
type reclaimer struct {
	// peak is the most that the queue has held since the last compaction, and minUsed the smallest that the directory
	// has been.
	peak, minUsed int64
	// removed is how many messages had left the queue when the last compaction started.
	removed   uint64
	startedAt time.Time
	running   bool
}

func (r *reclaimer) compactIfDue(s *Storage, p plan, u usage, a allowance) {
	status := s.Queue.Status()
	held, removed := queuedBytes(status), removedMessages(status)
	r.peak, r.minUsed = max(r.peak, held), min(r.minUsed, u.used)
	nearBudget := u.used > p.budget-a.headroom*2/3
	// Poll only while a compaction is running. A poll is a command to the queue's writer, and any command makes the writer
	// save at once the writes that were waiting to share a sync.
	var err error
	if r.running {
		s.onWriter(func(store *throttledStore) { r.running, err = store.pollCompaction(nearBudget) })
	}
	// A compaction is asked for again if the last one failed, or had to keep what a snapshot was reading.
	if snapshotEnded := s.snapshotEnded.Swap(false); snapshotEnded || err != nil {
		r.peak, r.removed = max(r.peak, u.tables), 0
	}
	drained := held <= r.peak/4 && r.peak-held >= p.buffer/2 && held <= 4*p.buffer
	shortOfRoom := (a.inHeadroom || a.noRoom) && removed != r.removed
	due := time.Since(r.startedAt) >= minReclaimInterval || nearBudget && u.used-r.minUsed > a.headroom/6
	wanted := due && u.tables > p.buffer/4 && (drained || shortOfRoom)
	if !r.running && (wanted || s.compactNow.Load()) {
		s.compactNow.Store(false)
		s.onWriter(func(store *throttledStore) { store.startCompaction(nearBudget) })
		*r = reclaimer{peak: held, minUsed: u.used, removed: removed, startedAt: time.Now(), running: true}
	}
}
