package auth

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sync/semaphore"

	"layover/internal/keyedlock"
)

// hashQueue decides whose password is checked next. Logins go in order of arrival, but only one for each user name is in the
// queue at a time. So a device that keeps retrying a wrong password delays other users by at most one hash.
type hashQueue struct {
	processors *semaphore.Weighted
	memory     *semaphore.Weighted
	names      keyedlock.Locks[string]
	logins     keyedlock.Locks[loginKey]
}

// loginKey is one host that logs in under one name.
type loginKey struct{ host, user string }

// processorsForHashing is how many hashes may run at once: one for each CPU, but fewer than GOMAXPROCS where possible, so
// that Go has a thread left for connected clients.
func processorsForHashing() int { return max(1, min(runtime.NumCPU(), runtime.GOMAXPROCS(0)-1)) }

func newHashQueue(processors int) *hashQueue {
	return &hashQueue{processors: semaphore.NewWeighted(int64(processors)), memory: semaphore.NewWeighted(1)}
}

// run calls check when it is the user's turn, and gives its answer.
//
// Right passwords may keep every processor busy, since each is hashed only once. Wrong ones can keep coming, so after a
// failed check its processor rests for as long as the check took.
func (q *hashQueue) run(ctx context.Context, user string, needsMemory bool, check func() bool) (accepted bool, err error) {
	unlock, err := q.names.Lock(ctx, user)
	if err != nil {
		return false, err
	}
	defer unlock()
	if needsMemory {
		if err := q.memory.Acquire(ctx, 1); err != nil {
			return false, err
		}
		defer q.memory.Release(1)
	}
	if err := q.processors.Acquire(ctx, 1); err != nil {
		return false, err
	}
	began := time.Now()
	if check() {
		q.processors.Release(1)
		return true, nil
	}
	time.AfterFunc(time.Since(began), func() { q.processors.Release(1) })
	return false, nil
}
