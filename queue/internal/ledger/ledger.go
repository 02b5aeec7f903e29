// Package ledger counts what became of a destination's messages.
//
// The counters change only through the methods of Book, each of which is one transition of a message. Every
// transition keeps this equation true (TestEveryTransitionKeepsTheBalance):
//
//	Accepted = Delivered + Pending + Parked + the sum of Dropped
package ledger

// DropReason says why a message left the queue undelivered.
type DropReason uint8

// Package queue documents each reason. The values are stored, so new ones go at the end.
const (
	DroppedExpired DropReason = iota
	DroppedSuperseded
	DroppedOverflow
	DroppedDiscarded
	DroppedAmended
	DroppedDamaged
	DroppedAbandoned
	DroppedPurged
	DroppedOffline
	DroppedEmpty
	DroppedThinned
	DroppedStandby
	dropReasons
)

func (r DropReason) String() string {
	return [dropReasons]string{
		"expired", "superseded", "overflow", "discarded", "amended", "damaged", "abandoned", "purged", "offline", "empty", "thinned", "standby",
	}[r]
}

// Ledger is a destination's counters: Accepted = Delivered + Pending + Parked + the sum of Dropped.
type Ledger struct {
	Accepted  uint64
	Delivered uint64
	// Pending includes what is in flight.
	Pending uint64
	Parked  uint64
	Dropped [dropReasons]uint64
	// HeldBack is the part of Pending that thinning keeps out of the lanes for now.
	HeldBack uint64

	// Refused and Duplicates were never accepted. Unheard is the part of Delivered that had no subscriber.
	Refused    uint64
	Duplicates uint64
	Unheard    uint64

	PendingBytes uint64
	ParkedBytes  uint64
	// Lanes counts those that hold something, and WaitingLanes those of them that are backing off.
	Lanes        uint64
	WaitingLanes uint64
}

// InLanes is how many pending messages could be sent now.
func (l Ledger) InLanes() uint64 { return l.Pending - l.HeldBack }

// Balanced reports whether the counters add up.
func (l Ledger) Balanced() bool {
	total := l.Delivered + l.Pending + l.Parked
	for _, dropped := range l.Dropped {
		total += dropped
	}
	return total == l.Accepted
}
