package queue_test

import (
	"fmt"
	"testing"
	"time"

	"layover/internal/testrig"
	"layover/queue"
)

// newStandbyRig has "spare" stand in for "up", and "last" for "spare".
func newStandbyRig(t *testing.T) *rig {
	return newRig(t, queue.Options{
		Upstreams: map[string]queue.Policy{"up": {}, "spare": {StandbyFor: "up"}, "last": {StandbyFor: "spare"}},
		Limits:    queue.Limits{CachedLanes: 8},
	})
}

// publishTo queues copies of a message in one write.
func (r *rig) publishTo(m queue.Message, upstreams ...string) {
	r.t.Helper()
	var copies []queue.Message
	for _, m.Upstream = range upstreams {
		copies = append(copies, m)
	}
	if _, err := r.commit(writeOf(copies...)); err != nil {
		r.t.Fatal(err)
	}
}

var everything = queue.Budget{Messages: 1000, Bytes: 1 << 20}

func TestAStandbyKeepsWhatItsMainUpstreamHasNotDelivered(t *testing.T) {
	r := newStandbyRig(t)
	for i := range 300 {
		r.publishTo(message(fmt.Sprint("lane ", i%100), "same"), "up", "spare", "last")
	}
	r.publishTo(message("lane 1", "bad"), "up", "spare", "last")
	r.publishTo(message("lane 1", "alone"), "spare")
	r.publishTo(message("lane 1", "after"), "up", "spare", "last")
	r.crash()
	link := r.Attach("up", queue.LinkOptions{})
	r.take(link, everything)
	link.Close()
	r.Step()
	equal(t, "pending after a sending with no answer", r.ledger("spare").Pending, 303)

	r.serve(refuse(queue.Rejected))
	r.crash()
	r.Step()
	for _, standby := range []string{"spare", "last"} {
		equal(t, "dropped by "+standby, r.ledger(standby).Dropped[queue.DroppedStandby], 301)
	}
	link = r.Attach("spare", queue.LinkOptions{})
	batch := r.take(link, everything)
	r.expect(batch, "bad alone")
	r.settle(link, batch, queue.Outcome{Verdict: queue.Done})
	equal(t, "pending for the standby's standby", r.ledger("last").Pending, 0)
	equal(t, "records left", r.keysIn('y'), 0)
}

func TestAStandbysCopyInFlightIsDroppedIfItComesBack(t *testing.T) {
	r := newStandbyRig(t)
	r.publishTo(message("a", "1"), "up", "spare")
	r.publishTo(message("a", "2"), "up", "spare")
	link := r.Attach("spare", queue.LinkOptions{})
	batch := r.take(link, everything)
	r.serve(acceptAll)
	r.settle(link, batch[:1], queue.Outcome{Verdict: queue.Done})
	link.Close()
	r.Step()
	spare := r.ledger("spare")
	equal(t, "delivered, dropped and pending", [3]uint64{spare.Delivered, spare.Dropped[queue.DroppedStandby], spare.Pending}, [3]uint64{1, 1, 0})
	r.expectNothingStored()
}

func TestAStandbysRecordsGoAfterItHasBecomeAnOrdinaryUpstream(t *testing.T) {
	r := newStandbyRig(t)
	r.publishTo(message("a", "1"), "up", "spare")
	r.options.Upstreams = nil
	r.crash()
	r.serve(acceptAll)
	link := r.Attach("spare", queue.LinkOptions{})
	batch := r.take(link, everything)
	r.expect(batch, "1")
	r.settle(link, batch, queue.Outcome{Verdict: queue.Done})
	equal(t, "records left", r.keysIn('y'), 0)
}

func TestABacklogDoesNotReplaceTheRetainedValueThatAStandbyHasSent(t *testing.T) {
	r := newStandbyRig(t)
	for _, payload := range []string{"old", "new"} {
		m := message("position", payload)
		m.Retain = true
		r.publishTo(m, "up", "spare")
	}
	sent := r.serve(acceptAll)
	r.expect(sent, "old new")
	equal(t, "retain flags", [2]bool{sent[0].Retain, sent[1].Retain}, [2]bool{false, true})
}

