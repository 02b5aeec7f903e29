package uplinktest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strconv"
	"testing"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/linksim"
	"layover/internal/testrig/mqtttest"
	"layover/queue"
)

var quick = queue.Backoff{First: 10 * time.Millisecond, Max: 200 * time.Millisecond}

// Contract runs the cases that every kind must pass.
func Contract(t *testing.T, subject Subject) {
	run := func(name string, test func(*rig)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := &rig{site: newSite(t, subject, quick, nil)}
			r.options.Backoff = quick
			r.link = r.addAddress(r.receiver)
			t.Cleanup(r.close)
			test(r)
		})
	}
	run("a backlog drains in order after an outage", (*rig).drainsInOrder)
	run("nothing is done until it is answered", (*rig).waitsForAnswers)
	run("cuts park nothing", (*rig).survivesCuts)
	run("silence is noticed", (*rig).noticesSilence)
	run("it fails over and returns", (*rig).failsOver)
	run("a flush ends the backoff", (*rig).flushes)
	run("a standby calls only while its main upstream is down, and hangs up", (*rig).standsBy)
	run("its state outlives a reload, and its rate windows a restart", (*rig).keepsState)
	for _, answer := range subject.Refusals {
		if answer == Silence {
			continue // which takes long in real time, and is left to Simulate
		}
		if answer != Reject || subject.RejectsBatches {
			run(fmt.Sprint("an upstream that answers all with ", answer, " parks nothing"), func(r *rig) { r.outlasts(answer) })
		}
		if answer != Lie {
			run(fmt.Sprint("messages that draw ", answer, " are parked, and go straight back"), func(r *rig) { r.parks(answer) })
		}
	}
}

// rig is a site whose server is on loopback, behind a link that can fail.
type rig struct {
	*site
	link *linksim.Link
}

func (r *rig) addAddress(receiver *Receiver) *linksim.Link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.check(err)
	link := mqtttest.StartLink(r, listener.Addr().String(), linksim.Options{RoundTrip: 4 * time.Millisecond})
	r.subject.Serve(r.T, mqtttest.Behind(link, listener), receiver)
	r.options.URLs = append(r.options.URLs, &url.URL{Scheme: r.subject.Scheme, Host: link.Addr()})
	return link
}

func (r *rig) await(what string, holds func() bool) {
	r.Helper()
	mqtttest.Eventually(r, what, holds)
}

func (r *rig) drain() {
	r.Helper()
	r.await("the backlog to drain", func() bool { return r.ledger().Pending == 0 })
	r.audit()
}

func (r *rig) seen() int {
	seen, _ := r.receiver.tally()
	return seen
}

func (r *rig) drainsInOrder() {
	r.link.Down()
	r.fill(7, 2000)
	r.start()
	// One attempt may dial several times.
	r.await("failed attempts, and an error", func() bool { return r.link.Counts().Refused > 3 && r.uplink.State().LastError != "" })
	if state := r.uplink.State(); state.Connected {
		r.Errorf("during the outage the state is %+v", state)
	}
	r.link.Up()
	r.drain()
	_, accepted := r.receiver.tally()
	next := map[string]int{}
	for _, a := range accepted {
		next[a.Topic]++
		if a.Payload != strconv.Itoa(next[a.Topic]) {
			r.Fatalf("%s: %s arrived in place %d", a.Topic, a.Payload, next[a.Topic])
		}
	}
	if state := r.uplink.State(); !state.Connected || state.LastDelivery.IsZero() || state.Usage.Sent == 0 {
		r.Errorf("afterwards the state is %+v", state)
	}
}

func (r *rig) waitsForAnswers() {
	r.silenceTimeout = time.Hour
	r.fill(1, 2)
	r.start()
	r.drain()
	r.link.Swallow()
	written := r.link.Counts().BytesUp
	r.fill(1, 50)
	r.await("bytes to vanish", func() bool { return r.link.Counts().BytesUp > written })
	r.restart() // which also shows that stopping does not wait for an answer
	if pending := r.ledger().Pending; pending != 50 {
		r.Fatalf("%d of 50 are pending", pending)
	}
	r.link.Up()
	r.link.Cut()
	r.drain()
}

