package queue_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"layover/queue"
)

// The share holds a hundred of the messages that sized makes.
const (
	messageRoom = 1000
	share       = 100 * messageRoom
)

func rigWithShare(t *testing.T, policy queue.Policy) *rig {
	policy.MaxBytes = share
	return newRig(t, queue.Options{Upstreams: map[string]queue.Policy{"up": policy}})
}

func sized(lane string, number int) queue.Message {
	return message(lane, fmt.Sprintf("%-*d", messageRoom-queue.Overhead-len(lane), number))
}

// offer writes numbered messages, each in a save of its own, and counts those that were accepted.
func (r *rig) offer(producer string, count int, build func(number int) queue.Message) (accepted int) {
	r.t.Helper()
	for number := range count {
		_, err := r.commit(queue.Write{Producer: producer, Messages: []queue.Message{build(number)}})
		if err == nil {
			accepted++
		} else if !errors.Is(err, queue.ErrFull) {
			r.t.Fatal(err)
		}
	}
	return accepted
}

func inLane(lane string, priority int) func(int) queue.Message {
	return func(number int) queue.Message {
		m := sized(lane, number)
		m.Priority = priority
		return m
	}
}

func inNewLanes(prefix string) func(int) queue.Message {
	return func(number int) queue.Message { return sized(fmt.Sprint(prefix, number), number) }
}

// drainByLane delivers everything, and returns each lane's payloads.
func (r *rig) drainByLane() map[string][]string {
	lanes := map[string][]string{}
	for _, delivery := range r.serve(acceptAll) {
		lanes[delivery.Lane] = append(lanes[delivery.Lane], strings.TrimSpace(string(delivery.Payload)))
	}
	return lanes
}

func numbered(from, to int) (payloads []string) {
	for number := from; number < to; number++ {
		payloads = append(payloads, fmt.Sprint(number))
	}
	return payloads
}

func TestRefusingKeepsWhatWasAcceptedAndRoomForQuietLanes(t *testing.T) {
	r := rigWithShare(t, queue.Policy{})
	equal(t, "taken from the chatty lane", r.offer("chatty", 300, inLane("chatty", 0)), 90)
	equal(t, "taken from the quiet lane", r.offer("quiet", 3, inLane("quiet", 0)), 3)
	r.crash()
	equal(t, "taken after a restart", r.offer("chatty", 1, inLane("chatty", 0)), 0)
	equal(t, "refused", r.ledger("up").Refused, 211)
	equal(t, "full", r.ledger("up").Full, true)
	if got := r.drainByLane(); !slices.Equal(got["chatty"], numbered(0, 90)) || len(got["quiet"]) != 3 {
		t.Fatalf("got %v", got)
	}
	equal(t, "full after the drain", r.ledger("up").Full, false)
}

func TestOneProducerCannotTakeTheReserveWithNewLanes(t *testing.T) {
	r := rigWithShare(t, queue.Policy{})
	if taken := r.offer("runaway", 300, inNewLanes("runaway/")); taken < 90 || taken > 95 {
		t.Fatalf("it took %d", taken)
	}
	equal(t, "taken from another producer", r.offer("quiet", 2, inNewLanes("quiet/")), 2)
	for i := range 20 {
		r.offer(fmt.Sprint(i), 5, inNewLanes(fmt.Sprint(i, "/")))
	}
	if used := r.ledger("up").Used; used > share {
		t.Fatalf("many producers took %d bytes", used)
	}
}

func TestNoRoomRefusesUnderEitherRuleAndSparesLocalLanes(t *testing.T) {
	for _, dropOldest := range []bool{false, true} {
		r := rigWithShare(t, queue.Policy{DropOldest: dropOldest})
		r.offer("", 5, inLane("a", 0))
		r.Reconfigure(map[string]queue.Policy{"up": {MaxBytes: share, DropOldest: dropOldest, NoRoom: true}}, 0)
		local := queue.Message{Upstream: queue.Local, Lane: "session", Topic: "a"}
		if _, err := r.commit(writeOf(sized("a", 5), local)); !errors.Is(err, queue.ErrFull) {
			t.Fatalf("got %v", err)
		}
		equal(t, "held for the session", r.ledger(queue.Local).Pending, 1)
		equal(t, "delivered", len(r.serve(acceptAll)), 5)
		equal(t, "full, though empty", r.ledger("up").Full, true)
		r.Reconfigure(map[string]queue.Policy{"up": {MaxBytes: share}}, 0)
		equal(t, "taken once there is room", r.offer("", 1, inLane("a", 0)), 1)
		equal(t, "full", r.ledger("up").Full, false)
	}
}

