package attempt

import (
	"time"

	"layover/queue/internal/format"
)

// Backoff is a delay that doubles from First up to Max.
type Backoff struct {
	First, Max time.Duration
}

// Delay is the wait after the given number of failures in a row, counted from one. It is jittered to
// between half and all of the doubled value, by a chance in [0, 1).
func (b Backoff) Delay(failures int, chance float64) time.Duration {
	delay := min(b.First, b.Max)
	for ; failures > 1 && delay < b.Max; failures-- {
		delay = min(2*delay, b.Max)
	}
	return delay/2 + time.Duration(chance*float64(delay/2))
}

// ClearFailures resets a lane's retry state, because the message that failed has gone.
func ClearFailures(r *format.Retry) { *r = format.Retry{AcksSeen: r.AcksSeen} }

// track points the retry state at the message seq. If the state was about another message, it is cleared first.
func track(r *format.Retry, seq uint64) {
	if r.Seq != seq {
		ClearFailures(r)
		r.Seq = seq
	}
}

// NoteFailure records why a message failed, and the consumer's own counts if it keeps them.
func NoteFailure(r *format.Retry, seq uint64, outcome Outcome) {
	track(r, seq)
	r.LastError = outcome.Reason
	if outcome.Schedule != nil {
		r.Failures, r.Attempts = uint64(outcome.Schedule.Failures), uint64(outcome.Schedule.Attempts)
	}
}

// Spend counts a retry of a message, and reports whether the message has now used up its attempts. acks is the upstream's total
// of acknowledgements. The first retry always counts. A later one counts only if acks has risen since the previous retry, which
// shows that other messages are getting through.
func Spend(r *format.Retry, seq, acks uint64, maxAttempts int) (last bool) {
	track(r, seq)
	othersGotThrough := acks > r.AcksSeen
	if othersGotThrough || r.Attempts == 0 {
		r.Attempts++
	}
	r.AcksSeen = acks
	return othersGotThrough && r.Attempts >= uint64(maxAttempts)
}
