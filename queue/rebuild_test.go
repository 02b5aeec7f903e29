package queue_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"layover/queue"
)

func (r *rig) allRecords() []queue.Record {
	page, _ := r.memory.Scan(queue.Span{From: []byte{0}, To: []byte{0xff}, MaxRecords: 1 << 30, MaxBytes: 1 << 30})
	return page.Records
}

// lose deletes every record of some key spaces.
func (r *rig) lose(spaces string) {
	for _, record := range r.allRecords() {
		if strings.Contains(spaces, string(record.Key[0])) {
			_ = r.memory.Save([]queue.Change{{Key: record.Key, Delete: true}})
		}
	}
}

// resurrect brings back the earlier records of some key spaces that have been deleted since.
func (r *rig) resurrect(earlier []queue.Record, spaces string) {
	for _, record := range earlier {
		if _, found, _ := r.memory.Get(record.Key); !found && strings.Contains(spaces, string(record.Key[0])) {
			_ = r.memory.Save([]queue.Change{{Key: record.Key, Value: record.Value}})
		}
	}
}

func (r *rig) rebuild(exact bool) (damaged uint64) {
	r.t.Helper()
	damaged, err := queue.Rebuild(r.memory, exact)
	if err != nil {
		r.t.Fatal(err)
	}
	r.crash()
	return damaged
}

func TestRebuildNeedsOnlyChunksAndVitalRecords(t *testing.T) {
	r := newRig(t, queue.Options{})
	fleeting := message("c", "fleeting")
	fleeting.TTL = time.Minute
	r.publish(message("p", "bad"))
	r.serve(refuse(queue.Rejected))
	r.publish(message("a", "1"), message("b", "2"), message("a", "3"), fleeting)
	before := r.ledger("up").Ledger
	r.lose("deilrtw")
	equal(t, "damaged", r.rebuild(true), 0)
	equal(t, "ledger", r.ledger("up").Ledger, before)
	r.pass(2 * time.Minute)
	equal(t, "expired", r.ledger("up").Dropped[queue.DroppedExpired], 1)
	r.expect(r.serve(acceptAll), "1 2 3")
	r.expectNothingStored()
}

func TestRebuildSendsNothingOldAfterTheNewest(t *testing.T) {
	for _, spaces := range []string{"c", "ci", "cil", "l", "ilr"} {
		r := newRig(t, queue.Options{})
		r.publish(message("emptied", "old"), message("refilled", "old"))
		earlier := r.allRecords()
		r.publish(message("emptied", "newest"))
		r.serve(acceptAll)
		if !strings.HasPrefix(spaces, "ci") {
			r.publish(message("refilled", "pending"))
		}
		want := r.ledger("up").Ledger
		r.resurrect(earlier, spaces)
		r.rebuild(true)
		equal(t, "ledger with "+spaces+" back", r.ledger("up").Ledger, want)
		equal(t, "sent", uint64(len(r.serve(acceptAll))), want.Pending)
		r.expectNothingStored()
	}
}

func TestRebuildTrustsNoLedgerThatIsOlderThanAChunk(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.publish(message("a", "1"))
	r.serve(acceptAll)
	earlier := r.allRecords()
	r.publish(message("a", "2"))
	r.lose("ilmru")
	r.resurrect(earlier, "mu")
	r.rebuild(true)
	r.expect(r.serve(acceptAll), "2")
	r.ledger("up")
}