func TestDropOldestTakesFromTheLowestPriorityThenTheBiggest(t *testing.T) {
	r := rigWithShare(t, queue.Policy{DropOldest: true})
	r.offer("", 2, inLane("quiet", -5))
	r.offer("", 20, inLane("bulk", -1))
	r.offer("", 10, inLane("modest", 0))
	r.offer("", 20, inLane("alarms", 5))
	r.crash()
	equal(t, "taken", r.offer("", 300, inLane("chatty", 0)), 300)
	ledger, got := r.ledger("up"), r.drainByLane()
	if len(got["quiet"]) != 2 || len(got["bulk"]) > 2 || len(got["modest"]) != 10 || len(got["alarms"]) != 20 ||
		!slices.Equal(got["chatty"], numbered(300-len(got["chatty"]), 300)) || ledger.Used > share || ledger.Used < share*95/100 {
		t.Fatalf("got %v", got)
	}
	equal(t, "dropped", ledger.Dropped[queue.DroppedOverflow], 352-ledger.Pending)
	r.expectNothingStored()
}

func TestDropOldestLetsNoBulkPushOutWhatMattersMore(t *testing.T) {
	r := rigWithShare(t, queue.Policy{DropOldest: true})
	r.offer("", 100, inLane("alarms", 5))
	r.offer("", 300, inLane("bulk", 0))
	if got := r.drainByLane(); len(got["alarms"]) < 90 || !slices.Contains(got["bulk"], "299") {
		t.Fatalf("got %v", got)
	}
}

func TestDropOldestSparesQuietLanesFromARunawayThatStartsNewOnes(t *testing.T) {
	r := rigWithShare(t, queue.Policy{DropOldest: true})
	r.offer("quiet", 1, inLane("quiet", 0))
	r.offer("runaway", 1000, inNewLanes("runaway/"))
	r.crash()
	equal(t, "taken from the quiet lane", r.offer("quiet", 1, inLane("quiet", 0)), 1)
	r.offer("runaway", 1000, inNewLanes("more/"))
	if got := r.drainByLane(); len(got["quiet"]) != 2 || len(got["more/999"]) != 1 {
		t.Fatalf("the quiet lane kept %v, and the runaway's newest is %v", got["quiet"], got["more/999"])
	}
}

func TestDropOldestSparesWhatIsInFlightOrTheNewestRetained(t *testing.T) {
	r := rigWithShare(t, queue.Policy{DropOldest: true})
	r.offer("", 4, func(number int) queue.Message {
		m := sized("a", number)
		m.Retain = number >= 2
		return m
	})
	link := r.Attach("up", queue.LinkOptions{})
	r.expect(r.take(link, queue.Budget{Messages: 1}), "0")
	equal(t, "taken", r.offer("", 300, func(number int) queue.Message { return sized("a", 4+number) }), 300)
	link.Close()
	got := r.drainByLane()["a"]
	if !slices.Equal(got, append([]string{"0", "3"}, numbered(304-len(got)+2, 304)...)) {
		t.Fatalf("got %v", got)
	}
	r.expectNothingStored()
}

func TestDropOldestFindsWhatALaterRetainedMessageReplaced(t *testing.T) {
	r := rigWithShare(t, queue.Policy{DropOldest: true})
	retained := func(topics int) func(int) queue.Message {
		return func(number int) queue.Message {
			m := sized("a", number)
			m.Topic, m.Retain = string(rune('A'+number%topics)), true
			return m
		}
	}
	equal(t, "taken", r.offer("", 1000, retained(60)), 1000)
	if got := r.drainByLane()["a"]; !slices.Equal(got[len(got)-60:], numbered(940, 1000)) {
		t.Fatalf("got %v", got)
	}
}

func TestShareThatShrinksDoesNotWipeTheBacklog(t *testing.T) {
	r := rigWithShare(t, queue.Policy{DropOldest: true})
	r.offer("", 80, inLane("a", 0))
	r.Reconfigure(map[string]queue.Policy{"up": {MaxBytes: 5 * messageRoom, DropOldest: true}}, 0)
	equal(t, "taken", r.offer("", 10, inLane("a", 0)), 10)
	equal(t, "pending", r.ledger("up").Pending, 80)
}

func TestMessageBiggerThanTheShareDropsNothing(t *testing.T) {
	r := rigWithShare(t, queue.Policy{DropOldest: true})
	r.offer("", 10, inLane("a", 0))
	equal(t, "taken", r.offer("", 1, func(int) queue.Message { return message("a", strings.Repeat("x", share)) }), 0)
	equal(t, "pending", r.ledger("up").Pending, 10)
}

func TestDropOldestMakesRoomForABigMessageAmongSmallOnes(t *testing.T) {
	r := rigWithShare(t, queue.Policy{DropOldest: true})
	r.offer("", 1500, func(int) queue.Message { return message("a", "1") })
	equal(t, "taken", r.offer("", 1, func(int) queue.Message { return message("a", strings.Repeat("x", share/2)) }), 1)
	equal(t, "taken after it", r.offer("", 5, func(int) queue.Message { return message("a", "1") }), 5)
	if used := r.ledger("up").Used; used > share {
		t.Fatalf("it still holds %d bytes", used)
	}
}
