package lanes

import (
	"iter"
	"maps"

	"layover/queue/internal/backlog"
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/ledger"
	"layover/queue/internal/newest"
	"layover/queue/internal/ownids"
	"layover/queue/internal/schedule"
)

// Destination is an upstream, or Local. Its backlog belongs to its name.
type Destination struct {
	ID    format.DestID
	Name  string
	Local bool
	// Index is its place in Table.Destinations, by which other packages keep their own state for it.
	Index int
	// MaxAttempts parks a message after this many counted retries.
	MaxAttempts int
	// ToOffice is that of queue.Policy.
	ToOffice bool
	Book     ledger.Book
	// Newest is not used for Local.
	Newest *newest.Index
	// HoldsFromOtherRules says that thinning holds back a message that came before the latest change of the lane rules.
	HoldsFromOtherRules bool

	// These are stored, with the name and the ledger. See format.Destination.
	pause       format.Pause
	acks        uint64
	sharedBytes int64
	dirty       bool

	table    *Table
	group    *backlog.Group
	schedule *schedule.Schedule[Lane]
	lanes    map[string]*Lane
	toDrop   map[string]ledger.DropReason // lanes to drop as soon as they can be read
	links    links
	standby  standby
	activity Activity
	// newestNext alternates from batch to batch. It says whether Picker.listPreferred adds the lane with the newest head.
	newestNext bool
}

// Activity is what a destination has been doing since it was opened.
type Activity struct {
	InFlight int
	// Intake is all that has been added to its DiskUse.
	Intake int64
	// LastRetry is why a lane last had to back off.
	LastRetry string
}

func (t *Table) add(id format.DestID, stored format.Destination) *Destination {
	d := &Destination{
		ID: id, Name: stored.Name, Local: stored.Name == format.Local, Index: len(t.destinations),
		MaxAttempts: t.options.MaxAttempts, Book: ledger.Open(stored.Ledger), Newest: newest.New(t.env, id),
		pause: stored.Pause, acks: stored.Acks, sharedBytes: stored.SharedBytes,
		table: t, lanes: map[string]*Lane{}, toDrop: map[string]ledger.DropReason{},
	}
	d.group = t.Chunks.NewGroup(id, d.Name, &d.Book)
	d.schedule = schedule.New(t.env, id, d.Book.Lanes() == 0, func(name string) (*schedule.Place[Lane], error) {
		l, err := d.Lane(name)
		if err != nil {
			return nil, err
		}
		return &l.place, nil
	})
	d.noteOutage()
	t.destinations = append(t.destinations, d)
	return d
}

// Touch makes the destination's record go with the next save. A change to its Book does that too. Call it after
// storing any other record under its ID, because a new destination's ID is not stored until then.
func (d *Destination) Touch() { d.dirty = true }

func (d *Destination) snapshot(changes []kv.Change) []kv.Change {
	bookChanged := d.Book.TakeChanged()
	if !bookChanged && !d.dirty {
		return changes
	}
	d.dirty = false
	record := format.Destination{Name: d.Name, Pause: d.pause, Acks: d.acks, Ledger: d.Book.Totals(), SharedBytes: d.sharedBytes}
	return append(changes, kv.Change{Key: d.ID.Key(), Value: record.Encode()})
}

// Activity returns the counters that are not stored.
func (d *Destination) Activity() Activity { return d.activity }

// SharedBytes is the part of the pending bytes that takes no room, because lanes share those payloads.
func (d *Destination) SharedBytes() int64 { return d.sharedBytes }

// DiskUse is what the pending and parked messages count for against a limit on disk space.
func (d *Destination) DiskUse() int64 {
	count, bytes := d.Book.Held()
	// The difference can be negative for a moment: a dropped lane leaves the ledger before its blobs are released.
	return max(0, int64(bytes+format.Overhead*count)-d.sharedBytes)
}

// InMemory yields the lanes that are in memory, in no order.
func (d *Destination) InMemory() iter.Seq[*Lane] { return maps.Values(d.lanes) }

// DropLane drops all that a lane holds. If the lane cannot be read now, that happens when it is next read.
func (d *Destination) DropLane(name string, reason ledger.DropReason) {
	l, err := d.Lane(name)
	if err != nil {
		d.table.env.ReadFailed(err)
		d.toDrop[name] = reason
		return
	}
	l.dropAll(reason)
}

// MoveToBlob replaces a new message's payload with a reference to a blob, which other lanes may share.
func (d *Destination) MoveToBlob(e *format.Entry) {
	blob, shared := d.table.Blobs.Refer(e.Payload)
	if shared {
		d.sharedBytes += int64(blob.Size)
	}
	e.Blob, e.Payload = blob, nil
}

// forget clears what the indexes say about a message that has left.
func (d *Destination) forget(e *format.Entry) {
	d.ForgetCopy(e)
	if e.Indexed {
		d.table.OwnIDs.MessageLeft(ownids.Key(d.ID, e.FixedID, e.Topic, e.Payload))
	}
	if e.Blob.Size > 0 {
		d.table.Blobs.Release(e.Blob)
		d.sharedBytes -= int64(e.Blob.Size)
		d.Touch()
	}
	if e.LatestOnly && !d.Local {
		d.Newest.Forget(e)
	}
}

// MayHold is Lane.MayHold for the lane with that name.
func (d *Destination) MayHold(lane string, seq uint64) (bool, error) {
	l, err := d.Lane(lane)
	return err == nil && l.MayHold(seq), err
}

// Oldest is when the oldest pending message came, or now if there is none. It reads only the front of each index, so
// among thousands of waiting lanes it may miss the very oldest.
func (d *Destination) Oldest() (format.Moment, error) {
	oldest := d.table.env.Time.Now()
	err := d.schedule.LoadFronts()
	for _, l := range d.lanes {
		if l.Record.Count > 0 && l.Record.Oldest.Run < oldest.Run {
			oldest = l.Record.Oldest
		}
	}
	return oldest, err
}
