package queue_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"layover/queue"
)

func retainedValue(topic, payload string) queue.Message {
	m := message(topic, payload)
	m.Retain = true
	return m
}

// flagged lists payloads, with * behind those that have the retain flag.
func flagged(batch []queue.Delivery) string {
	var all []string
	for _, d := range batch {
		all = append(all, string(d.Payload)+map[bool]string{true: "*"}[d.Retain])
	}
	return strings.Join(all, " ")
}

// exported is a retained message of the topic "t" in an export.
type exported struct {
	id, payload string
	time        time.Time
	uncertain   bool
}

func (r *rig) importLines(lines ...exported) (outdated int) {
	r.t.Helper()
	began := r.Status().Generation
	for _, l := range lines {
		write := writeOf(retainedValue("t", l.payload))
		write.ID, write.Received, write.ReceivedUncertain, write.ImportBegan = l.id, l.time, l.uncertain, began
		receipt, err := r.commit(write)
		equal(r.t, "error", err, nil)
		if receipt.Outdated {
			outdated++
		}
	}
	return outdated
}

func TestAnImportKeepsItsRetainFlagOnlyIfItIsTheNewest(t *testing.T) {
	const cardA, cardB = "00000000000000aa-", "00000000000000bb-"
	before, after, in1970 := realTime.Add(-time.Hour), realTime.Add(time.Hour), time.Unix(3600, 0)
	for name, test := range map[string]struct {
		site    []string
		imports [][]exported
		want    string
	}{
		"no value yet":             {nil, [][]exported{{{"x", "old", in1970, true}}}, "old*"},
		"older":                    {[]string{"site"}, [][]exported{{{"x", "old", before, false}}}, "old"},
		"older than a clear":       {[]string{"site", ""}, [][]exported{{{"x", "old", before, false}}}, "old"},
		"an older clear":           {[]string{"site"}, [][]exported{{{"x", "", before, false}}}, ""},
		"newer":                    {[]string{"site"}, [][]exported{{{"x", "old", before, false}, {"y", "new", after, false}}}, "old new*"},
		"of uncertain time":        {[]string{"site"}, [][]exported{{{"x", "unknown", after, true}}}, "unknown"},
		"one file across a reboot": {nil, [][]exported{{{cardA + "5", "1", after, true}, {cardB + "6", "2", before, true}}}, "1* 2*"},
		"one start, in reverse":    {nil, [][]exported{{{cardA + "10", "2", before, false}}, {{cardA + "9", "1", after, false}}}, "2* 1"},
		"two cards, in reverse":    {nil, [][]exported{{{cardB + "1", "2", after, true}}, {{cardA + "9", "1", before, true}}}, "2* 1"},
		"two cards, in order":      {nil, [][]exported{{{cardA + "9", "1", before, true}}, {{cardB + "1", "2", after, true}}}, "1* 2*"},
		"a clock that was reset":   {nil, [][]exported{{{cardA + "5", "1", before, true}}, {{cardB + "6", "2", in1970, true}}}, "1* 2*"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, queue.Options{})
			for _, payload := range test.site {
				r.publish(retainedValue("t", payload))
			}
			r.serve(acceptAll)
			r.crash()
			outdated := 0
			for _, lines := range test.imports {
				outdated += r.importLines(lines...)
			}
			sent := r.serve(acceptAll)
			equal(t, "sent", flagged(sent), test.want)
			equal(t, "outdated", outdated, len(sent)-strings.Count(test.want, "*"))
		})
	}
}

func TestAnImportIsComparedWithTheTrueTimeOnceTheClockIsSet(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.box.powerCycle(time.Hour)
	r.crash()
	r.publish(retainedValue("t", "site"))
	r.importLines(exported{"x", "while unknown", realTime.Add(2 * time.Hour), false})
	r.box.synchronise()
	r.importLines(exported{"y", "older", realTime, false}, exported{"z", "newer", realTime.Add(2 * time.Hour), false})
	equal(t, "sent", flagged(r.serve(acceptAll)), "site* while unknown older newer*")
}

