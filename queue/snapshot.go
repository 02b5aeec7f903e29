package queue

import (
	"cmp"
	"maps"
	"slices"
)

// snapshot appends everything in memory that differs from the store, and marks it clean.
func (c *core) snapshot(changes []Change) []Change {
	// Chunks go together and in order, which a sorted store takes in without searching for each.
	chunks := slices.SortedFunc(maps.Values(c.dirtyChunks), func(a, b *chunk) int { return cmp.Compare(a.number, b.number) })
	for _, k := range chunks {
		changes = append(changes, k.record())
	}
	for _, k := range chunks {
		changes = c.indexChunk(changes, k)
	}
	clear(c.dirtyChunks)
	c.unsavedIntake = 0
	for _, l := range c.dirtyLanes {
		changes = c.snapshotLane(changes, l)
	}
	clear(c.dirtyLanes)
	c.dirtyLanes = c.dirtyLanes[:0]
	for _, dest := range c.destinations {
		if dest.dirty {
			dest.dirty = false
			changes = append(changes, Change{Key: dest.key(spaceDestination, 0), Value: dest.encode()})
		}
	}
	return changes
}

func (c *core) indexChunk(changes []Change, k *chunk) []Change {
	if k.fresh {
		k.fresh = false
		changes = append(changes, Change{Key: k.indexKey(), Value: k.encodeBounds()})
	}
	if k.expiryDue != 0 {
		c.expiries.next = min(c.expiries.next, k.expiryDue)
		changes = append(changes, Change{Key: k.expiryKey(), Value: k.lane.encodeAddress()})
	}
	return changes
}

func (c *core) snapshotLane(changes []Change, l *lane) []Change {
	l.dirty, l.fresh = false, nil
	key := l.dest.laneKey(l.name)
	if l.count > 0 {
		l.tighten()
		changes = append(changes, Change{Key: key, Value: l.encode()})
	} else if l.stored {
		changes = append(changes, Change{Key: key, Delete: true})
	}
	l.stored = l.count > 0

	if at := l.place(); at != l.storedAt {
		if l.storedAt.line != nil {
			changes = append(changes, Change{Key: l.storedAt.key(), Delete: true})
		}
		if at.line != nil {
			name := newEncoder(2 + len(l.name))
			name.string(l.name)
			changes = append(changes, Change{Key: at.key(), Value: name})
		}
		l.storedAt = at
	}
	if !l.hasConsumer() || l.due != 0 {
		c.shed(l)
	}
	return changes
}

func (l *lane) hasConsumer() bool {
	if l.dest.local() {
		return l.consumers > 0
	}
	return l.dest.links > 0
}

// encodeAddress is how other records refer to a lane.
func (l *lane) encodeAddress() encoder {
	value := newEncoder(24 + len(l.name))
	value.string(l.dest.name)
	value.string(l.name)
	return value
}

func (c *core) laneAt(address *decoder) (*lane, error) {
	upstream, name := address.string(), address.string()
	if address.err != nil {
		return nil, address.err
	}
	return c.lane(c.destination(upstream), name)
}