func (r *rig) survivesCuts() {
	r.start()
	random := rand.New(rand.NewPCG(1, 2))
	for r.link.Counts().Connections < 25 {
		r.fill(20, 40)
		time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		r.link.Cut()
	}
	r.drain()
}

func (r *rig) noticesSilence() {
	r.silenceTimeout = time.Second
	r.fill(1, 1)
	r.start()
	r.drain()
	r.link.Freeze()
	r.fill(3, 30)
	r.drain()
}

func (r *rig) failsOver() {
	second := r.addAddress(r.receiver)
	r.options.ReturnAfter = 300 * time.Millisecond
	r.link.Down()
	r.fill(2, 10)
	r.start()
	r.drain()
	r.link.Up()
	r.await("the return", func() bool {
		state := r.uplink.State()
		return state.Connected && state.Address == uplink.Address(r.options.URLs[0])
	})
	second.Down()
	r.fill(2, 10)
	r.drain()
}

func (r *rig) flushes() {
	r.options.Backoff = queue.Backoff{First: time.Hour, Max: time.Hour}
	r.link.Down()
	r.fill(1, 1)
	r.start()
	r.await("a failure", func() bool { return r.uplink.State().LastError != "" })
	r.link.Up()
	r.uplink.Flush()
	r.drain()
}

func (r *rig) keepsState() {
	const limit = 50
	r.options.RateLimits = []dial.RateLimit{{Amount: limit, Per: time.Hour}}
	r.fill(5, 500)
	r.start()
	r.await("the limit to bind", func() bool { return r.ledger().Delivered >= limit*9/10 })
	for i, again := range []func(){r.start, r.start, r.restart} {
		again()
		if i == 0 && r.uplink.State().LastDelivery.IsZero() {
			r.Error("a reload lost the last delivery")
		}
		r.await("a connection", func() bool { return r.uplink.State().Connected })
		r.uplink.Flush()
		// A message of the reserve may go. Without its windows the uplink would send its whole allowance now.
		time.Sleep(200 * time.Millisecond)
	}
	if seen := r.seen(); seen > limit {
		r.Errorf("%d messages were sent under a limit of %d", seen, limit)
	}
}

func (r *rig) outlasts(answer Answer) {
	r.receiver.refuseAll(answer)
	r.fill(12, 120)
	r.start()
	began := time.Now()
	r.await("many refusals, and a problem", func() bool {
		return r.seen() > 25 && time.Since(began) > 10*quick.Max && len(r.uplink.State().Problems) > 0
	})
	if pending := r.ledger().Pending; pending != 120 {
		r.Fatalf("%d of 120 are pending", pending)
	}
	r.receiver.refuseAll("")
	r.drain()
	r.await("the problems to end", func() bool { return len(r.uplink.State().Problems) == 0 })
}

func (r *rig) parks(answer Answer) {
	r.publishBad("lane/0", answer) // at the head of the only lane
	r.fill(1, 20)
	r.start()
	r.drain()
	r.publishBad("lane/0", answer)
	r.publishBad("lane/1", answer)
	r.fill(3, 60)
	r.await("the others to be parked", func() bool {
		if r.ledger().Parked < 3 {
			r.publish("live")
		}
		return r.ledger().Parked == 3
	})
	r.drain()

	// No good message is accepted during the retry, so there is no witness. The messages can be parked again only because
	// they fail for the same reason as before.
	_, before := r.receiver.tally()
	_, err := r.queue.RetryAll(context.Background(), r.parked())
	r.check(err)
	r.drain()
	if _, after := r.receiver.tally(); !slices.Equal(before, after) {
		r.Errorf("%d good messages were repeated", len(after)-len(before))
	}
}
