package lanes

import (
	"layover/queue/internal/bytecache"
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
)

const (
	// The evicted cache may hold evictedBytesPerLane bytes for each of Options.CachedLanes.
	evictedBytesPerLane = 4 << 10
	// preloadLanes is how many records are read ahead into the evicted cache on each miss.
	preloadLanes = 64
)

// evicted caches the encoded records of lanes that are not in memory. A record takes a tenth of the space of a Lane. Looking a
// record up in the store costs more than all the other work for a message, and without this cache an office with many lanes
// would do that for every message.
type evicted struct {
	records *bytecache.Cache
	// The cache is filled by a single pass over the store's lanes. preloadFrom is the next key of that pass, or nil after it.
	preloadFrom []byte
	// incomplete says that some record could not be kept. While it is false and the pass has ended, a lane that is neither here
	// nor in memory is known to be empty, without a read.
	incomplete bool

	key, value []byte // kept for their capacity
}

func newEvicted(limit int) evicted {
	return evicted{records: bytecache.New(limit), preloadFrom: format.SpaceStart(format.SpaceLane)}
}

func (e *evicted) put(key, value []byte) {
	if !e.records.Put(key, value) {
		e.incomplete, e.preloadFrom = true, nil
	}
}

// keep takes the record of a lane that is leaving memory.
func (e *evicted) keep(l *Lane) {
	if l.cached.stored {
		e.key, e.value = l.Dest.ID.AppendLaneKey(e.key[:0], l.Name), l.Record.Append(e.value[:0])
		e.put(e.key, e.value)
	}
}

// takeRecord returns the stored record of a lane that is coming into memory.
func (d *Destination) takeRecord(name string) (record format.Lane, found bool, err error) {
	e := &d.table.evicted
	e.key = d.ID.AppendLaneKey(e.key[:0], name)
	value, found := e.records.Take(e.key)
	if !found && e.preloadFrom != nil {
		d.table.preload()
		value, found = e.records.Take(e.key)
	}
	if !found && (e.preloadFrom != nil || e.incomplete) {
		value, found, err = d.table.env.View.Get(e.key)
	}
	if found {
		record, err = format.DecodeLane(value)
		e.incomplete = e.incomplete || err != nil
	}
	return record, found, err
}

// preload reads the next few lanes in the order of their keys, which costs about as much as a lookup of one.
func (t *Table) preload() {
	e := &t.evicted
	page, err := t.env.View.Scan(e.preloadFrom, format.SpaceEnd(format.SpaceLane), preloadLanes)
	e.preloadFrom = nil
	if err != nil {
		e.incomplete = true // lookups report the failure, if it concerns their lanes
	} else if page.More {
		e.preloadFrom = kv.Successor(page.Records[len(page.Records)-1].Key)
	}
	for _, record := range page.Records {
		dest := t.ByID(format.DestOf(record.Key))
		if dest == nil {
			e.incomplete = true
		} else if dest.lanes[format.LaneNameOf(record.Key)] == nil {
			e.records.Take(record.Key)
			e.put(record.Key, record.Value)
		}
	}
}
