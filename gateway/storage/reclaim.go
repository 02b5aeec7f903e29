package storage

import (
	"time"

	"layover/queue"
)

// reclaimPause is the least time between two compactions that the watcher asks for, unless files grow fast.
const reclaimPause = 5 * time.Second

// reclaimer asks for a compaction when much has been deleted. Pebble waits for more writes, which after
// a drain or at a full queue may never come.
type reclaimer struct {
	// peak is the most that the queue has held since the last one, and least the smallest the directory was.
	peak, least int64
	// left is how many messages had left the queue when it was asked for.
	left    uint64
	askedAt time.Time
}

func (r *reclaimer) consider(store *guard, p plan, u usage, a allowance, status queue.Status) {
	held, left := heldBy(status), uint64(0)
	for _, upstream := range status.Upstreams {
		left += upstream.Accepted - upstream.Pending - upstream.Parked
	}
	r.peak, r.least = max(r.peak, held), min(r.least, u.used)
	nearBudget := u.used > p.budget-a.headroom*2/3
	idle, err := store.reclaimed(nearBudget)
	if err != nil {
		r.peak, r.left = max(r.peak, u.tables), 0
	}
	drained := held <= r.peak/4 && r.peak-held >= p.buffer/2 && held <= 4*p.buffer
	pressed := (a.crowded || a.noRoom) && left != r.left
	due := time.Since(r.askedAt) >= reclaimPause || nearBudget && u.used-r.least > a.headroom/6
	if idle && due && u.tables > p.buffer/4 && (drained || pressed) {
		store.reclaim()
		*r = reclaimer{peak: held, least: u.used, left: left, askedAt: time.Now()}
	}
}
