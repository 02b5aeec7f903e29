package queue_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"layover/queue"
)

// callCounter counts what a store is asked to do.
type callCounter struct {
	queue.Store
	reads, changes int
}

func (s *callCounter) Get(key []byte) ([]byte, bool, error) {
	s.reads++
	return s.Store.Get(key)
}

func (s *callCounter) Scan(span queue.Span) (queue.Page, error) {
	s.reads++
	return s.Store.Scan(span)
}

func (s *callCounter) Save(changes []queue.Change) error {
	s.changes += len(changes)
	return s.Store.Save(changes)
}

// countCalls opens the rig's store again, through a counter.
func (r *rig) countCalls() *callCounter {
	r.t.Helper()
	store := &callCounter{Store: r.store}
	var err error
	r.Queue, err = queue.OpenStepped(store, r.options)
	if err != nil {
		r.t.Fatal(err)
	}
	return store
}

// fillAcross queues numbered messages in the lanes that choose gives, a hundred to a save. It returns each lane's payloads.
func (r *rig) fillAcross(count int, choose func(n int) int) map[string][]string {
	queued := map[string][]string{}
	for n := range count {
		m := message(fmt.Sprint(choose(n)), fmt.Sprint(n))
		queued[m.Lane] = append(queued[m.Lane], string(m.Payload))
		r.Submit(writeOf(m), nil)
		if n%100 == 99 {
			r.Step()
		}
	}
	r.Step()
	return queued
}

// drainInBatches delivers all that the upstream has, and returns each lane's payloads.
func (r *rig) drainInBatches() map[string][]string {
	link, delivered := r.Attach("up", queue.LinkOptions{}), map[string][]string{}
	for {
		batch := r.take(link, queue.Budget{Messages: 256, Bytes: 1 << 20})
		if len(batch) == 0 {
			return delivered
		}
		for i := range batch {
			delivered[batch[i].Lane] = append(delivered[batch[i].Lane], string(batch[i].Payload))
		}
		r.settle(link, batch, done)
	}
}

func TestManyLanesCostFewReadsAndChanges(t *testing.T) {
	t.Parallel()
	const lanes, messages = 500, 10_000
	r := newRig(t, queue.Options{Limits: queue.Limits{CachedLanes: 128}})
	check := func(what string, store *callCounter, reads, changes float64) {
		if float64(store.reads) > reads*messages || float64(store.changes) > changes*messages {
			t.Errorf("%s of %d messages took %d reads and %d changes", what, messages, store.reads, store.changes)
		}
	}
	store := r.countCalls()
	queued := r.fillAcross(messages, func(n int) int { return n % lanes })
	check("intake", store, 0.01, 2.2)
	store = r.countCalls()
	equal(t, "delivered", fmt.Sprint(r.drainInBatches()), fmt.Sprint(queued))
	check("a drain", store, 0.3, 1.7) // it is over before scans have grown long
	r.expectNothingStored()
}

func TestMoreLanesThanAnyCacheHoldsKeepTheirOrder(t *testing.T) {
	t.Parallel()
	r, random := newRig(t, queue.Options{Limits: queue.Limits{CachedLanes: 2}}), rand.New(rand.NewPCG(1, 2))
	choose := func(int) int { return random.IntN(300) }
	queued := r.fillAcross(3000, choose)
	r.crash()
	for lane, payloads := range r.fillAcross(3000, choose) {
		queued[lane] = append(queued[lane], payloads...)
	}
	equal(t, "lanes", r.ledger("up").Lanes, uint64(len(queued)))
	equal(t, "delivered", fmt.Sprint(r.drainInBatches()), fmt.Sprint(queued))
	r.expectNothingStored()
}

func TestALaneOfExpiredMessagesIsNotReadInOneTurn(t *testing.T) {
	t.Parallel()
	const messages = 2000
	r := newRig(t, queue.Options{Limits: queue.Limits{CachedLanes: 1}})
	old := message("old", "")
	old.TTL = time.Minute
	r.fill(old, messages, 8000)
	r.publish(message("a", "1"), message("b", "2"))
	r.box.pass(time.Hour)
	link := r.Attach("up", queue.LinkOptions{})
	link.Request(plenty)
	r.Step()
	if expired := r.ledger("up").Dropped[queue.DroppedExpired]; expired == 0 || expired > messages/2 {
		t.Errorf("one turn went through %d messages", expired)
	}
}