func TestAStandbyDropsWhatItHoldsBackOnceThatIsDelivered(t *testing.T) {
	r := newStandbyRig(t)
	publish := func(payload string) {
		thinned := message("a", payload)
		thinned.Upstream, thinned.Thinning, thinned.Source.Topic = "spare", &queue.Thinning{Sample: time.Hour, DropRepeats: true}, "a"
		if _, err := r.commit(writeOf(thinned, message("a", payload))); err != nil {
			t.Fatal(err)
		}
	}
	for _, payload := range []string{"1", "2", "3"} {
		publish(payload)
	}
	r.crash()
	r.serve(acceptAll)
	spare := r.ledger("spare")
	equal(t, "pending and dropped", [2]uint64{spare.Pending, spare.Dropped[queue.DroppedStandby]}, [2]uint64{0, 2})

	// The receiver has 3, so this is no repeat. It joins its lane before the main upstream delivers it.
	publish("1")
	r.pass(time.Hour)
	equal(t, "in the standby's lanes", r.ledger("spare").InLanes(), 1)
	r.serve(acceptAll)
	equal(t, "pending at last", r.ledger("spare").Pending, 0)
	equal(t, "records left", r.keysIn('y'), 0)
}

func TestAStandbyThatThinsAsItsMainUpstreamDoesKeepsNothing(t *testing.T) {
	r := newStandbyRig(t)
	for _, payload := range []string{"on", "on", "off", "off", "on", "on"} {
		r.publishTo(withRetain(thinned(onChange, "pump", payload)), "up", "spare")
		r.serve(acceptAll)
	}
	equal(t, "delivered", r.ledger("up").Delivered, 3)
	equal(t, "pending for the standby", r.ledger("spare").Pending, 0)
}

func TestAStandbysOldSampleDoesNotReplaceARetainedValueFromItsMainUpstream(t *testing.T) {
	r := newStandbyRig(t)
	for _, payload := range []string{"old", "new"} {
		sample, latest := withRetain(thinned(hourly, "a", payload)), withRetain(thinned(nil, "a", payload))
		sample.Upstream, latest.LatestOnly = "spare", true
		testrig.Value(r.commit(writeOf(sample, latest)))
	}
	r.expect(r.serve(acceptAll), "new")
	batch := r.take(r.Attach("spare", queue.LinkOptions{}), everything)
	r.expect(batch, "old")
	equal(t, "its retain flag", batch[0].Retain, false)
}

func TestAStandbysCopyWaitsForTheMainUpstreamsOfTheSameName(t *testing.T) {
	r := newStandbyRig(t)
	to := func(upstream, topic string) queue.Message {
		m := thinned(nil, topic, "1")
		m.Upstream = upstream
		return m
	}
	testrig.Value(r.commit(writeOf(to("up", "now/a"), to("up", "a"), to("spare", "a"), to("spare", "sat/a"))))
	r.crash()
	link := r.Attach("up", queue.LinkOptions{})
	batch := r.take(link, everything)
	equal(t, "the first", batch[0].Topic, "now/a")
	r.settle(link, batch[:1], done)
	equal(t, "pending while the main upstream has not delivered a", r.ledger("spare").Pending, 1)
	r.settle(link, batch[1:], done)
	equal(t, "pending at last", r.ledger("spare").Pending, 0)
	r.expectNothingStored()
}

func TestAStandbyCollectsNoSamplesWhileAMainUpstreamWithAShorterPeriodDelivers(t *testing.T) {
	r := newStandbyRig(t)
	for i := range 200 {
		rare, often := thinned(hourly, "a", fmt.Sprint(i)), thinned(&queue.Thinning{Sample: 7 * time.Minute}, "a", fmt.Sprint(i))
		rare.Upstream = "spare"
		testrig.Value(r.commit(writeOf(rare, often)))
		r.pass(time.Minute)
		r.serve(acceptAll)
	}
	equal(t, "in the standby's lanes", r.ledger("spare").InLanes(), 0)
}
