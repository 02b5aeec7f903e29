package queue

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
)

// destination is an upstream, or Local. Its backlog belongs to its name.
type destination struct {
	id     uint16
	name   string
	policy Policy
	ledger Ledger
	acks   uint64 // acknowledgements ever, repeats included: the evidence that messages get through
	dirty  bool

	lanes   map[string]*lane
	doomed  map[string]DropReason // lanes to drop as soon as they can be read
	levels  [MaxPriority - MinPriority + 1]level
	waiting *line

	links     int
	inFlight  int
	full      bool
	lastRetry string
	doubts    doubts
}

func (d *destination) local() bool { return d.name == Local }

func (d *destination) diskUse() int64 {
	return int64(d.ledger.PendingBytes + d.ledger.ParkedBytes + Overhead*(d.ledger.Pending+d.ledger.Parked))
}

// hasRoom keeps the last tenth of a share for lanes that hold less than their fair part of the rest.
func (d *destination) hasRoom(l *lane, size int) bool {
	limit := d.policy.MaxBytes
	if limit == 0 || d.local() {
		return true
	}
	use, crowded := d.diskUse()+int64(size+Overhead), limit/10*9
	return use <= crowded || use <= limit && l.diskUse() <= crowded/int64(d.ledger.Lanes+1)
}

func (d *destination) status() UpstreamStatus {
	// Room has returned only when there is enough of it to be worth a device's reconnecting.
	d.full = d.full && d.diskUse() > d.policy.MaxBytes/10*8
	return UpstreamStatus{
		Ledger: d.ledger, InFlight: d.inFlight, Full: d.full, RefusingAll: d.doubts.reason, LastRetry: d.lastRetry,
	}
}

func (d *destination) counters() []*uint64 {
	l := &d.ledger
	return []*uint64{&d.acks, &l.Accepted, &l.Delivered, &l.Pending, &l.Parked, &l.Refused, &l.Duplicates,
		&l.Unheard, &l.PendingBytes, &l.ParkedBytes, &l.Lanes, &l.WaitingLanes}
}

func (d *destination) encode() []byte {
	value := newEncoder(64 + len(d.name))
	value.string(d.name)
	for _, counter := range d.counters() {
		value.uint(*counter)
	}
	value.uint(uint64(len(d.ledger.Dropped)))
	value.uint(d.ledger.Dropped[:]...)
	return value
}

func (d *destination) decode(value []byte) error {
	in := newDecoder(value)
	d.name = in.string()
	in.uints(d.counters()...)
	for reason := range min(in.count(), len(d.ledger.Dropped)) {
		d.ledger.Dropped[reason] = in.uint()
	}
	return in.err
}

func (c *core) loadDestinations() error {
	from, to := []byte{spaceDestination}, []byte{spaceDestination + 1}
	for more := true; more; {
		page, err := c.view.scan(from, to, pageRecords)
		if err != nil {
			return err
		}
		for _, record := range page.Records {
			dest := &destination{id: binary.BigEndian.Uint16(record.Key[1:])}
			if err := dest.decode(record.Value); err != nil {
				return err
			}
			c.addDestination(dest)
			from = successor(record.Key)
		}
		more = page.More
	}
	for _, name := range slices.Sorted(maps.Keys(c.options.Upstreams)) {
		c.destination(name)
	}
	return nil
}

// destination finds one by name, or starts it. It is stored with its first change.
func (c *core) destination(name string) *destination {
	id := uint16(0)
	for _, dest := range c.destinations {
		if dest.name == name {
			return dest
		}
		id = max(id, dest.id)
	}
	dest := &destination{id: id + 1, name: name}
	c.addDestination(dest)
	return dest
}

func (c *core) addDestination(dest *destination) {
	dest.policy = c.options.Upstreams[dest.name]
	dest.policy.MaxAttempts = cmp.Or(dest.policy.MaxAttempts, defaultMaxAttempts)
	dest.lanes, dest.doomed = map[string]*lane{}, map[string]DropReason{}
	dest.waiting = newLine(dest, dest.key(spaceWaiting, 0))
	for i := range dest.levels {
		dest.levels[i].ready = newLine(dest, append(dest.key(spaceReady, 1), byte(i)))
	}
	c.destinations = append(c.destinations, dest)
}
