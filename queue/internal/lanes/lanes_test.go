package lanes_test

import (
	"fmt"
	"testing"
	"time"

	"layover/queue/internal/attempt"
	"layover/queue/internal/backlog"
	"layover/queue/internal/lanes"
	"layover/queue/internal/lanes/lanestest"
	"layover/queue/internal/turn/turntest"
)

func settle(h *lanes.Holder, l *lanes.Lane, e *backlog.Entry, verdict attempt.Verdict) {
	l.Settle(h, e, e.Send.Number, attempt.Outcome{Verdict: verdict, Reason: "because"})
}

func TestAnOutcomeWaitsForThoseBeforeIt(t *testing.T) {
	r, h := lanestest.New(t), new(lanes.Holder)
	r.Queue("a", "1", "2", "3")
	l := r.Lane("a")
	first, second, third := r.Send(h, l), r.Send(h, l), r.Send(h, l)
	settle(h, l, third, attempt.Done)
	settle(h, l, second, attempt.Unsent)
	turntest.Equal(t, "pending before the first outcome", r.Up.Book.InLanes(), 3)
	settle(h, l, first, attempt.Rejected)
	r.Save()
	turntest.Equal(t, "parked", r.Up.Book.Totals().Parked, 1)
	turntest.Equal(t, "sent again", r.Drain("a"), "23")
}

func TestALaneIsLeasedToOneHolder(t *testing.T) {
	r, first, second := lanestest.New(t), &lanes.Holder{MaxLanes: 1}, new(lanes.Holder)
	r.Queue("a", "1", "2")
	r.Queue("b", "3")
	l := r.Lane("a")
	e := r.Send(first, l)
	turntest.Equal(t, "another holder may take it", second.MayTake(l), false)
	turntest.Equal(t, "a full holder may take another lane", first.MayTake(r.Lane("b")), false)
	settle(second, l, e, attempt.Done)
	turntest.Equal(t, "in flight after another holder's outcome", r.Up.Activity().InFlight, 1)
	first.ReturnAll()
	turntest.Equal(t, "once it is returned", r.Drain("a"), "12")
}

func TestAnEvictedLaneComesBackAsItWas(t *testing.T) {
	r, h := lanestest.New(t), new(lanes.Holder)
	r.Up.Attach()
	r.Queue("a", "1", "2")
	before := r.Lane("a")
	settle(h, before, r.Send(h, before), attempt.Retry)
	r.Save()
	inMemory, _ := r.Table.MemoryUse()
	turntest.Equal(t, "lanes in memory", inMemory, 0)
	turntest.Equal(t, "record", fmt.Sprint(r.Lane("a").Record), fmt.Sprint(before.Record))
	turntest.Equal(t, "during its backoff", r.Drain("a"), "")
	r.Save()
	r.Pass(2 * time.Second)
	r.Up.WakeDueLanes()
	turntest.Equal(t, "after it", r.Drain("a"), "12")
}
