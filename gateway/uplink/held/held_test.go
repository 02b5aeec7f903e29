package held

import (
	"fmt"
	"slices"
	"testing"

	"layover/internal/link"
	"layover/internal/testrig"
	"layover/queue"
)

const office = 7

func open(t *testing.T, store queue.Store) (*Tracker, *queue.Queue) {
	tracker := New()
	q := testrig.Value(queue.Open(store, queue.Options{OnLocalDrop: tracker.Dropped, OnLocalDelivery: tracker.Delivered}))
	testrig.Must(t, tracker.Open(t.Context(), q))
	return tracker, q
}

func TestEndsSurviveARestart(t *testing.T) {
	store := queue.NewMemoryStore()
	tracker, q := open(t, store)
	hold := func(seq uint64, lanes ...string) string {
		var write queue.Write
		for _, lane := range lanes {
			write.Messages = append(write.Messages, queue.Message{Upstream: queue.Local, Lane: lane, Topic: "cmd"})
		}
		id := testrig.Value(q.Commit(t.Context(), write)).ID
		tracker.Follow(id, Command{Office: office, Seq: seq, Lanes: lanes})
		return id
	}
	purge := func(lane string) {
		testrig.Value(q.Purge(t.Context(), queue.Selection{Upstream: queue.Local, Lane: &lane}))
	}
	tracker.Delivered(hold(1, "awake", "asleep"))
	hold(2, "purged", "asleep")
	hold(3, "purged")
	tracker.Follow("lost in a crash", Command{Office: office, Seq: 4, Lanes: []string{"asleep"}})
	tracker.Follow("another office's", Command{Office: office + 1, Seq: 5, Lanes: []string{"asleep"}})
	purge("purged")
	testrig.Must(t, q.Close())

	tracker, q = open(t, store)
	defer q.Close()
	ended, changed := tracker.Ended(office)
	if want := []link.CommandReach{{Seq: 1, Reach: link.ReachSubscriber}, {Seq: 3, Reach: link.ReachPurged}, {Seq: 4}}; !slices.Equal(ended, want) {
		t.Errorf("the ends are %v", ended)
	}
	purge("asleep")
	<-changed
	tracker.Noted(office, ended)
	ended, _ = tracker.Ended(office)
	if !slices.Equal(ended, []link.CommandReach{{Seq: 2, Reach: link.ReachPurged}}) {
		t.Errorf("with the last copy gone, the ends are %v", ended)
	}
}

func TestTheOldestGiveWay(t *testing.T) {
	store := queue.NewMemoryStore()
	tracker, q := open(t, store)
	for seq := range uint64(link.MaxHeld + 10) {
		tracker.Follow(fmt.Sprint(seq), Command{Office: office, Seq: seq, Lanes: []string{"empty"}})
	}
	testrig.Must(t, q.Close())
	tracker, q = open(t, store)
	defer q.Close()
	if ended, _ := tracker.Ended(office); len(ended) != link.MaxHeld || ended[0].Seq != 10 {
		t.Errorf("%d are kept", len(ended))
	}
}
