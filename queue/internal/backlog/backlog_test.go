package backlog_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"layover/queue/internal/backlog"
	"layover/queue/internal/format"
	"layover/queue/internal/ledger"
	"layover/queue/internal/turn/turntest"
)

type rig struct {
	*turntest.Rig
	t      *testing.T
	store  *backlog.Store
	record format.Lane
	list   backlog.List
}

func newRig(t *testing.T) *rig {
	r := &rig{Rig: turntest.New(t), t: t}
	r.store = backlog.NewStore(r.Env)
	r.list = r.store.NewGroup(1, "up", new(ledger.Book)).NewList("lane", &r.record, r)
	return r
}

// Touch has nothing to do, since the rig never reads its record back.
func (*rig) Touch() {}

func (r *rig) append(count int) {
	for range count {
		r.list.Append(&backlog.Entry{Entry: format.Entry{Seq: r.TakeSeq(), Payload: make([]byte, 10_000)}}, 0)
	}
}

func (r *rig) save() {
	r.Save(r.store.Snapshot, r.list.Snapshot)
}

func (r *rig) send() (seq uint64) {
	k, err := r.list.NextChunk()
	turntest.Check(r.t, err)
	e := k.NextUnsent()
	r.list.EnterWindow(e)
	return e.Seq
}

func TestMessagesKeepTheirOrderThroughSavesAndRewinds(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	head := uint64(1)
	for range 3000 {
		window := len(r.list.Window())
		switch action := random.IntN(10); {
		case action == 0:
			r.append(1 + random.IntN(4))
		case action == 1:
			r.save()
			r.list.Unload()
		case action == 2:
			r.list.Rewind(random.IntN(window + 1))
		case action < 7 && r.list.HasUnsent():
			turntest.Equal(t, "sent", r.send(), head+uint64(window))
		case window > 0 && r.record.Count > 1:
			r.list.PopHead()
			head++
		}
		turntest.Equal(t, "count", r.record.Count, r.Meta.NextSeq-head)
		turntest.Equal(t, "bytes", r.record.Bytes, 10_000*r.record.Count)
	}
}

func TestDropSparesTheWindow(t *testing.T) {
	r := newRig(t)
	r.append(3)
	r.save()
	r.send()
	k, err := r.list.NextChunk()
	turntest.Check(t, err)
	r.list.Drop(k, func(e *backlog.Entry) bool { return e.Seq < 3 })
	r.list.Rewind(0)
	r.save()
	r.list.Unload()
	turntest.Equal(t, "what is left", fmt.Sprint(r.send(), r.send(), r.list.HasUnsent()), "1 3 false")
}

func TestAnAbandonedLaneIsCollectedLater(t *testing.T) {
	r := newRig(t)
	r.append(300)
	r.save()
	r.append(5)
	count, _ := r.list.Abandon()
	turntest.Equal(t, "abandoned", count, 305)
	turntest.Equal(t, "read to abandon it", r.View.ReadCost, 0)
	deleted := 0
	for _, wantAll := range []bool{false, true} { // it takes two read budgets
		r.store.CollectGarbage(func(string, *format.Entry) { deleted++ })
		r.Save()
		turntest.Equal(t, "all deleted", deleted == 305, wantAll)
	}
	turntest.Equal(t, "records left", r.Saved(format.SpaceChunk)+r.Saved(format.SpaceLaneIndex)+r.Saved(format.SpaceGarbage), 0)
}
