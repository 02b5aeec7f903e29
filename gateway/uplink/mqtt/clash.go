package mqtt

import (
	"errors"
	"slices"
	"time"

	"layover/gateway/uplink/judge"
	"layover/internal/problem"
	"layover/mqtt/client"
	"layover/mqtt/wire"
	"layover/queue"
)

// How many connections in a row must end early before a clash is suspected: by a takeover that the upstream
// names, or by a plain close, which is all that MQTT 3 and some brokers give.
const (
	takeoversForClash = 2
	closesForClash    = 5
)

// clash counts the signs that another client has this one's id, so that the two keep evicting each other.
type clash struct {
	takeovers, closes int
	// blamedSeq is the message that was blamed for the last close. If it is accepted later, that close counts after all.
	// Otherwise no close would count on a busy or slow link, where some message has always just been sent.
	blamedSeq uint64
	clientID  string
	// ignoreUntil covers a return to the first address, which in a cluster is a takeover of our own.
	ignoreUntil time.Time
}

func (c clash) suspected() bool {
	return c.takeovers >= takeoversForClash || c.closes >= closesForClash
}

// steps is the least backoff, however well connections deliver while they last. Plain closes are weak
// evidence, which a bad link can also give, so they earn only a few.
func (c clash) steps() int {
	if !c.suspected() {
		return 0
	}
	return max(c.takeovers+1, min(c.closes/2, 4))
}

func (e *engine) forgetClash() {
	e.clash = clash{}
	e.health.Clear(problem.UpstreamClientIDClash)
}

// suspectClash looks at the loss of the first connection. If explained, something that was sent is known to have caused
// it. A culprit that was out among other messages may only have been caught by a takeover.
func (e *engine) suspectClash(c *connection, cause error, explained bool, culprit *queue.Delivery) {
	disconnected, _ := errors.AsType[serverDisconnect](cause)
	switch {
	case e.now.Before(e.clash.ignoreUntil):
	case e.now.Sub(c.since) >= 2*e.timing.steady, explained:
		e.forgetClash()
	case disconnected.code == wire.SessionTakenOver:
		e.clash.takeovers++
	case !errors.Is(cause, client.ErrHungUp):
	case culprit != nil:
		e.clash.blamedSeq = culprit.Seq
	case e.now.Sub(c.since) > 2*c.roundTrip+judge.PromptSlack:
		e.clash.closes++
	}
	e.clash.clientID = c.hello.ClientID
	e.reportClash()
}

// countIfWronglyBlamed is told of accepted messages.
func (e *engine) countIfWronglyBlamed(accepted []*queue.Delivery) {
	blamed := e.clash.blamedSeq
	if blamed != 0 && slices.ContainsFunc(accepted, func(m *queue.Delivery) bool { return m.Seq == blamed }) {
		e.clash.blamedSeq = 0
		e.clash.closes++
		e.reportClash()
	}
}

func (e *engine) reportClash() {
	if e.clash.suspected() {
		e.health.Raise(problem.New(problem.UpstreamClientIDClash,
			"it keeps closing young connections, as it would if another client had the id %q.", e.clash.clientID))
	}
}
