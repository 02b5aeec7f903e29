package queue

import "time"

const (
	// earliestPlausible (the start of 2000, in Unix milliseconds) is before any right clock, whoever vouches.
	earliestPlausible = 946_684_800_000
	// epochSlack is how far a trusted clock may drift from running time before that is worth a save.
	epochSlack = 2000
	// floorSlack is how stale the saved time floor may get on an idle queue.
	floorSlack = int64(6 * time.Hour / time.Millisecond)
)

// ticker turns the clock's uptime into moments. It does not change once the queue is open.
type ticker struct {
	clock  Clock
	boot   uint64
	offset int64 // running time minus uptime, in milliseconds
}

func (t *ticker) now() Moment { return t.moment(t.clock()) }

func (t *ticker) moment(reading Reading) Moment {
	return Moment{Boot: t.boot, Run: uint64(t.offset + reading.Uptime.Milliseconds())}
}

// epochs maps a boot to wall time: wall = epoch + running time, in milliseconds. Receive times use the
// first epoch, so that they never change. Ages use the extremes, so that a step can only shorten them.
type epochs struct {
	mapped                 bool
	first, lowest, highest int64
}

// timekeeper is the writer's sense of time. It is read once a turn.
type timekeeper struct {
	ticker ticker
	view   *view

	now      Moment
	wall     int64 // Unix milliseconds; a guess unless current.mapped
	epoch    int64 // the latest trusted in this boot
	current  epochs
	earlier  map[uint64]epochs // a cache of the boots that the backlog spans
	floor    int64             // the latest trusted wall time
	floorDue int64             // when the floor is next worth a save of its own
}

const cachedBoots = 1024

// open works out which boot this is, and notes that in meta.
func (k *timekeeper) open(clock Clock, view *view, meta *meta) (err error) {
	reading := clock()
	uptime := reading.Uptime.Milliseconds()
	// Uptime that went backwards is a restored snapshot of a machine: a boot by another name.
	if meta.boot == 0 || reading.Boot != meta.bootID || meta.offset+uptime < int64(meta.run) {
		meta.boot++
		meta.bootID, meta.offset = reading.Boot, int64(meta.run)-uptime
	}
	*k = timekeeper{
		ticker:  ticker{clock: clock, boot: meta.boot, offset: meta.offset},
		view:    view,
		earlier: map[uint64]epochs{},
		floor:   meta.floor,
	}
	k.current, err = k.load(meta.boot)
	k.epoch = k.current.first
	return err
}

// tick reads the clock.
func (k *timekeeper) tick() {
	reading := k.ticker.clock()
	k.now, k.wall = k.ticker.moment(reading), reading.Wall.UnixMilli()
	if !reading.Trusted || k.wall < earliestPlausible {
		if k.current.mapped {
			// The kernel stops vouching some hours into an outage, but the running time is still good.
			k.wall = k.epoch + int64(k.now.Run)
			k.floor = k.wall
		}
		return
	}
	k.epoch, k.floor = k.wall-int64(k.now.Run), k.wall
	switch {
	case !k.current.mapped:
		k.current = epochs{mapped: true, first: k.epoch, lowest: k.epoch, highest: k.epoch}
	case k.epoch < k.current.lowest-epochSlack:
		k.current.lowest = k.epoch
	case k.epoch > k.current.highest+epochSlack:
		k.current.highest = k.epoch
	case k.wall < k.floorDue:
		return
	}
	k.floorDue = k.wall + floorSlack
	value := newEncoder(24)
	value.int(k.current.first)
	value.int(k.current.lowest)
	value.int(k.current.highest)
	k.view.put(numberKey(spaceBoot, k.now.Boot), value)
}

func (k *timekeeper) load(boot uint64) (epochs, error) {
	value, found, err := k.view.get(numberKey(spaceBoot, boot))
	if !found {
		return epochs{}, err
	}
	d := newDecoder(value)
	loaded := epochs{mapped: true, first: d.int(), lowest: d.int(), highest: d.int()}
	return loaded, d.err
}

func (k *timekeeper) epochsOf(boot uint64) (epochs, error) {
	if boot == k.now.Boot {
		return k.current, nil
	}
	if cached, ok := k.earlier[boot]; ok {
		return cached, nil
	}
	loaded, err := k.load(boot)
	if err != nil {
		return epochs{}, err
	}
	if len(k.earlier) >= cachedBoots {
		clear(k.earlier)
	}
	k.earlier[boot] = loaded
	return loaded, nil
}

func (k *timekeeper) age(then Moment) (Age, error) {
	age := Age{Elapsed: elapsed(then.Run, k.now.Run), Known: then.Boot == k.now.Boot}
	if age.Known {
		return age, nil
	}
	earlier, err := k.epochsOf(then.Boot)
	if earlier.mapped && k.current.mapped {
		poweredOff := max(0, k.current.lowest-earlier.highest)
		age = Age{Elapsed: age.Elapsed + time.Duration(poweredOff)*time.Millisecond, Known: true}
	}
	return age, err
}

// after is the running time at which a delay from now is over.
func (k *timekeeper) after(delay time.Duration) uint64 {
	return k.now.Run + uint64(delay.Milliseconds()) + 1
}

func elapsed(from, to uint64) time.Duration {
	return time.Duration(max(from, to)-from) * time.Millisecond
}

// arrival is when a message was received, and in which start of the queue.
type arrival struct {
	nonce uint64
	at    Moment
	wall  int64
	basis timeBasis
}

// timeBasis says how far an arrival's wall time can be believed.
type timeBasis uint8

const (
	timeGuessed   timeBasis = iota // to be corrected if its boot is ever mapped
	timeCertain                    // from a trusted clock
	timeUncertain                  // a guess that has been sent, and so must stay
)

func (k *timekeeper) arrival(nonce uint64) arrival {
	now := arrival{nonce: nonce, at: k.now, wall: k.wall}
	if k.current.mapped {
		now.basis = timeCertain
	}
	return now
}

// backdate allows for the time that a write waited for the writer.
func (a *arrival) backdate(waited time.Duration) {
	lag := min(uint64(waited.Milliseconds()), a.at.Run)
	a.at.Run -= lag
	a.wall -= int64(lag)
}

// corrected replaces a guessed time, if its boot has been mapped since.
func (k *timekeeper) corrected(received arrival) (arrival, error) {
	if received.basis != timeGuessed {
		return received, nil
	}
	boot, err := k.epochsOf(received.at.Boot)
	if boot.mapped {
		received.wall, received.basis = boot.first+int64(received.at.Run), timeCertain
	}
	return received, err
}
