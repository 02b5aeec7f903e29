package broker

import (
	"slices"
	"time"

	"layover/queue"
)

// A save that waits a little is shared by more messages, which spares the card. But a client may be waiting for its
// PUBACK, however long it pauses afterwards. So the broker measures each client's rate while it answers at once, and
// lets saves wait only for as long as the client keeps to that rate.
const (
	// settlingTime covers a device that wakes, publishes and wants to sleep again. It also gives the first measurement.
	settlingTime = 3 * time.Second
	// A client with busyWindow publishes unanswered may have filled its window.
	busyWindow = 10
	// A client that publishes within promptTime of a PUBACK is going as fast as they let it.
	promptTime = 5 * time.Millisecond
	// Publishes are counted in rounds of at least minRound, so that a burst of them is judged as one.
	minRound = 150 * time.Millisecond
	// No save waits longer than maxWait, so a later acknowledgement was for something else.
	maxWait = time.Second
	// The waits may cost a client one part in toleratedLoss of its time.
	toleratedLoss = 50
	// maxDrift is how far a client may be from its schedule, as jitter in the network puts it.
	maxDrift = 100 * time.Millisecond
	// A client could start to wait for its PUBACKs, and by chance keep its old rate. So after this much waiting one
	// round is hurried, to see whether it speeds up.
	recheckAfter = 30 * time.Second
)

// roundKind is how a round's publishes are treated. Only those of a patient round wait.
type roundKind uint8

const (
	measuringRound roundKind = iota // it finds the client's own rate
	patientRound
	checkingRound // it finds whether the client is on schedule when nothing holds it back
)

// publishRate decides whether one client's publishes may wait.
type publishRate struct {
	kind  roundKind
	began time.Duration // when this round did
	count int           // of its publishes
	busy  bool          // it has filled its window, so the last of its burst must not wait either

	// The client's own rate is measuredCount publishes in measuredTime.
	measuredTime  time.Duration
	measuredCount int
	drift         time.Duration // how far behind that rate it is, beyond the tolerated loss
	waited        time.Duration // for PUBACKs, since the last round that was not patient
	hurryUntil    time.Duration
}

// mayWait is told of each publish. answered is when the last one was answered, or now if it has not been.
func (r *publishRate) mayWait(now, answered time.Duration, unanswered int) bool {
	switch {
	case r.count == 0: // the first
		r.began = now
		if now >= r.hurryUntil {
			r.kind = patientRound
		}
	case now-r.began >= minRound:
		r.kind = r.endRound(now, answered)
		r.began, r.count, r.busy = now, 0, false
	}
	r.count++
	r.busy = r.busy || unanswered >= busyWindow
	return r.kind == patientRound && !r.busy
}

// endRound returns the kind of the next round.
func (r *publishRate) endRound(now, answered time.Duration) roundKind {
	length := now - r.began
	if r.kind == patientRound {
		return r.endPatientRound(now, length, min(max(answered-r.began, 0), maxWait))
	}
	r.waited = 0
	if r.kind == checkingRound {
		if r.onSchedule(length) {
			return patientRound
		}
		r.measuredTime, r.measuredCount = 0, 0
	}
	r.measuredTime, r.measuredCount, r.drift = r.measuredTime+length, r.measuredCount+r.count, 0
	if now < r.hurryUntil || now-answered < promptTime {
		return measuringRound
	}
	return patientRound
}

// endPatientRound is given the longest that the round can have held the client up.
func (r *publishRate) endPatientRound(now, length, wait time.Duration) roundKind {
	r.waited += wait
	if r.onSchedule(length) {
		if r.waited >= recheckAfter {
			return checkingRound
		}
		return patientRound
	}
	// The waits may be to blame. There are no more until what they can have cost is a tolerable part of the time.
	r.hurryUntil = r.began + toleratedLoss*min(r.waited, maxDrift+wait)
	if now < r.hurryUntil {
		return checkingRound
	}
	r.drift, r.waited = 0, 0
	return patientRound
}

// onSchedule adds a round to the drift, and reports whether that is still small. A client that is early has changed
// its ways too, and may now want to be faster still.
func (r *publishRate) onSchedule(length time.Duration) bool {
	expected := r.measuredTime / time.Duration(max(r.measuredCount, 1)) * time.Duration(r.count)
	r.drift += length - expected
	tolerated := length / toleratedLoss
	r.drift -= min(max(r.drift, -tolerated), tolerated)
	return r.drift.Abs() <= maxDrift
}

func (c *conn) mayWait(p *publication) bool {
	if p.qos == 2 || slices.ContainsFunc(p.write.Messages, func(m queue.Message) bool { return m.Priority > 0 }) {
		return false
	}
	if p.qos == 0 {
		return true
	}
	c.mu.Lock()
	unanswered, answered := len(c.replies), c.lastAck
	c.mu.Unlock()
	now := c.broker.uptime()
	if unanswered > 0 {
		answered = now
	}
	return c.publishRate.mayWait(now, answered, unanswered)
}
