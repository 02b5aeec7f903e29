package room_test

import (
	"testing"

	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/lanes/lanestest"
	"layover/queue/internal/room"
	"layover/queue/internal/turn/turntest"
)

// size makes a message count for 100 bytes.
const size = 100 - format.Overhead

type rig struct {
	*lanestest.Rig
	room *room.Room
}

func newRig(t *testing.T, policies map[string]room.Policy) rig {
	r := rig{Rig: lanestest.New(t)}
	r.Table.Destination(format.Local)
	r.room = room.New(r.Env, r.Table)
	r.room.SetPolicies(0, func(dest *lanes.Destination) room.Policy { return policies[dest.Name] })
	return r
}

// offer queues those of count messages that fit.
func (r rig) offer(lane string, priority, count int) (admitted int) {
	for range count {
		l := r.Lane(lane)
		if r.room.Admit(l, size, priority, lane) {
			l.Accept(r.Entry(format.Entry{Payload: make([]byte, size)}), lanes.Placing{Priority: priority})
			admitted++
		}
		r.Save()
	}
	return admitted
}

func TestTheLastTenthIsForSmallLanes(t *testing.T) {
	r := newRig(t, map[string]room.Policy{"up": {MaxBytes: 10_000}})
	turntest.Equal(t, "admitted of a flood", r.offer("big", 0, 200), 90)
	turntest.Equal(t, "full", r.room.Full(r.Up), true)
	turntest.Equal(t, "admitted from one other producer", r.offer("small", 0, 20), 5)
	turntest.Equal(t, "pending", r.Up.Book.InLanes(), 95)
	r.Drain("big")
	turntest.Equal(t, "full after a drain", r.room.Full(r.Up), false)
}

func TestDroppingTakesFromTheLowestPriority(t *testing.T) {
	r := newRig(t, map[string]room.Policy{"up": {MaxBytes: 10_000, DropOldest: true}})
	r.offer("high", 1, 60)
	r.offer("low", 0, 40)
	turntest.Equal(t, "admitted", r.offer("high", 1, 20), 20)
	turntest.Equal(t, "left at the high priority", r.Lane("high").Record.Count, 80)
	turntest.Equal(t, "within the share", r.Up.DiskUse() <= 10_000, true)
}

func TestLocalBorrowsWhatUpstreamsLeave(t *testing.T) {
	r := newRig(t, map[string]room.Policy{"up": {MaxBytes: 10_000}, format.Local: {MaxBytes: 1000}})
	local := r.Table.Destination(format.Local)
	turntest.Equal(t, "beside an empty upstream", r.room.Limit(local), 11_000)
	r.offer("a", 0, 30)
	turntest.Equal(t, "beside a backlog", r.room.Limit(local), 8000)
}
