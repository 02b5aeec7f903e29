package queue_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"layover/queue"
)

func (r *rig) duplicate(write queue.Write) bool {
	r.t.Helper()
	receipt, err := r.commit(write)
	if err != nil {
		r.t.Fatal(err)
	}
	return receipt.Duplicate
}

func withID(id string, messages ...queue.Message) queue.Write {
	return queue.Write{ID: id, Messages: messages}
}

func TestIDsRiseAcrossRestartsUnderANewPrefix(t *testing.T) {
	r := newRig(t, queue.Options{})
	first, _ := r.commit(writeOf(message("a", "1")))
	r.crash()
	second, _ := r.commit(writeOf(message("a", "2")))
	prefix1, seq1, _ := strings.Cut(first.ID, "-")
	prefix2, seq2, _ := strings.Cut(second.ID, "-")
	if len(prefix1) != 16 || prefix1 == prefix2 || seq1 != "1" || seq2 != "2" {
		t.Fatalf("ids %s and %s", first.ID, second.ID)
	}
}

func TestOwnIDIsRememberedWhilePendingAndForAWhileAfter(t *testing.T) {
	r := newRig(t, queue.Options{Limits: queue.Limits{RememberedIDs: 3}})
	others := 0
	more := func(count int) {
		for range count {
			others++
			equal(t, "another id", r.duplicate(withID(strconv.Itoa(others), message("b", "x"))), false)
		}
	}
	mine := withID("mine", message("a", "1"))
	equal(t, "the first time", r.duplicate(mine), false)
	equal(t, "with another payload", r.duplicate(withID("mine", message("a", "2"))), false)
	more(10)
	r.crash()
	equal(t, "while pending", r.duplicate(mine), true)
	equal(t, "its id", r.serve(acceptAll)[0].ID, "mine")

	equal(t, "long after", r.duplicate(mine), false)
	r.serve(acceptAll)
	more(3)
	equal(t, "within the next three", r.duplicate(mine), true)
	more(1)
	equal(t, "after four", r.duplicate(mine), false)
	equal(t, "duplicates counted", r.ledger("up").Duplicates, 2)
	r.serve(acceptAll)
	equal(t, "ids still indexed", r.keysIn('d'), 4)
}

func TestOnceHoldsAcrossACrashUntilItsRecordIsDeleted(t *testing.T) {
	r := newRig(t, queue.Options{})
	write := queue.Write{Messages: []queue.Message{message("a", "1")}, Once: []byte("packet 7")}
	equal(t, "the first time", r.duplicate(write), false)
	r.crash()
	equal(t, "after the crash", r.duplicate(write), true)
	r.duplicate(queue.Write{Records: []queue.Change{{Key: write.Once, Delete: true}}})
	equal(t, "after its release", r.duplicate(write), false)
	equal(t, "accepted", r.ledger("up").Accepted, 2)
}

func TestRecordsAreReadByKeyAndByPageSavedOrNot(t *testing.T) {
	r := newRig(t, queue.Options{})
	key := func(n int) []byte { return fmt.Appendf(nil, "r/%04d", n) }
	var puts, changes []queue.Change
	for n := range 900 {
		puts = append(puts, queue.Change{Key: key(n), Value: []byte("old")})
		changes = append(changes, queue.Change{Key: key(n), Value: []byte("new"), Delete: n < 600})
	}
	r.duplicate(queue.Write{Records: append(puts, queue.Change{Key: []byte("s")})})
	r.store.FailSaves(errDisk)
	r.Submit(queue.Write{Records: changes}, nil)
	var seen []string
	r.During(func() {
		if _, found, err := r.Record(t.Context(), key(5)); found || err != nil {
			t.Errorf("a deleted record: %v, %v", found, err)
		}
		_ = r.Records(t.Context(), []byte("r/"), func(record queue.Record) error {
			seen = append(seen, string(record.Key)+string(record.Value))
			return nil
		})
	})
	equal(t, "records", fmt.Sprint(len(seen), seen[0], seen[299]), "300r/0600newr/0899new")
}

func TestFailedReadIsAnErrorNotAnEmptyQueue(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.publish(message("a", "1"))
	r.crash()
	r.store.FailReads(errDisk)
	if _, err := queue.Open(r.store, r.options); !errors.Is(err, errDisk) {
		t.Fatalf("Open: %v", err)
	}
	if _, err := r.commit(writeOf(message("a", "refused"))); !errors.Is(err, errDisk) {
		t.Fatalf("a write to a lane that cannot be read: %v", err)
	}
	r.expect(r.serve(acceptAll), "")
	equal(t, "shown in the status", errors.Is(r.Status().StoreError, errDisk), true)
	r.store.FailReads(nil)
	r.expect(r.serve(acceptAll), "1")
}

func TestUnsavedBytesAreBounded(t *testing.T) {
	r := newRig(t, queue.Options{Limits: queue.Limits{UnsavedBytes: 10_000}})
	r.store.FailSaves(errDisk)
	for range 100 {
		_, err := r.commit(writeOf(message("a", strings.Repeat("x", 1000))))
		equal(t, "not confirmed", errors.Is(err, queue.ErrNotConfirmed), true)
	}
	ledger := r.ledger("up")
	equal(t, "accepted, refused", [2]uint64{ledger.Accepted, ledger.Refused}, [2]uint64{10, 90})
	r.store.FailSaves(nil)
	r.Step()
	receipt, _ := r.commit(writeOf(message("a", "x")))
	equal(t, "the refused took no number", strings.HasSuffix(receipt.ID, "-11"), true)
}

