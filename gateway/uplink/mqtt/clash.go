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

// A client id clash is suspected when this many connections in a row end early. A takeover is a DISCONNECT that says
// "session taken over". A close gives no reason, and is all that MQTT 3 and some brokers offer.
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
	// Losses before ignoreUntil are not counted. It is set on a return to the first address, because in a cluster our own
	// new connection takes over the old one.
	ignoreUntil time.Time
}

func (c clash) suspected() bool {
	return c.takeovers >= takeoversForClash || c.closes >= closesForClash
}

// steps returns Ending.MinBackoff, which slows reconnects during a clash even if each connection delivers while it lasts.
// Plain closes are weak evidence, since a bad link causes them too, so they add only a few steps.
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

// suspectClash counts the loss of the first connection as a sign of a clash, if it is one. explained says that something we
// sent is known to have caused the loss. culprit is the message that the judge blames, if any. If the culprit was not sent
// alone, it may just have been in flight when a takeover happened.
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

// countIfWronglyBlamed counts the last close as a sign of a clash, if the message that was blamed for it has now been
// accepted.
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
