package queue_test

import (
	"testing"

	"layover/queue"
)

func TestCopiesForOneUpstreamShareAnIDAndParkApart(t *testing.T) {
	for _, secondLane := range []string{"t", "now/t"} {
		r := newRig(t, queue.Options{})
		second := message("now/t", "bad")
		second.Lane = secondLane
		receipt, err := r.commit(writeOf(message("t", "bad"), second))
		equal(t, "error", err, nil)
		r.crash()
		sent := r.serve(refuse(queue.Rejected))
		r.expect(sent, "bad bad")
		for _, d := range sent {
			equal(t, "id", d.ID, receipt.ID)
			equal(t, "time", d.Time, sent[0].Time)
			equal(t, "serial", d.Serial(), sent[0].Serial())
		}
		parked := r.parked("up")
		equal(t, "parked", len(parked), 2)
		r.During(func() { equal(t, "error", r.Retry(t.Context(), parked[1].Ref), nil) })
		sent = r.serve(acceptAll)
		equal(t, "retried", sent[0].Topic+" "+sent[0].ID, "now/t "+receipt.ID)
		equal(t, "still parked", r.ledger("up").Parked, 1)
	}
}

func TestOnlyAWholeCopyAtAnotherUpstreamMakesUpForAMissingOne(t *testing.T) {
	to := func(upstream string, rule *queue.Thinning, topic string, size int) queue.Message {
		m := thinned(rule, topic, string(make([]byte, size)))
		m.Upstream = upstream
		return m
	}
	const fits, tooBig = 1, 2000
	for name, test := range map[string]struct {
		stored, missing queue.Message
		want            error
	}{
		"another upstream":  {to("other", nil, "t", fits), to("up", nil, "t", tooBig), nil},
		"the same upstream": {to("up", nil, "now/t", fits), to("up", nil, "t", tooBig), queue.ErrFull},
		"thinned":           {to("other", hourly, "t", fits), to("up", nil, "t", tooBig), queue.ErrFull},
		"both thinned":      {to("other", hourly, "t", fits), to("up", hourly, "t", tooBig), nil},
	} {
		r := newRig(t, queue.Options{Upstreams: map[string]queue.Policy{"up": {MaxBytes: 1000}}})
		for range 2 { // a thinned copy is sent, and then held back
			_, err := r.commit(writeOf(test.stored, test.missing))
			equal(t, name, err, test.want)
		}
		equal(t, name, r.ledger(test.stored.Upstream).Pending, 2)
	}
}
