package queue

import (
	"container/list"
	"strings"
)

const (
	// Past softLoadedBytes of a destination's messages in memory, its lanes forget what they read ahead. Past
	// hardLoadedBytes, a link that has something in flight waits before more is read for it.
	softLoadedBytes = 8 << 20
	hardLoadedBytes = 16 << 20
	// A lane counts once more toward Limits.CachedLanes for each laneWeightBytes of its name.
	laneWeightBytes = 512
)

// laneCache holds the lanes that could be evicted, the least recently used first.
type laneCache struct {
	idle   list.List
	weight int
}

func (l *lane) weight() int { return 1 + len(l.name)/laneWeightBytes }

func (cache *laneCache) use(l *lane) {
	switch {
	case len(l.window) > 0 || l.consumers > 0:
		cache.remove(l)
	case l.lru == nil:
		l.lru = cache.idle.PushBack(l)
		cache.weight += l.weight()
	default:
		cache.idle.MoveToBack(l.lru)
	}
}

func (cache *laneCache) remove(l *lane) {
	if l.lru != nil {
		cache.idle.Remove(l.lru)
		cache.weight -= l.weight()
		l.lru = nil
	}
}

// lane returns a lane, reading it if it is not in memory. One that the store does not have is empty.
func (c *core) lane(dest *destination, name string) (*lane, error) {
	if l := dest.lanes[name]; l != nil {
		return l, nil
	}
	value, found, err := c.view.get(dest.laneKey(name))
	if err != nil {
		return nil, err
	}
	// The name may be part of a much larger string.
	l := &lane{dest: dest, name: strings.Clone(name), stored: found}
	if found {
		if err := l.decode(value); err != nil {
			return nil, err
		}
		l.storedAt, l.readFrom = l.place(), l.headChunk
		// What was in flight when the queue stopped is pending again, at no cost in attempts.
		l.handedOut, l.started = l.mark, Moment{}
		if l.failures > 0 {
			l.width = 1
		}
	}
	dest.lanes[l.name] = l
	c.file(l)
	if reason, doomed := dest.doomed[name]; doomed {
		delete(dest.doomed, name)
		c.empty(l, reason)
	}
	return l, nil
}

// touch notes that a lane's record, and so its ledger, must go with the next save.
func (c *core) touch(l *lane) {
	l.dest.dirty = true
	if !l.dirty {
		l.dirty = true
		c.dirtyLanes = append(c.dirtyLanes, l)
	}
}

// trimMemory runs after a snapshot, when every lane in memory could be read back as it is.
func (c *core) trimMemory() {
	for c.cache.weight > c.options.Limits.CachedLanes {
		l := c.cache.idle.Front().Value.(*lane)
		c.cache.remove(l)
		c.shed(l)
		l.inLine.leave()
		l.inFast.leave()
		if l.storedAt.line != nil {
			l.storedAt.line.leftOnDisk(l.storedAt)
		}
		delete(l.dest.lanes, l.name)
	}
	for _, dest := range c.destinations {
		if dest.loadedBytes <= softLoadedBytes {
			continue
		}
		for _, l := range dest.lanes {
			c.shed(l)
		}
	}
}