func TestAPurgedValueComesBackRetainedFromItsExport(t *testing.T) {
	r := newRig(t, queue.Options{})
	receipt, _ := r.commit(writeOf(retainedValue("t", "v")))
	r.DropLane("up", "t", queue.DroppedPurged)
	r.importLines(exported{receipt.ID, "v", realTime, true})
	equal(t, "sent", flagged(r.serve(acceptAll)), "v*")
}

func TestARetainedMessageLosesItsFlagToANewerOneInAnotherLane(t *testing.T) {
	r := newRig(t, queue.Options{})
	newer := retainedValue("t", "new")
	newer.Lane, newer.Priority = "other", 5
	r.publish(retainedValue("t", "old"), newer)
	equal(t, "sent", flagged(r.serve(acceptAll)), "new* old")
}

func TestAnAmendmentDoesNotReplaceANewerValueOnItsNewTopic(t *testing.T) {
	r := newRig(t, queue.Options{})
	newer := retainedValue("right", "new")
	newer.Priority = 5 // so that it has left before anything is parked
	r.publish(retainedValue("wrong", "bad"), newer)
	r.serve(refuse(queue.Rejected))
	ref := r.parked("up")[0].Ref
	r.During(func() {
		_, err := r.Amend(t.Context(), ref, queue.Amendment{Topic: "right", Payload: []byte("old")})
		equal(t, "error", err, nil)
	})
	equal(t, "sent", flagged(r.serve(acceptAll)), "old")
}

func TestAValueFromTheUpstreamOutdatesWhatIsParkedOrImportedButNotWhatWaits(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.publish(retainedValue("t", "bad"))
	r.serve(refuse(queue.Rejected))
	r.publish(retainedValue("waiting", "ours"))
	r.NoteRetained(message("t", ""))
	r.NoteRetained(message("waiting", ""))
	equal(t, "outdated", r.parked("up")[0].Outdated, true)
	r.importLines(exported{"x", "old", realTime.Add(-time.Second), false})
	equal(t, "sent", flagged(r.serve(acceptAll)), "ours* old")
}

// site is the retained values that a broker would have.
type site map[string]string

func (s site) publish(r *rig, topic, payload string) {
	s[topic] = payload
	r.publish(retainedValue(topic, payload))
}

func (s site) current(topic string) (queue.Message, bool) {
	return message(topic, s[topic]), s[topic] != ""
}

func (r *rig) resend(current func(string) (queue.Message, bool)) (queued int) {
	r.t.Helper()
	var err error
	r.During(func() {
		queued, err = r.ResendRetained(r.t.Context(), "up", func(topic, _ string) (queue.Message, bool) { return current(topic) })
	})
	equal(r.t, "error", err, nil)
	return queued
}

func TestOnlyCurrentValuesThatWereDeliveredAreSentAgain(t *testing.T) {
	r, s := newRig(t, queue.Options{}), site{}
	for _, topic := range []string{"kept", "cleared", "changed locally", "replaced"} {
		s.publish(r, topic, topic)
	}
	s.publish(r, "cleared", "")
	s.publish(r, "parked", "bad")
	link, wasLive := r.Attach("up", queue.LinkOptions{}), retainedValue("live", "live")
	s["live"], wasLive.Live = "live", true
	r.publish(wasLive)
	sent := r.serve(refuse(queue.Rejected))
	first := sent[slices.IndexFunc(sent, func(d queue.Delivery) bool { return d.Topic == "kept" })]
	link.Close()
	s["changed locally"], s["never routed"] = "other", "x"
	equal(t, "queued with no loss", r.resend(s.current), 0)

	r.pass(time.Hour)
	r.NoteStateLost("up")
	s.publish(r, "delivered since", "since")
	r.serve(acceptAll)
	s.publish(r, "replaced", "pending")
	r.crash()
	equal(t, "queued", r.resend(s.current), 1)
	again := r.serve(acceptAll)
	equal(t, "sent", flagged(again), "pending* kept*")
	equal(t, "id", again[1].ID, first.ID)
	equal(t, "time", again[1].Time, first.Time)
	equal(t, "due", r.ledger("up").ResendDue, false)

	r.NoteStateLost("up")
	equal(t, "queued after a second loss", r.resend(s.current), 3)
	r.NoteStateLost("up")
	equal(t, "queued while those still wait", r.resend(s.current), 0)
	equal(t, "id of the second resend", r.serve(acceptAll)[1].ID, first.ID)
}

