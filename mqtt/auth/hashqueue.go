package auth

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sync/semaphore"

	"layover/internal/keyedlock"
)

// hashQueue decides whose password is checked next. Logins go in order of arrival, but those under one name
// first wait for each other, so a device that hammers with a wrong password delays others by one hash.
type hashQueue struct {
	processors *semaphore.Weighted
	memory     *semaphore.Weighted
	names      keyedlock.Locks[string]
	logins     keyedlock.Locks[loginKey]
}

// loginKey is one host that logs in under one name.
type loginKey struct{ host, user string }

// processorsForHashing is all of them, as long as Go has a thread left for the clients that are connected.
func processorsForHashing() int { return max(1, min(runtime.NumCPU(), runtime.GOMAXPROCS(0)-1)) }

func newHashQueue(processors int) *hashQueue {
	return &hashQueue{processors: semaphore.NewWeighted(int64(processors)), memory: semaphore.NewWeighted(1)}
}

// run calls check when it is the user's turn, and gives its answer.
//
// Right passwords may keep every processor busy, since each is hashed only once. Wrong ones can come without end, so after
// a refusal its processor takes no other check for as long again.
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
