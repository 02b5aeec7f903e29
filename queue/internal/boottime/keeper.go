// Package boottime tells the time on a machine whose clock may start in 1970 at each boot, and step at any moment.
//
// It counts running time: the milliseconds that the machine has been up, over all its boots. A boot is mapped to
// wall time once its clock is trusted.
//
//   - Running time never goes back, whatever the wall clock does (TestRunningTimeRisesAcrossBoots).
//   - An age is never too great. Time powered off counts only if both boots are mapped
//     (TestTimePoweredOffCountsOnlyBetweenMappedBoots).
//   - A guessed time is always corrected to the same value (TestAGuessIsCorrectedByTheFirstMapping).
//   - A guess is no earlier than the last trusted time, or the one given to NotBefore, plus the running time since
//     (TestAGuessGoesOnFromTheLastTrustedTime, TestAGuessGoesOnFromTheBuildUntilAClockIsTrusted).
package boottime

import (
	"time"

	"layover/queue/internal/format"
	"layover/queue/internal/overlay"
)

const (
	// EarliestPlausible is the start of 2000, in Unix milliseconds. An earlier time is wrong even on a trusted clock.
	EarliestPlausible = 946_684_800_000
	// epochSlack is how many milliseconds a trusted clock may drift from running time before the boot's epochs are saved again.
	epochSlack = 2000
	// floorSlack is how many milliseconds out of date the saved Floor may get on an idle queue.
	floorSlack = int64(6 * time.Hour / time.Millisecond)
	// cachedBoots bounds how many earlier boots' mappings are in memory.
	cachedBoots = 1024
)

// Clock tells the time. It must be safe for concurrent use.
type Clock func() Reading

// Reading is the time as a machine without a clock battery knows it.
type Reading struct {
	// Boot identifies the machine's current boot, and Uptime rises steadily for as long as that lasts.
	Boot   string
	Uptime time.Duration
	// Wall may be wrong by decades, and may step. Trusted says that it can be believed.
	Wall    time.Time
	Trusted bool
}

// Age is how long ago a moment was. If it is not Known, at least Elapsed has passed: time powered off
// counts only when the clock was trusted at both ends.
type Age struct {
	Elapsed time.Duration
	Known   bool
}

// mapping converts a boot's running time to wall time. mapped is false if the clock was never trusted in that boot.
type mapping struct {
	format.Epochs
	mapped bool
}

// Keeper tells the writer the time. Its time changes only when Tick is called.
type Keeper struct {
	// These do not change after Open.
	clock  Clock
	boot   uint64
	offset int64 // running time minus uptime, in milliseconds
	view   *overlay.View

	now      format.Moment
	wall     int64 // Unix milliseconds; a guess unless this boot is mapped
	epoch    int64 // wall time minus running time, at this boot's latest trusted reading
	current  mapping
	earlier  map[uint64]mapping // a cache of the boots that the backlog spans
	floor    int64              // the latest trusted wall time
	floorDue int64              // when the floor is next worth a save of its own
	// leastEpoch is a lower bound on this boot's epoch, and is exact if the machine has spent no time powered off. It is zero
	// if nothing is known.
	leastEpoch int64
}

// Open works out which boot this is, notes that in meta, and reads the clock.
func Open(clock Clock, view *overlay.View, meta *format.Meta) (k *Keeper, err error) {
	reading := clock()
	uptime := reading.Uptime.Milliseconds()
	// If uptime went backwards, the machine was restored from a snapshot. That counts as a new boot.
	if meta.Boot == 0 || reading.Boot != meta.BootID || meta.Offset+uptime < int64(meta.Run) {
		meta.Boot++
		meta.BootID, meta.Offset = reading.Boot, int64(meta.Run)-uptime
	}
	k = &Keeper{clock: clock, boot: meta.Boot, offset: meta.Offset, view: view, earlier: map[uint64]mapping{}, floor: meta.TimeFloor}
	k.leastEpoch = max(meta.LeastEpoch, meta.TimeFloor-int64(meta.Run), 0)
	k.current, err = k.load(meta.Boot)
	if err != nil {
		return nil, err
	}
	k.epoch = k.current.First
	k.Tick()
	return k, nil
}

// ReadClock returns the present moment from the clock itself. It alone may be called from any goroutine.
func (k *Keeper) ReadClock() format.Moment { return k.moment(k.clock()) }

func (k *Keeper) moment(reading Reading) format.Moment {
	return format.Moment{Boot: k.boot, Run: uint64(k.offset + reading.Uptime.Milliseconds())}
}

// Now is the moment of the last Tick.
func (k *Keeper) Now() format.Moment { return k.now }

// Trusted reports whether this boot is mapped to wall time.
func (k *Keeper) Trusted() bool { return k.current.mapped }

// Floor is the latest wall time that was trusted, in Unix milliseconds, or zero if none ever was.
func (k *Keeper) Floor() int64 { return k.floor }

