package mqtt

import (
	"errors"
	"time"

	"layover/gateway/uplink/judge"
	"layover/mqtt/wire"
	"layover/queue"
)

// acknowledged takes in PUBACKs that were read together.
func (e *engine) acknowledged(c *connection, acks []wire.Ack, at time.Time) {
	if c.slot == nil {
		return
	}
	run := acceptances{messages: make([]*queue.Delivery, 0, len(acks))}
	for _, ack := range acks {
		f := c.byID[flightID(ack.ID)]
		if f == nil || at.Before(f.sentAt) { // a duplicate PUBACK, or one for a message that was never sent
			continue
		}
		verdict := queue.Done
		if ack.Reason == wire.NoMatchingSubscribers {
			verdict = queue.Unheard
		}
		if ack.Reason.Failed() || verdict != run.verdict || !f.sentAt.Equal(run.sentAt) {
			e.settleAccepted(c, &run)
			run.verdict, run.sentAt = verdict, f.sentAt
		}
		if e.answered(c, f, reason{ack.Reason, ack.ReasonString}, at) {
			run.messages = append(run.messages, f.delivery)
		}
	}
	e.settleAccepted(c, &run)
}

// acceptances are messages that were sent together and accepted alike, and so are settled together.
type acceptances struct {
	messages []*queue.Delivery
	sentAt   time.Time
	verdict  queue.Verdict
}

func (e *engine) settleAccepted(c *connection, run *acceptances) {
	if len(run.messages) == 0 {
		return
	}
	c.delivered += len(run.messages)
	e.health.Delivered()
	e.countIfWronglyBlamed(run.messages)
	c.link.Accepted(run.sentAt, run.verdict, run.messages...)
	run.messages = run.messages[:0]
}

// answered handles the PUBACK of one flight. It returns true if the upstream accepted a queued message, which the caller
// must settle.
func (e *engine) answered(c *connection, f *flight, answer reason, at time.Time) bool {
	c.finishFlight(f)
	c.arrived, c.acknowledged = max(c.arrived, f.end), max(c.acknowledged, f.end)
	e.window.acknowledge(f.sentPacket, f.mark, at)
	e.learn(answer)
	accepted := !answer.code.Failed()
	if accepted && f.alias != nil {
		f.alias.known = true
	}
	if f.delivery == nil {
		e.heartbeatAnswered(c, answer)
		return false
	}
	e.silences, e.slowAcks = 0, 0
	if f.retained {
		e.retainLimit.note(f.delivery.Topic, at)
	}
	switch {
	case !accepted:
		e.refused(c, f, answer, true)
	case e.window.saturated:
		e.upstream.Carried(int64(e.window.rate*60), time.Minute)
	default:
		e.upstream.Carried(int64(f.size), at.Sub(f.sentAt))
	}
	return accepted
}

// refused handles an error code that the upstream gave for a message. named says that the code came in that message's own
// PUBACK, and not in a DISCONNECT.
func (e *engine) refused(c *connection, f *flight, why reason, named bool) judge.Ruling {
	text := "the upstream answered " + why.String()
	e.health.Refused(text)
	cause := why.cause()
	if cause == 0 {
		c.link.Settle(f.delivery, queue.Outcome{Verdict: queue.Later, Reason: text})
		return judge.Ruling{}
	}
	return c.link.Failed(f.delivery, judge.Failure{Cause: cause, Reason: text, Named: named, SentAt: f.sentAt})
}

// learn acts on what a code says about the upstream as a whole.
func (e *engine) learn(said reason) {
	switch {
	case said.asksToSlowDown():
		e.upstream.Pacer.SlowDown()
	case said.code == retainNotSupported:
		e.connector.noRetain.Store(true)
	case said.code == wire.TopicAliasInvalid:
		e.noAliases = true
	}
}

// blame reports a lost connection to the judge. It returns the message that probably caused the loss, or nil if there is
// none.
func (e *engine) blame(c *connection, cause error) (culprit *queue.Delivery) {
	disconnected, hasReason := errors.AsType[serverDisconnect](cause)
	if hasReason {
		e.learn(disconnected.reason)
	}
	flights := c.unanswered()
	if len(flights) == 0 {
		if c.suspect != nil && len(c.byID) == 0 {
			c.link.LinkFailed(c.suspect.delivery)
		}
		return nil
	}
	// An upstream reads in order, so the oldest unanswered message is the likeliest to have ended it.
	f := flights[0]
	// A heartbeat or a subscription could be the cause too.
	alone := len(c.byID) == 1 && (c.slot.index > 0 || !e.subscriptions.pending)
	var ruling judge.Ruling
	switch {
	case hasReason && disconnected.blamesAMessage() && alone:
		ruling = e.refused(c, f, disconnected.reason, false)
	case hasReason && disconnected.code == wire.QuotaExceeded:
		// The quota may be one that only this message exceeds, so its lane waits and the others go first.
		e.refused(c, f, disconnected.reason, false)
	case hasReason && !disconnected.blamesAMessage() && !disconnected.isUnspecific():
	case c.client.LastHeld().After(f.sentAt): // its answer may have been waiting unread
	default:
		failure := judge.Failure{
			Cause: judge.Unanswered, SentAt: f.sentAt, Took: e.now.Sub(f.sentAt), RoundTrip: c.roundTrip, Silent: errors.Is(cause, errSilent),
		}
		if alone && f.onTrial {
			failure.Proof = judge.Steady
		}
		if e.window.saturated {
			failure.Crossing = time.Duration(float64(f.size) / e.window.rate * float64(time.Second))
		}
		ruling = c.link.Failed(f.delivery, failure)
	}
	if ruling.Explained {
		return f.delivery
	}
	if c.suspect != nil {
		c.link.TrialMissed(c.suspect.delivery)
	}
	return nil
}
