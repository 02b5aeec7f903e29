package auth

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// gate decides whose password is hashed next. Logins go in order of arrival, but those under one name
// first wait for each other, so a device that hammers with a wrong password delays others by one hash.
type gate struct {
	processors *semaphore.Weighted
	memory     *semaphore.Weighted

	mu    sync.Mutex
	names map[string]*nameLine
}

type nameLine struct {
	turn    *semaphore.Weighted
	waiting int
}

func newGate(processors int) *gate {
	return &gate{
		processors: semaphore.NewWeighted(int64(processors)),
		memory:     semaphore.NewWeighted(1),
		names:      map[string]*nameLine{},
	}
}

// enter waits for a turn to hash. Unless it fails, the caller must call leave.
func (g *gate) enter(ctx context.Context, user string, needsMemory bool) (leave func(), err error) {
	needed := []*semaphore.Weighted{g.join(user), g.processors}
	if needsMemory {
		needed = []*semaphore.Weighted{needed[0], g.memory, g.processors}
	}
	held := 0
	leave = func() {
		for _, resource := range needed[:held] {
			resource.Release(1)
		}
		g.part(user)
	}
	for ; held < len(needed); held++ {
		if err := needed[held].Acquire(ctx, 1); err != nil {
			leave()
			return nil, err
		}
	}
	return leave, nil
}

func (g *gate) join(user string) *semaphore.Weighted {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.names[user] == nil {
		g.names[user] = &nameLine{turn: semaphore.NewWeighted(1)}
	}
	g.names[user].waiting++
	return g.names[user].turn
}

func (g *gate) part(user string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.names[user].waiting--; g.names[user].waiting == 0 {
		delete(g.names, user)
	}
}
