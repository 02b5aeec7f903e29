// Package expiry decides when a message is too old to send, and gives the space of such messages back during an outage.
//
// An index lists each chunk that has a message with a lifetime, by the running time at which the first one ends. A
// message that has expired through time powered off is not swept early, but is caught when it is about to be sent.
//
//   - A message is never dropped before its limit, nor swept while it is in flight
//     (TestTheSweepDropsWhatHasExpiredAndIsNotInFlight).
//   - A TTL spares the newest retained message of an upstream's topic. A publisher's Expiry spares nothing
//     (TestOnlyATTLSparesTheNewestRetainedMessage).
package expiry

import (
	"time"

	"layover/queue/internal/boottime"
	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/turn"
)

// firstLiveCheck is when the sweep first looks whether a waiting live message has met an outage. Later checks come at
// doubling intervals. Such a message is pending until it is swept, but it is never sent.
const firstLiveCheck = 2 * time.Second

// Expiry is the state of the sweep.
type Expiry struct {
	env   *turn.Env
	table *lanes.Table
	swept uint64 // the index has no entry before this running time, so a scan can start here
	next  uint64 // the sweep has nothing to do until this running time
}

// New returns a sweep that starts at the front of the index.
func New(env *turn.Env, table *lanes.Table) *Expiry { return &Expiry{env: env, table: table} }

// Lifetime is where a message stands against its limits. It is zero for a message that has none.
type Lifetime struct {
	Age     boottime.Age
	Expired bool
	ttl     time.Duration // its TTL, unless it is spared
}

// Check returns the lifetime of a destination's message.
func (x *Expiry) Check(dest *lanes.Destination, e *format.Entry) (life Lifetime, err error) {
	if e.TTL <= 0 && e.Expiry <= 0 {
		return life, nil
	}
	life.Age, err = x.env.Time.Age(e.Received.At)
	if err != nil {
		return life, err
	}
	life.ttl = e.TTL
	if e.Retain && !dest.Local && e.TTL > 0 && life.Age.Elapsed >= e.TTL {
		newest, err := dest.Newest.NewestSeq(e)
		if err != nil {
			return life, err
		}
		if newest <= e.Seq {
			life.ttl = 0
		}
	}
	limit := shorter(life.ttl, e.Expiry)
	life.Expired = limit > 0 && life.Age.Elapsed >= limit
	if dest.Local && e.Expiry > 0 && !life.Age.Known {
		// Such a message may not be delivered until its age is known. If its boot never had a trusted clock, the age
		// never will be known, and the message would only hold up its lane.
		mapped, err := x.env.Time.Mapped(e.Received.At.Boot)
		if err != nil {
			return life, err
		}
		life.Expired = life.Expired || !mapped
	}
	return life, nil
}

// shorter returns the lower of two limits. A limit of zero or less means no limit.
func shorter(a, b time.Duration) time.Duration {
	return time.Duration(boottime.Soonest(uint64(max(a, 0)), uint64(max(b, 0))))
}

// FirstDue is when the sweep should first look at a message that is being queued, or zero for never.
func (x *Expiry) FirstDue(e *format.Entry) uint64 {
	if e.TTL <= 0 && e.Expiry <= 0 && !e.Live {
		return 0
	}
	return x.due(e, Lifetime{ttl: e.TTL})
}

// due is when the sweep should next look at a message, or zero for never.
func (x *Expiry) due(e *format.Entry, life Lifetime) (due uint64) {
	if limit := shorter(life.ttl, e.Expiry); limit > 0 {
		due = x.wholeSecondAfter(max(limit-life.Age.Elapsed, 0))
	}
	if e.Live {
		waited := boottime.Elapsed(e.Received.At.Run, x.env.Time.Now().Run)
		due = boottime.Soonest(due, x.wholeSecondAfter(max(firstLiveCheck, waited)))
	}
	return due
}

// wholeSecondAfter returns the running time after a delay, rounded up to a whole second. Messages that expire close together
// are then swept together, and their chunk is not rewritten for each one.
func (x *Expiry) wholeSecondAfter(delay time.Duration) uint64 {
	return (x.env.Time.After(delay)/1000 + 1) * 1000
}
