package queue_test

import (
	"fmt"
	"testing"

	"layover/queue"
)

func TestStalledConsumersDoNotSlowAnotherDestination(t *testing.T) {
	for _, stalled := range []string{queue.Local, "other"} {
		r := newRig(t, queue.Options{})
		for number := range 10 {
			r.publish(message("a", fmt.Sprint(number)))
		}
		for number := range 5 {
			big := queue.Message{Upstream: stalled, Lane: fmt.Sprint(number), Payload: make([]byte, 4<<20)}
			r.publish(big)
			link := r.Attach(stalled, queue.LinkOptions{Lane: big.Lane})
			equal(t, "taken, and never settled", len(r.take(link, queue.Budget{Messages: 1})), 1)
		}
		r.expect(r.take(r.Attach("up", queue.LinkOptions{}), plenty), "0 1 2 3 4 5 6 7 8 9")
	}
}

// scanMeter counts the bytes that scans return.
type scanMeter struct {
	queue.Store
	scanned func(bytes int)
}

func (m scanMeter) Scan(span queue.Span) (queue.Page, error) {
	page, err := m.Store.Scan(span)
	for _, record := range page.Records {
		m.scanned(len(record.Value))
	}
	return page, err
}

func TestAWalkPassesOverAnotherBacklogInShortTurns(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.fill(queue.Message{Upstream: "other", Lane: "a"}, 400, 30_000)
	r.publish(message("a", "wanted"))

	byTurn := map[uint64]int{}
	var err error
	r.Queue, err = queue.OpenStepped(scanMeter{r.store, func(bytes int) { byTurn[r.Status().Turns] += bytes }}, r.options)
	if err != nil {
		t.Fatal(err)
	}
	r.expectSelected(queue.Selection{Upstream: "up"}, "wanted")
	for turn, bytes := range byTurn {
		if bytes > 3<<20 {
			t.Fatalf("turn %d read %d bytes", turn, bytes)
		}
	}
}
