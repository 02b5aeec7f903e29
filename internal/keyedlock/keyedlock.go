// Package keyedlock has a lock for each key, whose wait a context can end.
package keyedlock

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Locks lets one caller at a time through for each key, in order of arrival. The zero value is ready to use.
type Locks[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]*entry
}

// entry is the lock for one key. waiting counts its holder too, and it is deleted when that reaches zero.
type entry struct {
	sem     *semaphore.Weighted
	waiting int
}

// Lock waits for the key. Unless it fails, the caller must call unlock.
func (l *Locks[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
	sem := l.join(key)
	if err := sem.Acquire(ctx, 1); err != nil {
		l.leave(key)
		return nil, err
	}
	return func() {
		sem.Release(1)
		l.leave(key)
	}, nil
}

func (l *Locks[K]) join(key K) *semaphore.Weighted {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byKey == nil {
		l.byKey = map[K]*entry{}
	}
	if l.byKey[key] == nil {
		l.byKey[key] = &entry{sem: semaphore.NewWeighted(1)}
	}
	l.byKey[key].waiting++
	return l.byKey[key].sem
}

func (l *Locks[K]) leave(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byKey[key].waiting--
	if l.byKey[key].waiting == 0 {
		delete(l.byKey, key)
	}
}

// Len is how many keys are held.
func (l *Locks[K]) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.byKey)
}
