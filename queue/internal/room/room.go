// Package room decides whether a message fits its destination's share of the disk, and what to drop if the policy is to
// make room.
//
//   - Unless it drops the oldest, an upstream never loses a message for room. The last tenth of its share is kept for
//     small lanes (TestTheLastTenthIsForSmallLanes).
//   - Dropping takes from the lowest priority first, and spares what is in flight and each topic's newest retained
//     message (TestDroppingTakesFromTheLowestPriority).
//   - A share that shrinks does not wipe the backlog, because another program may have filled the disk for a moment.
//   - Local lanes may borrow what the upstreams leave unused. Nothing is refused or dropped for them unless their owner
//     calls Trim (TestLocalBorrowsWhatUpstreamsLeave).
package room

import (
	"hash/crc32"

	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/turn"
)

// maxProducers bounds how many producers share.reserveTaken keeps track of.
const maxProducers = 4096

// Policy has the fields of queue.Policy that concern room. Its zero value is no limit.
type Policy struct {
	MaxBytes   int64
	DropOldest bool
	NoRoom     bool
}

// Room is the shares of all destinations.
type Room struct {
	env    *turn.Env
	table  *lanes.Table
	shares []*share // by Destination.Index
	total  int64    // what the destinations may hold together
}

// share is one destination's policy and state.
type share struct {
	Policy
	full bool
	// reserveTaken is what each producer has taken of the last tenth.
	reserveTaken map[string]int64
	// overdraft is how far a big message went over the limit. The next messages drop that much more.
	overdraft int64
}

// New returns a room in which no destination has a limit.
func New(env *turn.Env, table *lanes.Table) *Room { return &Room{env: env, table: table} }

func (r *Room) share(dest *lanes.Destination) *share {
	for len(r.shares) <= dest.Index {
		r.shares = append(r.shares, &share{})
	}
	return r.shares[dest.Index]
}

// SetPolicies gives each destination a policy, and sets the total that they may hold together. The total is at least the sum of
// the shares. If the shares shrink, it stays a little above what is already held, but that allowance stops at maxTotal. A
// maxTotal of zero is no limit.
func (r *Room) SetPolicies(maxTotal int64, policyOf func(*lanes.Destination) Policy) {
	for _, dest := range r.table.Destinations() {
		r.share(dest).Policy = policyOf(dest)
	}
	shares, used := r.sum()
	if r.total == 0 {
		r.total = used
	}
	if maxTotal > 0 {
		r.total = min(r.total, maxTotal)
	}
	r.total = max(shares, min(r.total, used+used/20))
}

// sum adds up the shares, and what is held against them.
func (r *Room) sum() (shares, used int64) {
	for _, dest := range r.table.Destinations() {
		if limit := r.share(dest).MaxBytes; limit > 0 {
			shares, used = shares+limit, used+dest.DiskUse()
		}
	}
	return shares, used
}

// Limit is what a destination may hold, or zero for no limit. Local's includes what it may borrow.
func (r *Room) Limit(dest *lanes.Destination) int64 {
	limit := r.share(dest).MaxBytes
	if !dest.Local || limit == 0 {
		return limit
	}
	_, used := r.sum()
	return max(limit, r.total-(used-dest.DiskUse()))
}

// Full reports whether a message has not fitted, and room has not returned since. Room counts as returned only when
// there is enough of it to be worth a device's reconnecting.
func (r *Room) Full(dest *lanes.Destination) bool {
	s := r.share(dest)
	s.full = s.full && (s.NoRoom || s.MaxBytes > 0 && dest.DiskUse() > s.MaxBytes/10*8)
	return s.full
}

// NoRoom reports whether a destination's policy refuses every message.
func (r *Room) NoRoom(dest *lanes.Destination) bool { return r.share(dest).NoRoom }

// Admit reports whether a message of some size and priority fits in a lane. It first drops others if that is the policy.
func (r *Room) Admit(l *lanes.Lane, size, priority int, producer string) (fits bool) {
	s, needed := r.share(l.Dest), int64(size+format.Overhead)
	switch {
	case l.Dest.Local:
		return true
	case s.NoRoom:
	case s.MaxBytes == 0:
		return true
	case s.DropOldest:
		fits = l.Dest.DiskUse()+needed <= s.MaxBytes || needed <= s.MaxBytes && r.makeRoom(s, l, priority, needed)
		l.SetProducer(uint64(crc32.ChecksumIEEE([]byte(producer))))
	default:
		fits = s.admit(l, needed, producer)
	}
	s.full = s.full || !fits
	return fits
}

// admit reports whether a message fits a share that refuses messages when it is full. The last tenth of the share is a reserve
// for small lanes: those that hold no more than an even part of the other nine tenths. A producer is refused once it has taken
// more of the reserve than would be left for others, however many lanes it starts.
func (s *share) admit(l *lanes.Lane, needed int64, producer string) bool {
	use, reserveFrom := l.Dest.DiskUse()+needed, s.MaxBytes/10*9
	if use <= reserveFrom {
		s.reserveTaken = nil
		return true
	}
	if use > s.MaxBytes || l.DiskUse() > reserveFrom/int64(l.Dest.Book.Lanes()+1) || s.reserveTaken[producer] > s.MaxBytes-use {
		return false
	}
	if s.reserveTaken == nil || len(s.reserveTaken) >= maxProducers {
		s.reserveTaken = map[string]int64{}
	}
	s.reserveTaken[producer] += needed
	return true
}

// AdmitResend reports whether a retained value of some size may be queued again. Resends take only the first half of a
// share, so that they push out no new message. One always fits in an upstream that has nothing pending.
func (r *Room) AdmitResend(dest *lanes.Destination, size int) bool {
	s := r.share(dest)
	return !s.NoRoom && (s.MaxBytes <= 0 || dest.Book.InLanes() == 0 || dest.DiskUse()+int64(size+format.Overhead) <= s.MaxBytes/2)
}
