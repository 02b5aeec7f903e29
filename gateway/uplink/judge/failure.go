package judge

import (
	"time"

	"layover/internal/problem"
)

// Cause is what a failure says about who is at fault.
type Cause uint8

const (
	// Rejected: the upstream named the message and its fault.
	Rejected Cause = iota + 1
	// Refused: the upstream blames the message, but might say the same of every message.
	Refused
	// Failed: an error that may be the message's, its lane's or the upstream's, and may pass.
	Failed
	// Ignored: the message got no answer, although it must have arrived, because something sent after it was answered.
	Ignored
	// Unanswered: the connection ended, or went silent, before the answer.
	Unanswered
)

// Proof is the evidence that the link was working when a message failed with the cause Unanswered.
type Proof uint8

const (
	// NoProof: the link may as well have failed by itself.
	NoProof Proof = iota
	// Pinged: the message went alone, and the upstream answered a ping straight afterwards.
	Pinged
	// Steady: it went alone, on a connection that had lasted for Plan.Steady and had just answered.
	Steady
)

// The reasons given for messages that got no answer.
const (
	HungUpReason  = "the upstream hung up on this message without an answer"
	SilentReason  = "the upstream went silent on this message"
	IgnoredReason = "the upstream answers pings, but does not acknowledge this message"
	CutReason     = "the link keeps failing before this message has crossed"
)

const (
	// BigMessage is the size from which a message can be too much for a link.
	BigMessage = 2 << 10
	// PromptSlack is what the upstream may add to the round trip, in an answer that counts as immediate.
	PromptSlack = 100 * time.Millisecond
	// fastLink, in bytes a second, is too quick for a cut in the middle of a message to be likely.
	fastLink = 10 << 20
)

// Failure is what became of one sending of one message.
type Failure struct {
	Cause Cause
	// Reason is fit to show. Whatever varies between two refusals of one kind comes after a ": ".
	Reason string
	// Code is the problem to report if the upstream gives this answer to every message. Empty means
	// problem.UpstreamRefusing.
	Code problem.Code
	// Named says that the answer identified this message among those in flight, so it need not be sent alone to find the
	// culprit.
	Named  bool
	SentAt time.Time

	// The rest is for Unanswered.
	Proof  Proof
	Silent bool
	// ServerGone says that the message went alone to a server that had answered a ping, and answered none afterwards.
	ServerGone bool
	// Took is the time from the sending to the end of the connection.
	Took, RoundTrip time.Duration
	// Crossing is the time that the message needs on this link; zero if that is not known.
	Crossing time.Duration
}

// prompt reports whether a hang-up came about as soon as an answer could have.
func (f *Failure) prompt(size int) bool {
	return !f.Silent && f.Took <= 2*f.RoundTrip+PromptSlack+time.Duration(size)*time.Second/fastLink
}

// likeACut reports whether an Unanswered failure looks like a cut: the link failing while a big message was crossing. An
// upstream that objects to a message hangs up once it has read the header or the whole message, so each try takes about as
// long as the one before (tookBefore). A link fails after a different time on each try.
func (f *Failure) likeACut(size int, tookBefore time.Duration) bool {
	if size < BigMessage || f.prompt(size) {
		return false
	}
	if f.Silent {
		return f.Crossing == 0 || f.Crossing > time.Second
	}
	return (f.Took-tookBefore).Abs() > tookBefore/4+f.RoundTrip+PromptSlack || f.Took < f.Crossing*2/3
}

// weight is how much a failure that is not like a cut counts against its message.
func (f *Failure) weight() int {
	switch {
	case f.Cause != Unanswered:
		return 1
	case f.Proof == NoProof:
		return 0
	case f.Proof == Steady || f.Silent:
		return 2
	}
	return 1
}