func TestFullUpstreamRefusesItsBiggestLaneFirstAndNoOtherUpstream(t *testing.T) {
	r := newRig(t, queue.Options{Upstreams: map[string]queue.Policy{"up": {MaxBytes: 100_000}}})
	r.fill(message("runaway", ""), 200, 1000)
	equal(t, "full", r.ledger("up").Full, true)
	r.publish(message("quiet", strings.Repeat("x", 1000)))

	elsewhere := message("runaway", "x")
	elsewhere.Upstream = "other"
	gate := &queue.Gate{}
	alone := queue.Write{Messages: []queue.Message{message("runaway", strings.Repeat("x", 1000))}, Once: []byte("once"), Gate: gate}
	refused := r.ledger("up").Refused
	_, err := r.commit(queue.Write{Messages: append(alone.Messages, elsewhere), Gate: gate})
	equal(t, "the error of a write that another upstream has stored", err, nil)
	equal(t, "the other upstream's copy", r.ledger("other").Pending, 1)
	equal(t, "missing, refused", [2]uint64{r.ledger("up").Dropped[queue.DroppedOverflow], r.ledger("up").Refused}, [2]uint64{1, refused})
	_, err = r.commit(alone)
	equal(t, "the error of one that none has", err, queue.ErrFull)

	r.serve(acceptAll)
	equal(t, "full after the drain", r.ledger("up").Full, false)
	_, err = r.commit(queue.Write{Messages: []queue.Message{message("quiet", "x")}, Gate: gate})
	equal(t, "behind the shut gate", err, queue.ErrFull)
	_, err = r.commit(queue.Write{Messages: []queue.Message{elsewhere}, Gate: gate})
	equal(t, "behind it, for another upstream", err, nil)
	_, err = r.commit(queue.Write{Messages: []queue.Message{message("quiet", "x")}, Gate: gate, PassGate: true})
	equal(t, "past it", err, nil)
	alone.Gate = nil
	equal(t, "a refused write is no duplicate", r.duplicate(alone), false)
}

func TestLatestOnlyKeepsOneForEachTopic(t *testing.T) {
	r := newRig(t, queue.Options{})
	latest := func(topic, payload string) queue.Message {
		return queue.Message{Upstream: "up", Lane: "device", Topic: topic, Payload: []byte(payload), LatestOnly: true}
	}
	r.publish(message("device", "kept"), latest("t", "t1"), latest("h", "h1"))
	link := r.Attach("up", queue.LinkOptions{})
	r.expect(r.take(link, queue.Budget{Messages: 2, Bytes: 999}), "kept t1")
	r.publish(latest("t", "t2"), latest("h", "h2"))
	r.crash()
	r.fill(latest("t", ""), 50, 1)
	equal(t, "pending", r.ledger("up").Pending, 4)
	r.expect(r.serve(acceptAll), "kept h2 49")
	equal(t, "superseded", r.ledger("up").Dropped[queue.DroppedSuperseded], 52)
	equal(t, "records of the newest", r.keysIn('t'), 0)
	r.expectNothingStored()
}

func TestDroppedLaneStartsAfresh(t *testing.T) {
	r := newRig(t, queue.Options{})
	for range 100 {
		r.publish(local("session", "old"))
	}
	link := r.Attach(queue.Local, queue.LinkOptions{Lane: "session"})
	out := r.take(link, queue.Budget{Messages: 3, Bytes: 999})
	r.Submit(writeOf(local("session", "old, and unsaved")), nil)
	r.DropLane(queue.Local, "session", queue.DroppedAbandoned)
	r.publish(local("session", "new"))
	fresh := r.take(link, plenty)
	r.settle(link, out, done)
	r.expect(fresh, "new")
	equal(t, "delivered by stale outcomes", r.ledger(queue.Local).Delivered, 0)
	r.settle(link, fresh, done)
	equal(t, "abandoned", r.ledger(queue.Local).Dropped[queue.DroppedAbandoned], 101)
	r.expectNothingStored()
}

func TestMissingChunkIsCountedAndTheRestDelivered(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.publish(message("a", "1"), message("a", "2"), message("a", "3"))
	_ = r.memory.Save([]queue.Change{{Key: []byte("c\x00\x00\x00\x00\x00\x00\x00\x02"), Delete: true}})
	r.crash()
	r.expect(r.serve(acceptAll), "1 3")
	equal(t, "damaged", r.ledger("up").Dropped[queue.DroppedDamaged], 1)
	r.expectNothingStored()
}

// Reads after a failed save are served from that save's own bytes, which later saves must leave alone.
func TestWhatIsReadAfterAFailedSaveStaysIntact(t *testing.T) {
	t.Parallel()
	r := newRig(t, queue.Options{})
	overwrite := func() {
		for range 3 {
			r.publish(message("other", strings.Repeat("x", 2000)))
		}
	}
	overwrite()
	r.store.FailSaves(errDisk)
	r.fill(message("a", ""), 3, 1)
	r.store.FailSaves(nil)
	batch := r.take(r.Attach("up", queue.LinkOptions{}), plenty)
	overwrite()
	r.expect(batch[3:], "0 1 2")
}
