package queue_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"layover/queue"
)

func openWith(t *testing.T, store queue.Store, messages ...queue.Message) *queue.Queue {
	t.Helper()
	q, err := queue.Open(store, queue.Options{})
	for _, m := range messages {
		q.Submit(writeOf(m), nil)
	}
	if err == nil {
		_, err = q.Commit(t.Context(), queue.Write{})
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { q.Close() })
	return q
}

// peek takes one batch, and gives it back.
func peek(t *testing.T, q *queue.Queue, budget queue.Budget) (batch []queue.Delivery, payloads []string) {
	t.Helper()
	link := q.Attach("up", queue.LinkOptions{})
	defer link.Close()
	budget.Messages, budget.Bytes = 1<<20, 1<<30
	batch, err := link.Take(t.Context(), budget)
	if err != nil {
		t.Fatal(err)
	}
	for _, d := range batch {
		payloads = append(payloads, string(d.Payload))
	}
	slices.Sort(payloads)
	return batch, payloads
}

func receivedAs(d *queue.Delivery, verdict queue.Verdict) queue.Received {
	return queue.Received{Lane: d.Lane, Nonce: d.Nonce, Seq: d.Seq, Outcome: queue.Outcome{Verdict: verdict, Reason: "said so"}}
}

func TestSettleReceivedKeepsEachLaneUnbroken(t *testing.T) {
	t.Parallel()
	expired := message("a", "expired")
	expired.TTL = 300 * time.Millisecond
	q := openWith(t, queue.NewMemoryStore(), message("a", "done"), expired, message("a", "rejected"), message("a", "unsent"),
		message("a", "behind"), message("b", "other nonce"))
	batch, _ := peek(t, q, queue.Budget{})
	received := []queue.Received{{Lane: "gone", Seq: 1, Outcome: queue.Outcome{Verdict: queue.Done}}}
	for i := range batch {
		switch d := &batch[i]; string(d.Payload) {
		case "done", "behind":
			received = append(received, receivedAs(d, queue.Done))
		case "rejected":
			received = append(received, receivedAs(d, queue.Rejected))
		case "other nonce":
			d.Nonce++
			received = append(received, receivedAs(d, queue.Done))
		}
	}
	time.Sleep(expired.TTL + 10*time.Millisecond)
	err := q.SettleReceived(t.Context(), "up", received, nil)
	_, left := peek(t, q, queue.Budget{})
	ledger := q.Status().Upstreams["up"]
	if err != nil || !slices.Equal(left, []string{"behind", "other nonce", "unsent"}) || ledger.Delivered != 1 || ledger.Parked != 1 || !ledger.Balanced() {
		t.Errorf("%v are left, with %+v: %v", left, ledger, err)
	}
}

func TestSettleReceivedGoesOnOverSeveralTurns(t *testing.T) {
	t.Parallel()
	var messages []queue.Message
	for n := range 600 {
		messages = append(messages, message(strconv.Itoa(n%3), string(make([]byte, 10_000))))
	}
	store := queue.NewMemoryStore()
	q := openWith(t, store, messages...)
	var received []queue.Received
	for link := q.Attach("up", queue.LinkOptions{}); len(received) < len(messages); {
		batch, err := link.Take(t.Context(), queue.Budget{Messages: 100, Bytes: 1 << 20})
		if err != nil {
			t.Fatal(err)
		}
		for i := range batch {
			received = append(received, receivedAs(&batch[i], queue.Done))
		}
	}
	q.Close()
	q = openWith(t, store)
	err := q.SettleReceived(t.Context(), "up", received, nil)
	if ledger := q.Status().Upstreams["up"]; err != nil || ledger.Pending != 0 || ledger.Delivered != 600 {
		t.Errorf("the ledger is %+v: %v", ledger, err)
	}
}

func TestABudgetCanLeaveLanesOut(t *testing.T) {
	t.Parallel()
	alarm := message("alarm", "alarm")
	alarm.Priority = 1
	q := openWith(t, queue.NewMemoryStore(), message("a", "a"), message("b", "b"), alarm)
	_, busy := peek(t, q, queue.Budget{Busy: true})
	_, except := peek(t, q, queue.Budget{Except: []string{"a", "alarm"}})
	if !slices.Equal(busy, []string{"alarm"}) || !slices.Equal(except, []string{"b"}) {
		t.Errorf("Busy gave %v, and Except %v", busy, except)
	}
}
