package lanes

import (
	"layover/queue/internal/bytecache"
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
)

const (
	// evictedBytesPerLane, times Options.CachedLanes, bounds the records in evicted.
	evictedBytesPerLane = 4 << 10
	// preloadLanes is how many records come into evicted with each one that has had to be looked up.
	preloadLanes = 64
)

// evicted has the stored records of lanes that are not in memory, in a tenth of the space. Looking one up in the store
// costs more than all else that a message needs, and each message of an office with many lanes would need that.
type evicted struct {
	records *bytecache.Cache
	// preloadFrom is the key at which the one pass over the store's lanes goes on. It is nil once that has ended.
	preloadFrom []byte
	// lacksSome says that a record has not been kept. Otherwise, after that pass, a lane that is not here or in memory is empty.
	lacksSome bool

	key, value []byte // kept for their capacity
}

func newEvicted(limit int) evicted {
	return evicted{records: bytecache.New(limit), preloadFrom: format.SpaceStart(format.SpaceLane)}
}

func (e *evicted) put(key, value []byte) {
	if !e.records.Put(key, value) {
		e.lacksSome, e.preloadFrom = true, nil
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
	if !found && (e.preloadFrom != nil || e.lacksSome) {
		value, found, err = d.table.env.View.Get(e.key)
	}
	if found {
		record, err = format.DecodeLane(value)
		e.lacksSome = e.lacksSome || err != nil
	}
	return record, found, err
}

// preload reads the next few lanes in the order of their keys, which costs about as much as a lookup of one.
func (t *Table) preload() {
	e := &t.evicted
	page, err := t.env.View.Scan(e.preloadFrom, format.SpaceEnd(format.SpaceLane), preloadLanes)
	e.preloadFrom = nil
	if err != nil {
		e.lacksSome = true // lookups report the failure, if it concerns their lanes
	} else if page.More {
		e.preloadFrom = kv.Successor(page.Records[len(page.Records)-1].Key)
	}
	for _, record := range page.Records {
		dest := t.ByID(format.DestOf(record.Key))
		if dest == nil {
			e.lacksSome = true
		} else if dest.lanes[format.LaneNameOf(record.Key)] == nil {
			e.records.Take(record.Key)
			e.put(record.Key, record.Value)
		}
	}
}
