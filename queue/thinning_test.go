package queue_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"layover/queue"
)

// band compares the number that a payload starts with, and passes over what follows a colon.
type band int

func valueOf(payload string) (int, bool) {
	text, _, _ := strings.Cut(payload, ":")
	value, err := strconv.Atoi(text)
	return value, err == nil
}

func (b band) Similar(last, next []byte) bool {
	x, okX := valueOf(string(last))
	y, okY := valueOf(string(next))
	return okX && okY && max(x-y, y-x) <= int(b)
}

var (
	hourly   = &queue.Thinning{Sample: time.Hour}
	onChange = &queue.Thinning{DropRepeats: true}
)

func thinned(rule *queue.Thinning, topic, payload string) queue.Message {
	m := routed("{topic}", "device", topic, payload)
	m.Thinning = rule
	return m
}

func withRetain(m queue.Message) queue.Message {
	m.Retain = true
	return m
}

func (r *rig) expectThinned(heldBack, dropped uint64) {
	r.t.Helper()
	equal(r.t, "held back", r.ledger("up").HeldBack, heldBack)
	equal(r.t, "thinned", r.ledger("up").Dropped[queue.DroppedThinned], dropped)
}

func TestTheLastValueSurvivesAPowerCutWithItsIDAndTime(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.publish(thinned(hourly, "t", "1"), thinned(hourly, "t", "2"))
	r.pass(time.Minute)
	receipt, err := r.commit(writeOf(thinned(hourly, "t", "3")))
	equal(t, "error", err, nil)
	received := r.box.real
	r.reboot(time.Minute)
	r.expect(r.serve(acceptAll), "1")
	r.expectThinned(1, 1)
	equal(t, "pending", r.ledger("up").Pending, 1)

	// The power goes again during the save that releases it.
	r.store.FailSaves(errDisk)
	r.pass(time.Hour)
	r.store.FailSaves(nil)
	r.crash()
	sent := r.serve(acceptAll)
	r.expect(sent, "3")
	equal(t, "id", sent[0].ID, receipt.ID)
	equal(t, "time", sent[0].Time.UnixMilli(), received.UnixMilli())
	r.pass(time.Hour)
	equal(t, "records", r.keysIn('j')+r.keysIn('q'), 0)
}

func TestTimePoweredOffCountsTowardASample(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.publish(thinned(hourly, "a", "1"), thinned(hourly, "b", "2"), thinned(hourly, "b", "3"))
	r.box.powerCycle(2 * time.Hour)
	r.box.synchronise()
	r.crash()
	r.pass(time.Second)
	r.ReviewThinning(func(_, _, _ string) *queue.Thinning { return hourly })
	r.publish(thinned(hourly, "a", "4"))
	r.expect(r.serve(acceptAll), "1 2 4 3")
}

func TestAPlainMessageDoesNotReplaceARetainedOne(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.publish(thinned(hourly, "t", "1"), withRetain(thinned(hourly, "t", "2")), thinned(hourly, "t", "3"), thinned(hourly, "t", "4"))
	for _, want := range []string{"1", "2*", "4", ""} {
		equal(t, "sent", flagged(r.serve(acceptAll)), want)
		r.pass(time.Hour)
	}
	near := &queue.Thinning{Comparison: band(5)}
	r.publish(thinned(near, "u", "1"), withRetain(thinned(near, "u", "1")), withRetain(thinned(near, "u", "2")), thinned(near, "u", "3"))
	equal(t, "sent", flagged(r.serve(acceptAll)), "1 1* 2* 3")
}

func TestAHeldValueDoesNotReplaceANewerRetainedOne(t *testing.T) {
	for imported, want := range map[time.Duration]string{-time.Minute: "1* import 2*", time.Minute: "1* import* 2"} {
		r := newRig(t, queue.Options{})
		r.publish(withRetain(thinned(hourly, "t", "1")), withRetain(thinned(hourly, "t", "2")))
		r.importLines(exported{"x", "import", realTime.Add(imported), false})
		r.pass(time.Hour)
		equal(t, "sent", flagged(r.serve(acceptAll)), want)
	}
}

