package lanes

import (
	"container/list"
	"fmt"
	"strings"

	"layover/queue/internal/attempt"
	"layover/queue/internal/format"
	"layover/queue/internal/schedule"
)

const (
	// Past softLoadedBytes of a destination's messages in memory, its lanes forget what they read ahead. Past
	// hardLoadedBytes, a link that has something in flight waits before more is read for it.
	softLoadedBytes = 8 << 20
	hardLoadedBytes = 16 << 20
	// A lane counts once more toward Options.CachedLanes for each laneWeightBytes of its name.
	laneWeightBytes = 512
)

// cache holds the lanes that could be evicted, the least recently used first.
type cache struct {
	idle   list.List
	weight int
}

// cacheState says whether a lane in memory needs saving, and whether it may be evicted.
type cacheState struct {
	dirty     bool          // it goes with the next save
	stored    bool          // the store has its record
	consumers int           // links attached to this Local lane
	idle      *list.Element // nil while it cannot be evicted
}

func (l *Lane) weight() int { return 1 + len(l.Name)/laneWeightBytes }

func (c *cache) use(l *Lane) {
	switch {
	case len(l.Messages.Window()) > 0 || l.cached.consumers > 0:
		c.remove(l)
	case l.cached.idle == nil:
		l.cached.idle = c.idle.PushBack(l)
		c.weight += l.weight()
	default:
		c.idle.MoveToBack(l.cached.idle)
	}
}

func (c *cache) remove(l *Lane) {
	if l.cached.idle != nil {
		c.idle.Remove(l.cached.idle)
		c.weight -= l.weight()
		l.cached.idle = nil
	}
}

// Lane returns a lane, and reads it if it is not in memory. One that the store does not have is empty.
func (d *Destination) Lane(name string) (*Lane, error) {
	if l := d.lanes[name]; l != nil {
		return l, nil
	}
	record, found, err := d.takeRecord(name)
	if err != nil {
		return nil, err
	}
	// What was in flight when the queue stopped is pending again, at no cost in attempts.
	record.Started = format.Moment{}
	// The name is cloned because it may be part of a much larger string.
	l := &Lane{Dest: d, Name: strings.Clone(name), Record: record, Attempt: attempt.Resume(&record), cached: cacheState{stored: found}}
	l.Messages = d.group.NewList(l.Name, &l.Record, l)
	l.place.Lane = l
	l.place.Loaded(l.position())
	d.lanes[l.Name] = l
	l.reschedule()
	if reason, drop := d.toDrop[name]; drop {
		delete(d.toDrop, name)
		l.dropAll(reason)
	}
	return l, nil
}

// Peek returns a lane's record and how much it has in flight, without bringing it into memory. stored is its record
// from the store, if the caller has read that already.
func (d *Destination) Peek(name string, stored []byte) (record format.Lane, inFlight int, err error) {
	if l := d.lanes[name]; l != nil {
		return l.Record, l.Attempt.InFlight, nil
	}
	found := stored != nil
	if !found {
		stored, found, err = d.table.env.View.Get(d.ID.LaneKey(name))
	}
	if found {
		record, err = format.DecodeLane(stored)
	}
	return record, 0, err
}

// FillCache brings lanes into memory: the first ones of each priority, and more while the cache has room.
func (d *Destination) FillCache() {
	t := d.table
	d.schedule.LoadWhile(func() bool { return t.cache.weight+schedule.PageLanes <= t.options.CachedLanes })
}

// HasManyLanes reports whether the destination has more lanes than stay in memory.
func (d *Destination) HasManyLanes() bool {
	return d.Book.Lanes() > uint64(d.table.options.CachedLanes)
}

// WaitsForMemory reports whether the lane's next message has to be read from disk while its destination is over
// hardLoadedBytes.
func (l *Lane) WaitsForMemory() bool {
	return l.Dest.group.LoadedBytes() > hardLoadedBytes && !l.Messages.NextIsLoaded()
}

// TrimMemory evicts lanes and messages that are over the limits. Call it after a Snapshot, when every lane in memory
// could be read back as it is.
func (t *Table) TrimMemory() {
	for t.cache.weight > t.options.CachedLanes {
		l := t.cache.idle.Front().Value.(*Lane)
		t.cache.remove(l)
		l.Messages.Unload()
		l.Dest.schedule.Evict(&l.place)
		delete(l.Dest.lanes, l.Name)
		t.evicted.keep(l)
	}
	for _, dest := range t.destinations {
		if dest.group.LoadedBytes() <= softLoadedBytes {
			continue
		}
		for _, l := range dest.lanes {
			l.Messages.Unload()
		}
	}
}

// MemoryUse is how many lanes, and roughly how many bytes of messages, are in memory.
func (t *Table) MemoryUse() (lanes, bytes int) {
	for _, dest := range t.destinations {
		lanes, bytes = lanes+len(dest.lanes), bytes+dest.group.LoadedBytes()
	}
	return lanes, bytes
}

// CheckTotals recounts what the table keeps running totals of. Simulations call it after each turn.
func (t *Table) CheckTotals() error {
	for _, dest := range t.destinations {
		inFlight, loaded := 0, 0
		for _, l := range dest.lanes {
			loaded += l.Messages.CountLoadedBytes()
			for _, e := range l.Messages.Window() {
				if e.Send.Outcome.Verdict == 0 {
					inFlight++
				}
			}
		}
		if inFlight != dest.activity.InFlight {
			return fmt.Errorf("%s has %d in flight, and counts %d", dest.Name, inFlight, dest.activity.InFlight)
		}
		if loaded != dest.group.LoadedBytes() {
			return fmt.Errorf("%s holds %d bytes, and counts %d", dest.Name, loaded, dest.group.LoadedBytes())
		}
	}
	return nil
}