// LeastEpoch returns the value to store as format.Meta.LeastEpoch.
func (k *Keeper) LeastEpoch() int64 { return k.leastEpoch }

// NotBefore keeps guesses from falling before a time that is known to have passed. A trusted clock overrules it.
func (k *Keeper) NotBefore(past time.Time) {
	if !k.current.mapped {
		k.leastEpoch = max(k.leastEpoch, past.UnixMilli()-int64(k.now.Run))
		k.raiseGuess()
	}
}

func (k *Keeper) raiseGuess() {
	if k.leastEpoch > 0 {
		k.wall = max(k.wall, k.leastEpoch+int64(k.now.Run))
	}
}

// Tick reads the clock, and stores this boot's mapping if that has changed.
func (k *Keeper) Tick() {
	reading := k.clock()
	k.now, k.wall = k.moment(reading), reading.Wall.UnixMilli()
	if !reading.Trusted || k.wall < EarliestPlausible {
		if k.current.mapped {
			// Some hours into an outage the kernel calls its clock unsynchronised, but running time is still good.
			k.wall = k.epoch + int64(k.now.Run)
			k.floor, k.leastEpoch = k.wall, k.epoch
		}
		k.raiseGuess()
		return
	}
	k.epoch, k.floor = k.wall-int64(k.now.Run), k.wall
	k.leastEpoch = k.epoch
	switch {
	case !k.current.mapped:
		k.current = mapping{format.Epochs{First: k.epoch, Lowest: k.epoch, Highest: k.epoch}, true}
	case k.epoch < k.current.Lowest-epochSlack:
		k.current.Lowest = k.epoch
	case k.epoch > k.current.Highest+epochSlack:
		k.current.Highest = k.epoch
	case k.wall < k.floorDue:
		return
	}
	k.floorDue = k.wall + floorSlack
	k.view.Put(format.BootKey(k.now.Boot), k.current.Encode())
}

func (k *Keeper) load(boot uint64) (mapping, error) {
	value, found, err := k.view.Get(format.BootKey(boot))
	if !found {
		return mapping{}, err
	}
	epochs, err := format.DecodeEpochs(value)
	return mapping{epochs, true}, err
}

func (k *Keeper) mappingOf(boot uint64) (mapping, error) {
	if boot == k.now.Boot {
		return k.current, nil
	}
	if cached, ok := k.earlier[boot]; ok {
		return cached, nil
	}
	loaded, err := k.load(boot)
	if err != nil {
		return mapping{}, err
	}
	if len(k.earlier) >= cachedBoots {
		clear(k.earlier)
	}
	k.earlier[boot] = loaded
	return loaded, nil
}

// Mapped reports whether the clock was trusted at any time in a boot.
func (k *Keeper) Mapped(boot uint64) (bool, error) {
	m, err := k.mappingOf(boot)
	return m.mapped, err
}

// Age tells how long ago a moment was.
func (k *Keeper) Age(then format.Moment) (Age, error) {
	age := Age{Elapsed: Elapsed(then.Run, k.now.Run), Known: then.Boot == k.now.Boot}
	if age.Known {
		return age, nil
	}
	earlier, err := k.mappingOf(then.Boot)
	if earlier.mapped && k.current.mapped {
		poweredOff := max(0, k.current.Lowest-earlier.Highest)
		age = Age{Elapsed: age.Elapsed + time.Duration(poweredOff)*time.Millisecond, Known: true}
	}
	return age, err
}

// After is the running time at which a delay from now is over.
func (k *Keeper) After(delay time.Duration) uint64 {
	return k.now.Run + uint64(delay.Milliseconds()) + 1
}

// Elapsed is the time between two running times, or zero if they are the wrong way round.
func Elapsed(from, to uint64) time.Duration {
	return time.Duration(max(from, to)-from) * time.Millisecond
}

// Soonest is the earlier of two running times, for which zero means never.
func Soonest(a, b uint64) uint64 {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// Arrival is the receive time of a message that has already waited for a while.
func (k *Keeper) Arrival(nonce uint64, waited time.Duration) format.Arrival {
	lag := min(uint64(waited.Milliseconds()), k.now.Run)
	arrival := format.Arrival{Nonce: nonce, At: format.Moment{Boot: k.now.Boot, Run: k.now.Run - lag}, Wall: k.wall - int64(lag)}
	if k.current.mapped {
		arrival.Basis = format.TimeCertain
	}
	return arrival
}

// Corrected replaces a guessed time, if its boot has been mapped since.
func (k *Keeper) Corrected(received format.Arrival) (format.Arrival, error) {
	if received.Basis != format.TimeGuessed {
		return received, nil
	}
	boot, err := k.mappingOf(received.At.Boot)
	if boot.mapped {
		received.Wall, received.Basis = boot.First+int64(received.At.Run), format.TimeCertain
	}
	return received, err
}