func TestARepeatIsSentIfTheFirstWasLost(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*queue.Message)
		lose   func(*rig)
		want   string
	}{
		"delivered": {func(*queue.Message) {}, func(r *rig) { r.serve(acceptAll); r.crash() }, ""},
		"purged":    {func(*queue.Message) {}, func(r *rig) { r.purged(queue.Selection{}) }, "on"},
		"expired":   {func(m *queue.Message) { m.TTL = time.Minute }, func(r *rig) { r.pass(time.Hour) }, "on"},
		"offline":   {func(m *queue.Message) { m.Live = true }, func(r *rig) { r.crash(); r.pass(time.Minute) }, "on"},
		"forgotten by the upstream": {func(m *queue.Message) { m.Retain = true }, func(r *rig) {
			r.serve(acceptAll)
			r.NoteStateLost("up")
		}, "on"},
		"replaced at the upstream": {func(m *queue.Message) { m.Retain = true }, func(r *rig) {
			r.serve(acceptAll)
			r.NoteRetained(message("t", ""))
		}, "on"},
		"restored from a backup": {func(*queue.Message) {}, func(r *rig) {
			r.serve(acceptAll)
			equal(r.t, "error", queue.PrepareRestored(r.memory), nil)
			r.crash()
		}, "on"},
		"replaced under other rules": {func(*queue.Message) {}, func(r *rig) {
			r.publish(routed("plain", "device", "t", "off"))
			r.serve(acceptAll)
		}, "on"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, queue.Options{})
			m := thinned(onChange, "t", "on")
			test.change(&m)
			r.Attach("up", queue.LinkOptions{})
			r.publish(m)
			test.lose(r)
			r.Attach("up", queue.LinkOptions{})
			r.publish(m, m, m)
			r.expect(r.serve(acceptAll), test.want)
		})
	}
}

func TestALiveValueIsNotHeldThroughAnOutage(t *testing.T) {
	r := newRig(t, queue.Options{})
	link := r.Attach("up", queue.LinkOptions{})
	m := thinned(hourly, "t", "x")
	m.Live = true
	r.publish(m, m)
	r.settle(link, r.take(link, plenty), done)
	link.Close()
	r.Attach("up", queue.LinkOptions{})
	r.pass(time.Hour)
	r.expect(r.serve(acceptAll), "")
	equal(t, "dropped", r.ledger("up").Dropped[queue.DroppedOffline], 1)
}

func TestWhatIsHeldBackIsListedAndPurged(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.publish(thinned(hourly, "a", "1"), thinned(hourly, "a", "2"), thinned(hourly, "b", "3"))
	before := r.Status().Generation
	r.publish(thinned(hourly, "b", "4"))
	r.expectSelected(queue.Selection{Before: before}, "1 3 2")
	r.expectSelected(queue.Selection{Upstream: "up", Lane: new("b")}, "3 4")
	equal(t, "purged", r.purged(queue.Selection{Before: before}).Messages, 3)
	r.pass(time.Hour)
	r.expect(r.serve(acceptAll), "4")
}

func TestARebuildKeepsWhatIsHeldBackAndCountsWhatIsLost(t *testing.T) {
	for lost, want := range map[string]string{"qv": "1 2", "j": "1"} {
		r := newRig(t, queue.Options{})
		r.publish(thinned(hourly, "t", "1"), thinned(hourly, "t", "2"))
		r.lose(lost)
		equal(t, "damaged", int(r.rebuild(true)), 2-len(strings.Fields(want)))
		r.pass(time.Hour)
		r.expect(r.serve(acceptAll), want)
		equal(t, "pending", r.ledger("up").Pending, 0)
	}
}

func TestARepeatedOwnIDDoesNotReplaceANewerHeldValue(t *testing.T) {
	r := newRig(t, queue.Options{})
	for _, id := range []string{"1", "2", "3", "2"} {
		r.Submit(queue.Write{ID: id, Messages: []queue.Message{thinned(hourly, "t", id)}}, nil)
	}
	r.Step()
	r.pass(time.Hour)
	r.expect(r.serve(acceptAll), "1 3")
}

func TestAFullUpstreamStillTakesANewerLastValue(t *testing.T) {
	r := newRig(t, queue.Options{Upstreams: map[string]queue.Policy{"up": {MaxBytes: 150}}})
	r.publish(thinned(hourly, "t", "1"), thinned(hourly, "t", "2"), thinned(hourly, "t", "3"))
	_, err := r.commit(writeOf(thinned(hourly, "u", "4")))
	equal(t, "error", err, queue.ErrFull)
	r.pass(time.Hour)
	r.expect(r.serve(acceptAll), "1 3")
}

func TestThinningStateIsBoundedWithAnyNumberOfTopics(t *testing.T) {
	t.Parallel()
	const topics, share, cached = 3000, 1 << 20, 16
	r := newRig(t, queue.Options{Upstreams: map[string]queue.Policy{"up": {MaxBytes: share}}, Limits: queue.Limits{CachedLanes: cached}})
	near := &queue.Thinning{Comparison: band(5)}
	for n := range 2 * topics {
		r.Submit(writeOf(thinned(near, fmt.Sprint(n/2), fmt.Sprint(n%2))), nil)
	}
	r.Step()
	r.expectThinned(topics, 0)
	r.box.pass(queue.ThinningSilence)
	for r.Step() == 0 {
		lanes, _ := r.InMemory()
		equal(t, "within the cache", lanes <= cached, true)
	}
	r.expectThinned(0, 0)
	equal(t, "pending", r.ledger("up").Pending, 2*topics)
	remembered := r.keysIn('j')
	if remembered == 0 || remembered > share/16/queue.Overhead || r.keysIn('q') != remembered {
		t.Fatalf("%d topics are remembered, with %d timers", remembered, r.keysIn('q'))
	}
}
