package commandlog

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"layover/gateway/admin/api"
	"layover/internal/link"
	"layover/internal/testrig"
	"layover/mqtt/broker"
	"layover/queue"
)

func storedRecords(t *testing.T, q *queue.Queue) (count, bytes int) {
	testrig.Must(t, q.Records(t.Context(), []byte("g/office/"), func(record queue.Record) error {
		count, bytes = count+1, bytes+len(record.Value)
		return nil
	}))
	return count, bytes
}

func TestTheLogIsBounded(t *testing.T) {
	q := testrig.Value(queue.Open(queue.NewMemoryStore(), queue.Options{}))
	defer q.Close()
	log := New()
	testrig.Must(t, log.Open(t.Context(), q))
	for seq := uint64(1); seq <= 1000; seq++ {
		log.Arrived("boat", seq, fmt.Sprint(seq), strings.Repeat("t", 5000), link.ReachSubscriber)
		if seq%330 == 0 {
			log.Save()
		}
	}
	latest := testrig.Value(log.Latest(t.Context(), "boat"))
	for i, command := range latest {
		if command.ID != fmt.Sprint(1000-i) {
			t.Fatalf("command %d is %s", i, command.ID)
		}
	}
	if count, bytes := storedRecords(t, q); len(latest) != Kept || count != Kept+1 || bytes > 50_000 || log.Outcomes("boat")[api.CommandDelivered] != 1000 {
		t.Errorf("%d are listed, from %d records of %d bytes, and the counts are %v", len(latest), count, bytes, log.Outcomes("boat"))
	}
	testrig.Must(t, log.Forget(t.Context(), "boat"))
	if count, _ := storedRecords(t, q); count > 0 {
		t.Errorf("%d records are left", count)
	}
}

func TestEachCommandCountsOnceAcrossARestart(t *testing.T) {
	q := testrig.Value(queue.Open(queue.NewMemoryStore(), queue.Options{}))
	defer q.Close()
	log := New()
	testrig.Must(t, log.Open(t.Context(), q))
	log.Arrived("boat", 1, "first", "cmd", link.ReachNobody)
	log.Arrived("boat-2", 1, "another site's", "cmd", link.ReachHeld)
	log.Save()

	log = New()
	log.Dropped(queue.LocalDrop{Lane: broker.SiteSession("boat") + "\x00lane", ID: "before it opened", Reason: queue.DroppedExpired})
	log.Dropped(queue.LocalDrop{Lane: "boat\x00lane", ID: "a subscriber's", Reason: queue.DroppedExpired})
	testrig.Must(t, log.Open(t.Context(), q))
	log.Arrived("boat", 1, "first, again", "cmd", link.ReachUnknown)
	log.Arrived("boat", 3, "from a later release", "cmd", 100)
	log.Save()

	want := map[api.CommandState]uint64{api.CommandUnheard: 1, api.CommandExpired: 1, api.CommandArrived: 1}
	latest := testrig.Value(log.Latest(t.Context(), "boat"))
	if !maps.Equal(log.Outcomes("boat"), want) || len(latest) != 3 || latest[2].ID != "first" {
		t.Errorf("the counts are %v, and the list is %+v", log.Outcomes("boat"), latest)
	}
}

func TestAHeldCommandEndsOnce(t *testing.T) {
	q := testrig.Value(queue.Open(queue.NewMemoryStore(), queue.Options{}))
	defer q.Close()
	log := New()
	testrig.Must(t, log.Open(t.Context(), q))
	for seq := uint64(1); seq <= link.MaxHeld+1; seq++ {
		log.Arrived("boat", seq, fmt.Sprint(seq), "cmd", link.ReachHeld)
	}
	for range 2 {
		log.Save()
		log = New()
		testrig.Must(t, log.Open(t.Context(), q))
		log.Ended("boat", []link.CommandReach{{Seq: 1, Reach: link.ReachSubscriber}, {Seq: 2, Reach: link.ReachSubscriber}})
		log.Ended("boat-2", []link.CommandReach{{Seq: 3, Reach: link.ReachSubscriber}})
	}
	want := map[api.CommandState]uint64{api.CommandArrived: 1, api.CommandDelivered: 1, api.CommandHeld: link.MaxHeld - 1}
	latest := testrig.Value(log.Latest(t.Context(), "boat"))
	if ended := latest[link.MaxHeld-1]; !maps.Equal(log.Outcomes("boat"), want) || ended.ID != "2" || ended.State != api.CommandDelivered {
		t.Errorf("the counts are %v, and the last to end is %+v", log.Outcomes("boat"), ended)
	}
	testrig.Must(t, log.Forget(t.Context(), "boat"))
	if count, _ := storedRecords(t, q); count > 0 {
		t.Errorf("%d records are left", count)
	}
}
