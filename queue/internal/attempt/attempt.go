// Package attempt has the rules for a lane that is sending: how much it may have in flight, what each verdict does to
// that, and when a message has used up its retries. It does no I/O and reads no clock.
//
//   - After a verdict that calls for a resend, the lane sends nothing more until all that is in flight is settled
//     (TestVerdictsThatCallForAResendHaltTheLane).
//   - A narrowed lane widens by one message with each acknowledgement (TestANarrowedLaneWidensWithEachAcknowledgement).
//   - An upstream that lets nothing through exhausts no message (TestOnlyRetriesWhileOthersGetThroughCount).
package attempt

import (
	"strings"
	"time"

	"layover/queue/internal/format"
)

const (
	// maxReasonBytes bounds the text that an upstream can make the queue store.
	maxReasonBytes = 400
	// A failure narrows a lane to one message in flight. Once its Width has grown back to fullWidth, the limit is lifted.
	fullWidth = 256
)

// Verdict is what the other side did with a message.
type Verdict uint8

// Package queue documents each verdict. The zero Verdict means that the message is still in flight.
const (
	Done Verdict = iota + 1
	Unheard
	Rejected
	Suspect
	Retry
	Later
	Unsent
	Expired
	Damaged
	Superseded
	Empty
	Exhausted

	// Offline drops a live message that met an outage. Only the queue itself gives this verdict.
	Offline Verdict = 100
)

// Outcome is a verdict with its reason, which a waiting lane or a parked message keeps.
type Outcome struct {
	Verdict Verdict
	Reason  string
	// Schedule, with Suspect or Later, is for a consumer that times and counts its own retries.
	Schedule *Schedule
}

// Schedule replaces a lane's backoff, and the counts that it keeps for the message at its head.
type Schedule struct {
	Delay              time.Duration
	Failures, Attempts int
}

// Checked returns a consumer's outcome with its reason cut to a safe length. An unknown verdict becomes Retry, so that
// no message leaves because of it.
func Checked(outcome Outcome) Outcome {
	if len(outcome.Reason) > maxReasonBytes {
		outcome.Reason = strings.Clone(strings.ToValidUTF8(outcome.Reason[:maxReasonBytes], ""))
	}
	if outcome.Verdict < Done || outcome.Verdict > Exhausted {
		outcome.Verdict = Retry
	}
	return outcome
}

// Send is the state of one message while it is being sent. It is not stored.
type Send struct {
	// Number rises each time that the message becomes unsent again, so that a late outcome can be ignored.
	Number uint32
	// Outdated says that its topic had a newer retained message when it was sent.
	Outdated bool
	Outcome  Outcome
	// Received is the receive time that it was sent with.
	Received format.Arrival
}

// Attempt is the state of a lane's sending. It is not stored.
type Attempt struct {
	InFlight int
	// HighestSent is the highest sequence number that may have been sent.
	HighestSent uint64
	// Width, unless it is zero, limits InFlight after a failure.
	Width int
	// Halted says that an outcome calls for a resend.
	Halted bool
	// AcceptedAt orders lanes by how recently they had a message accepted. It is the upstream's total of acknowledgements just
	// after this lane's latest one, or zero if one of the lane's messages has failed since.
	AcceptedAt uint64
}

// Resume returns the state of a lane that has been read from disk. What was in flight is unsent again.
func Resume(record *format.Lane) Attempt {
	a := Attempt{HighestSent: record.Mark}
	if record.Retry.Failures > 0 {
		a.Width = 1
	}
	return a
}

// HasRoom reports whether one more message may be in flight. A limit of zero is none.
func (a *Attempt) HasRoom(limit int) bool {
	return (a.Width == 0 || a.InFlight < a.Width) && (limit == 0 || a.InFlight < limit)
}

// Sent counts a message that goes in flight.
func (a *Attempt) Sent(seq uint64) {
	a.HighestSent = max(a.HighestSent, seq)
	a.InFlight++
}

// Settle counts the outcome of a message in flight. lookingAhead says that the head of the lane is Suspect. acks is the
// upstream's total of acknowledgements, including this outcome if it is one.
func (a *Attempt) Settle(outcome Outcome, lookingAhead bool, acks uint64) {
	a.InFlight--
	switch outcome.Verdict {
	case Done, Unheard:
		if a.Width > 0 {
			a.Width = (a.Width + 1) % fullWidth
		}
		a.AcceptedAt, a.Halted = acks, a.Halted || lookingAhead
	case Suspect:
		a.AcceptedAt, a.Width = 0, 1
		if outcome.Schedule != nil {
			a.Width = 0 // a consumer with its own Schedule passes over many messages without sending them
		}
	case Retry, Later:
		a.AcceptedAt, a.Halted = 0, true
	case Unsent:
		a.Halted = true
	case Rejected, Exhausted:
		a.AcceptedAt = 0
	}
}
