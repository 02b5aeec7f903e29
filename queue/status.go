package queue

import (
	"time"

	"layover/queue/internal/ledger"
)

// DropReason says why a message left the queue undelivered.
type DropReason = ledger.DropReason

const (
	// DroppedExpired: its TTL or its publisher's expiry ran out.
	DroppedExpired = ledger.DroppedExpired
	// DroppedSuperseded: a newer message on its topic replaced it.
	DroppedSuperseded = ledger.DroppedSuperseded
	// DroppedOverflow: there was no room for it, or it had to make room.
	DroppedOverflow = ledger.DroppedOverflow
	// DroppedDiscarded: an operator removed it.
	DroppedDiscarded = ledger.DroppedDiscarded
	// DroppedAmended: an operator replaced it with a corrected message.
	DroppedAmended = ledger.DroppedAmended
	// DroppedDamaged: the store no longer has it whole.
	DroppedDamaged = ledger.DroppedDamaged
	// DroppedAbandoned: its Local consumer went away for good, or cannot take it.
	DroppedAbandoned = ledger.DroppedAbandoned
	// DroppedPurged: an operator's purge removed it.
	DroppedPurged = ledger.DroppedPurged
	// DroppedOffline: it was live, and its upstream was not connected.
	DroppedOffline = ledger.DroppedOffline
	// DroppedEmpty: it held nothing that its upstream can store.
	DroppedEmpty = ledger.DroppedEmpty
	// DroppedThinned: its Thinning left it out.
	DroppedThinned = ledger.DroppedThinned
	// DroppedStandby: it waited for a standby, and the main upstream has delivered it.
	DroppedStandby = ledger.DroppedStandby
)

// Ledger is a destination's counters: Accepted = Delivered + Pending + Parked + the sum of Dropped.
type Ledger = ledger.Ledger

// UpstreamStatus is a destination's ledger and state.
type UpstreamStatus struct {
	Ledger
	InFlight int
	Pause    Pause
	// Used is how many bytes count against the destination's share, and MaxBytes is that share. For Local, MaxBytes includes
	// what it may borrow from the upstreams.
	Used, MaxBytes int64
	// Intake is all that has been added to Used since Open.
	Intake int64
	// Full is true from a refusal for lack of room until there is room again.
	Full bool
	// NoRoom repeats Policy.NoRoom.
	NoRoom bool
	// LastRetry is why a lane last had to back off.
	LastRetry string
	// ResendDue is set from NoteStateLost until ResendRetained has finished.
	ResendDue bool
	// MayHaveRaised is set whenever Outlook.Raised would be, and seldom otherwise.
	MayHaveRaised bool
}

// Status is a snapshot of the queue's counters. Its map must not be changed.
type Status struct {
	// Upstreams has every destination that is configured or has ever held a message, Local included.
	Upstreams map[string]UpstreamStatus
	// StoreError is the failure of the last save, or of a read in the last minute.
	StoreError error
	// Saves counts the successful saves since Open.
	Saves uint64
	// Turns counts the writer's turns. It rises at least every second or two unless the store hangs.
	Turns uint64
	// Generation rises as messages are queued.
	Generation uint64
	// ClockTrusted says whether the wall clock can be believed.
	ClockTrusted bool
	// TimeFloor is the latest time that was ever trusted; zero if none was. It is never later than now.
	TimeFloor time.Time
}

func (c *core) status() Status {
	status := Status{
		Upstreams:    make(map[string]UpstreamStatus, len(c.table.Destinations())),
		StoreError:   c.saveError,
		Turns:        c.turns,
		Generation:   c.env.Meta.NextChunk,
		Saves:        c.saves,
		ClockTrusted: c.env.Time.Trusted(),
	}
	recent, readError := c.env.LastReadError()
	if c.options.ReadOnly || status.StoreError == nil && recent {
		status.StoreError = readError
	}
	if floor := c.env.Time.Floor(); floor != 0 {
		status.TimeFloor = time.UnixMilli(floor)
	}
	for _, dest := range c.table.Destinations() {
		activity := dest.Activity()
		status.Upstreams[dest.Name] = UpstreamStatus{
			Ledger: dest.Book.Totals(), Pause: dest.Pause(), ResendDue: dest.Newest.ResendDue(), MayHaveRaised: dest.MayHaveRaised(),
			InFlight: activity.InFlight, Intake: activity.Intake, LastRetry: activity.LastRetry,
			Used: dest.DiskUse(), MaxBytes: c.room.Limit(dest), Full: c.room.Full(dest), NoRoom: c.room.NoRoom(dest),
		}
	}
	return status
}