func TestRebuildReusesNoNumberAndForgetsLostIDs(t *testing.T) {
	r := newRig(t, queue.Options{})
	kept, lost := queue.Write{ID: "kept", Messages: []queue.Message{message("a", "1")}}, queue.Write{ID: "lost", Messages: []queue.Message{message("a", "2")}}
	_, _ = r.commit(kept)
	earlier := r.allRecords()
	_, _ = r.commit(lost)
	last, _ := r.commit(writeOf(message("a", "3")))
	r.lose("cm")
	r.resurrect(earlier, "cm")
	equal(t, "damaged", r.rebuild(false), 2)

	seqOf := func(receipt queue.Receipt) int {
		_, digits, _ := strings.Cut(receipt.ID, "-")
		seq, _ := strconv.Atoi(digits)
		return seq
	}
	if next, _ := r.commit(writeOf(message("a", "4"))); seqOf(next) <= seqOf(last) {
		t.Fatalf("%s came after %s", next.ID, last.ID)
	}
	_, _ = r.commit(kept)
	_, _ = r.commit(lost)
	r.expect(r.serve(acceptAll), "1 4 2")
}

func TestRebuildNamesAnUpstreamThatLostItsName(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.publish(message("a", "1"))
	r.lose("mu")
	r.rebuild(false)
	equal(t, "pending", r.ledger("recovered-1").Pending, 1)
}

// Any records but the vital ones are lost, or go back to an earlier version.
func TestRebuildAfterRandomDamage(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		r, next := newRig(t, queue.Options{}), 0
		var earlier []queue.Record
		for range 12 {
			for range random.IntN(10) {
				next++
				r.Submit(writeOf(message(fmt.Sprint(random.IntN(4)), fmt.Sprint(next))), nil)
			}
			link := r.Attach("up", queue.LinkOptions{})
			r.settle(link, r.take(link, queue.Budget{Messages: random.IntN(6), Bytes: 1 << 20}), done)
			link.Close()
			if random.IntN(8) == 0 {
				r.DropLane("up", fmt.Sprint(random.IntN(4)), queue.DroppedPurged)
			}
			r.Step()
			earlier = append(earlier, r.allRecords()...)
		}
		for range random.IntN(30) {
			if record := earlier[random.IntN(len(earlier))]; !queue.IsVital(record.Key) {
				_ = r.memory.Save([]queue.Change{{Key: record.Key, Value: record.Value, Delete: random.IntN(2) == 0}})
			}
		}
		damaged := r.rebuild(true)
		equal(t, "damaged after a second rebuild", r.rebuild(true), damaged)
		pending, sent := r.ledger("up").Pending, 0
		for lane, payloads := range r.drainByLane() {
			sent += len(payloads)
			if !slices.IsSortedFunc(payloads, func(a, b string) int { return strings.Compare(fmt.Sprintf("%4s", a), fmt.Sprintf("%4s", b)) }) {
				t.Fatalf("seed %d: lane %s sent %v", seed, lane, payloads)
			}
		}
		if after := r.ledger("up"); uint64(sent) != pending || after.Lanes+after.PendingBytes > 0 || after.Dropped[queue.DroppedDamaged] != damaged {
			t.Fatalf("seed %d: of %d it sent %d, and the ledger is %+v", seed, pending, sent, after.Ledger)
		}
		r.expectNothingStored()
	}
}

func TestRebuildLetsNoRevivedMarkSwallowAWrite(t *testing.T) {
	r := newRig(t, queue.Options{})
	commit := func(write queue.Write) {
		r.Submit(write, nil)
		r.Step()
	}
	once, receipt, setting := []byte("once"), []byte("receipt"), []byte("setting")
	commit(queue.Write{Messages: []queue.Message{message("a", "1")}, Once: once,
		Records: []queue.Change{{Key: receipt}, {Key: setting, Value: []byte("x")}}})
	earlier := r.allRecords()
	commit(queue.Write{Records: []queue.Change{{Key: once, Delete: true}, {Key: receipt, Delete: true}}})
	r.resurrect(earlier, "x")
	r.rebuild(true)
	commit(queue.Write{Messages: []queue.Message{message("a", "2")}, Once: once})
	commit(queue.Write{Messages: []queue.Message{message("a", "3")}, Once: receipt})
	r.expect(r.serve(acceptAll), "1 2 3")
	value, _, _ := r.memory.Get(append([]byte("x"), setting...))
	equal(t, "a record with a value", string(value), "x")
}