func TestAResendGivesWayToANewerValue(t *testing.T) {
	r, s := newRig(t, queue.Options{}), site{}
	s.publish(r, "a", "a1")
	s.publish(r, "b", "b1")
	r.serve(acceptAll)
	r.NoteStateLost("up")
	queued := r.resend(func(topic string) (queue.Message, bool) {
		if topic == "a" { // it changes just after it was looked up
			defer r.Submit(writeOf(retainedValue("a", "a2")), nil)
		}
		return s.current(topic)
	})
	equal(t, "queued", queued, 1)
	r.publish(retainedValue("b", "b2"))
	equal(t, "sent", flagged(r.serve(acceptAll)), "a2* b2*")
	equal(t, "superseded", r.ledger("up").Dropped[queue.DroppedSuperseded], 1)
}

func TestResendsWaitForRoomAndPushNothingOut(t *testing.T) {
	const topics, share = 1000, 200_000
	r, s := newRig(t, queue.Options{}), site{}
	for n := range topics {
		s[fmt.Sprint(n)] = fmt.Sprintf("%300d", n)
		r.Submit(writeOf(retainedValue(fmt.Sprint(n), s[fmt.Sprint(n)])), nil)
	}
	link := r.Attach("up", queue.LinkOptions{})
	r.settle(link, r.take(link, plenty), done)
	r.options.Upstreams = map[string]queue.Policy{"up": {MaxBytes: share, DropOldest: true}}
	r.NoteStateLost("up")
	r.Step()
	sent := map[string]int{}
	for round := 0; r.ledger("up").ResendDue; round++ {
		if round%2 == 0 {
			r.crash()
			link = r.Attach("up", queue.LinkOptions{})
		}
		r.resend(s.current)
		if used := r.ledger("up").Used; used > share/2 || round > 10 {
			t.Fatalf("round %d uses %d bytes", round, used)
		}
		batch := r.take(link, plenty)
		for _, d := range batch {
			sent[d.Topic]++
		}
		r.settle(link, batch, done)
	}
	equal(t, "topics", len(sent), topics)
	equal(t, "delivered", r.ledger("up").Delivered, 2*topics)
	equal(t, "accepted", r.ledger("up").Accepted, 2*topics)
}

func TestRecordsOfClearedTopicsAreBoundedAndOldValuesStayOld(t *testing.T) {
	r, s := newRig(t, queue.Options{Limits: queue.Limits{RememberedIDs: 50}}), site{}
	prune := func() {
		r.During(func() {
			equal(t, "error", r.PruneRetained(t.Context(), "up", func(topic string) bool { return s[topic] != "" }), nil)
		})
		r.Step()
	}
	s.publish(r, "kept", "v")
	s.publish(r, "t", "bad")
	s.publish(r, "t", "")
	r.fill(message("filler", ""), 100, 1)
	r.serve(refuse(queue.Rejected))
	prune()
	equal(t, "records while there are few", r.keysIn('t'), 2)

	for n := range 600 {
		s.publish(r, fmt.Sprint("job/", n), "")
	}
	prune()
	equal(t, "records while their messages wait", r.keysIn('t'), 601)
	r.serve(acceptAll)
	prune()
	equal(t, "records", r.keysIn('t'), 51)

	r.crash()
	equal(t, "the parked value is outdated", r.parked("up")[0].Outdated, true)
	r.importLines(exported{"x", "old", realTime.Add(-time.Hour), false}, exported{"y", "new", realTime.Add(time.Hour), false})
	equal(t, "sent", flagged(r.serve(acceptAll)), "old new*")
}

func TestAnAdoptedValueIsNotReplacedByAnOlderImportAndNotSentAgain(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.During(func() { equal(t, "error", r.AdoptRetained(t.Context(), []queue.Message{message("t", "")}), nil) })
	r.NoteStateLost("up")
	equal(t, "queued", r.resend(site{"t": "v"}.current), 0)
	r.importLines(exported{"x", "old", realTime.Add(-time.Hour), false})
	equal(t, "sent", flagged(r.serve(acceptAll)), "old")
}
