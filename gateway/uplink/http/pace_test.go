package http_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/linksim"
	"layover/internal/problem"
	"layover/internal/testrig/mqtttest"
	"layover/queue"
)

func TestBatchDelayGathersLiveTrafficUntilSomethingIsUrgent(t *testing.T) {
	t.Parallel()
	for name, urgent := range map[string]queue.Message{
		"raised":   {Topic: "alarm", Priority: 1},
		"expiring": {Topic: "alarm", Expiry: 30 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, linksim.Options{})
			r.options.BatchDelay = time.Hour
			r.start()
			for i := range 10 {
				r.putText(fmt.Sprint("sensor/", i), "reading")
				r.await("it to be gathered", func() bool { return r.ledger().InFlight == i+1 })
			}
			r.put(urgent)
			r.drain(0)
			if posts := r.receiver.Posts(); len(posts) != 1 || len(posts[0].Records) != 11 {
				t.Errorf("%d requests", len(posts))
			}
		})
	}
}

func TestBatchDelayEnds(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	r.options.BatchDelay = time.Second
	r.start()
	began := time.Now()
	r.fill(1, 1)
	r.drain(0)
	if waited := r.receiver.Posts()[0].At.Sub(began); waited < 900*time.Millisecond {
		t.Errorf("it was sent after %v", waited)
	}
}

func TestABacklogDoesNotWaitForTheBatchDelay(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	clock := mqtttest.Boot(time.Now(), true)
	r.options.Clock, r.options.BatchDelay = clock.Read, time.Hour
	r.reopen()
	r.fill(7, 1001)
	clock.Set(time.Now().Add(2*time.Hour), true)
	r.start()
	r.drain(0)
}

func TestRateLimitsHoldAtTheServerAcrossCutsStallsAndSplits(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{RoundTrip: 10 * time.Millisecond})
	r.options.RateLimits = []dial.RateLimit{{Amount: 20, Per: 100 * time.Millisecond}, {Amount: 100, Per: time.Second}}
	r.options.BatchDelay = 200 * time.Millisecond
	r.receiver.SetAnswer(onPayload("poison", always(http.StatusBadRequest)))
	r.fill(10, 200)
	r.putText("lane/0", "poison")
	r.fill(10, 200)
	r.start()
	r.await("a start", func() bool { return r.ledger().Delivered > 30 })
	r.link.Stall()
	time.Sleep(1200 * time.Millisecond) // longer than every window
	r.link.Up()
	r.await("more", func() bool { return r.ledger().Delivered > 120 })
	r.link.Cut()
	r.drain(1)
	posts := r.receiver.Posts()
	for _, limit := range r.options.RateLimits {
		for _, first := range posts {
			var seen int64
			for _, post := range posts {
				if since := post.At.Sub(first.At); since >= 0 && since < limit.Per {
					seen += int64(len(post.Records))
				}
			}
			if seen > limit.Amount {
				t.Fatalf("the server saw %d messages within %v", seen, limit.Per)
			}
		}
	}
}

func TestPastTheDataCapOnlyAlarmsGoAlsoAfterARestart(t *testing.T) {
	t.Parallel()
	r := newTLSRig(t, linksim.Options{})
	clock := mqtttest.Boot(time.Now().UTC().Truncate(24*time.Hour).Add(25*time.Hour), true)
	r.options.Clock, r.options.DataCap = clock.Read, dial.DataCap{Bytes: 200_000, Per: dial.Day}
	r.reopen()
	r.fill(1, 1500)
	r.start()
	for round := range 2 {
		r.awaitProblem(problem.DataCapReached)
		r.await("what was out to land", func() bool { return r.ledger().InFlight == 0 })
		waiting, alarm := r.ledger().Pending, fmt.Sprint("alarm ", round)
		r.put(queue.Message{Topic: "door", Payload: []byte(alarm), Priority: 1})
		r.await("the alarm", func() bool { return r.arrived(alarm) && r.ledger().InFlight == 0 })
		counts, usage := r.link.Counts(), r.uplink.State().Usage
		carried, counted := counts.BytesUp+counts.BytesDown, usage.Sent+usage.Received
		// The link counts no headers.
		if waiting == 0 || r.ledger().Pending != waiting || counted <= carried || counted > 230_000 {
			t.Fatalf("%d waited and %d wait; the link carried %d and the meter says %d", waiting, r.ledger().Pending, carried, counted)
		}
		r.reopen()
		r.start()
	}
	clock.Set(clock.Read().Wall.Add(24*time.Hour), true)
	r.drain(0)
}

func TestBackoffGrowsWhenEveryRequestIsRefusedAfterAGoodConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	r.options.Backoff = queue.Backoff{First: 20 * time.Millisecond, Max: time.Minute}
	r.receiver.SetAnswer(always(http.StatusMethodNotAllowed))
	var changes atomic.Int32
	r.options.OnChange = func(uplink.State) { changes.Add(1) }
	r.fill(1, 1)
	r.start()
	r.awaitPosts(8)
	if posts := r.receiver.Posts(); posts[7].At.Sub(posts[6].At) < 640*time.Millisecond || changes.Load() != 2 {
		t.Errorf("the seventh pause was %v, and the state changed %d times", posts[7].At.Sub(posts[6].At), changes.Load())
	}
	r.stop()
	if lines := strings.Count(r.log.String(), "\n"); lines != 2 {
		t.Errorf("the log has %d lines: %s", lines, &r.log)
	}
}

func TestOnlyTheLatestOfWhatIsGatheredIsSent(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	r.options.BatchDelay, r.options.RateLimits = time.Hour, []dial.RateLimit{{Amount: 10, Per: time.Hour}}
	r.start()
	r.putText("other", "kept")
	for i := range 30 {
		r.put(queue.Message{Topic: "position", Payload: fmt.Append(nil, "fix ", i), LatestOnly: true})
		r.await("it to be gathered", func() bool { ledger := r.ledger(); return ledger.InFlight == 2 && ledger.Pending == 2 })
	}
	r.put(queue.Message{Topic: "alarm", Priority: 1})
	r.drain(0)
	if got := r.receiver.Accepted(); len(got) != 3 || got[1].Payload != "fix 29" || r.ledger().Dropped[queue.DroppedSuperseded] != 29 {
		t.Errorf("%+v arrived, and the ledger is %+v", got, r.ledger())
	}
}
