package queue_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"layover/queue"
)

func countIn(batch []queue.Delivery, lane string) (count int) {
	for _, delivery := range batch {
		if delivery.Lane == lane {
			count++
		}
	}
	return count
}

func TestBacklogDrainsInArrivalOrder(t *testing.T) {
	r := newRig(t, queue.Options{Limits: queue.Limits{CachedLanes: 20}})
	for n := range 3000 {
		r.publish(message(fmt.Sprint(n*7%500), strconv.Itoa(n)))
	}
	r.crash()
	sent := r.serve(acceptAll)
	equal(t, "sent", len(sent), 3000)
	for n, delivery := range sent {
		equal(t, "position", string(delivery.Payload), strconv.Itoa(n))
	}
	r.expectNothingStored()
}

func TestQuietLaneGoesAheadOfABacklog(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.fill(message("busy", ""), 2000, 160)
	r.publish(message("earlier", "reading"))
	link := r.Attach("up", queue.LinkOptions{})
	few := queue.Budget{Messages: 4, Bytes: 9999}
	equal(t, "a short lane from the outage", countIn(r.take(link, few), "earlier"), 1)
	r.publish(message("quiet", "alarm"))
	equal(t, "a lane that has just woken", countIn(r.take(link, few), "quiet"), 1)
}

func TestWokenLanesTakeAtMostHalf(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.fill(message("busy", ""), 2000, 160)
	link := r.Attach("up", queue.LinkOptions{})
	for lane := range 500 {
		r.fill(message(fmt.Sprintf("%04d", lane), ""), 1, 160)
	}
	var sent []queue.Delivery
	for range 200 {
		sent = append(sent, r.take(link, queue.Budget{Messages: 1})...)
	}
	equal(t, "the backlog's part of 200", countIn(sent, "busy"), 100)
}

func TestLowPriorityIsSlowedButNotStarved(t *testing.T) {
	r := newRig(t, queue.Options{})
	low, high := message("low", ""), message("high", "")
	low.Priority, high.Priority = -1, 5
	r.fill(low, 3000, 160)
	r.fill(high, 3000, 160)
	r.crash()
	sent := r.serve(acceptAll)
	equal(t, "low among the first 200", countIn(sent[:200], "low"), 0)
	if got := countIn(sent[:3000], "low"); got < 200 || got > 400 {
		t.Fatalf("the low priority had %d of the first 3,000; want about one in nine", got)
	}
}

func TestRaisedOnlyLeavesBulkOnDisk(t *testing.T) {
	r := newRig(t, queue.Options{})
	alarm := message("alarm", "fire")
	alarm.Priority = 1
	r.publish(message("bulk", "1"), alarm)
	r.expect(r.take(r.Attach("up", queue.LinkOptions{}), queue.Budget{Messages: 9, Bytes: 999, RaisedOnly: true}), "fire")
}

func TestLinksKeepToTheirLimitsAndLeases(t *testing.T) {
	r := newRig(t, queue.Options{})
	for _, lane := range []string{"a", "b", "c"} {
		r.publish(message(lane, lane+"1"), message(lane, lane+"2"), message(lane, lane+"3"))
	}
	narrow := r.Attach("up", queue.LinkOptions{Lanes: 2, LaneWindow: 2})
	r.expect(r.take(narrow, plenty), "a1 a2 b1 b2")
	wide := r.Attach("up", queue.LinkOptions{})
	r.expect(r.take(wide, queue.Budget{Messages: 9, Bytes: 7}), "c1 c2")
	r.expect(r.take(wide, queue.Budget{Messages: 9, Bytes: 1}), "c3")
	r.expect(r.take(wide, plenty), "")
	narrow.Close()
	r.expect(r.take(wide, plenty), "a1 a2 a3 b1 b2 b3")
}

// countingStore counts reads.
type countingStore struct {
	queue.Store
	reads int
}

func (s *countingStore) Get(key []byte) ([]byte, bool, error) {
	s.reads++
	return s.Store.Get(key)
}

func (s *countingStore) Scan(span queue.Span) (queue.Page, error) {
	s.reads++
	return s.Store.Scan(span)
}

func TestMemoryAndStartDoNotGrowWithTheBacklog(t *testing.T) {
	const cached, window = 50, 100
	var readsAtStart []int
	for _, lanes := range []int{200, 5000} {
		r := newRig(t, queue.Options{Limits: queue.Limits{CachedLanes: cached}})
		check := func() {
			if inMemory, bytes := r.InMemory(); inMemory > cached+window || bytes > 1<<20 {
				t.Fatalf("%d of %d lanes, and %d bytes, are in memory", inMemory, lanes, bytes)
			}
		}
		for lane := range lanes {
			r.fill(message(fmt.Sprint(lane), ""), 2, 1000)
			check()
		}
		counted := &countingStore{Store: r.memory}
		var err error
		if r.Queue, err = queue.OpenStepped(counted, r.options); err != nil {
			t.Fatal(err)
		}
		r.publish(message("new", "x"))
		readsAtStart = append(readsAtStart, counted.reads)

		link := r.Attach("up", queue.LinkOptions{})
		for r.ledger("up").Pending > 0 {
			batch := r.take(link, queue.Budget{Messages: window, Bytes: 1 << 20})
			check()
			r.settle(link, batch, done)
		}
	}
	if len(slices.Compact(readsAtStart)) != 1 {
		t.Fatalf("reads up to the first confirmation differ with the backlog: %v", readsAtStart)
	}
}
