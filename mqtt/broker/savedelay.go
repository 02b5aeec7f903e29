package broker

import (
	"slices"
	"time"

	"layover/queue"
)

// Delaying a save a little lets more messages share it, which reduces wear on flash storage. But a client may wait for each
// PUBACK before it goes on, even one that pauses between publishes, and a delay would slow it down. So the broker first
// measures each client's publish rate while saving without delay. It then delays saves only as long as the client keeps to
// that rate.
const (
	// For settlingTime after a client connects, its PUBACKs are not delayed. That suits a device that wakes, publishes and
	// wants to sleep again. It also gives the first measurement of the client's rate.
	settlingTime = 3 * time.Second
	// A client with busyWindow publishes unanswered may have filled its window.
	busyWindow = 10
	// A client that publishes within promptTime of a PUBACK is taken to be limited by how fast the PUBACKs come.
	promptTime = 5 * time.Millisecond
	// Publishes are counted in rounds of at least minRound, so that a burst of them is judged as one.
	minRound = 150 * time.Millisecond
	// No save is delayed longer than maxWait, so an acknowledgement that took longer had some other cause.
	maxWait = time.Second
	// Delayed saves may slow a client by at most 1/toleratedLoss of its time.
	toleratedLoss = 50
	// maxDrift is how far a client may run ahead of or behind its measured rate, to allow for network jitter.
	maxDrift = 100 * time.Millisecond
	// A client could start to wait for its PUBACKs, and by chance keep its old rate. So once the delays add up to
	// recheckAfter, one round runs without delay, to see whether the client speeds up.
	recheckAfter = 30 * time.Second
)

// roundKind is how a round's publishes are treated. Saves are delayed only in a patientRound.
type roundKind uint8

const (
	measuringRound roundKind = iota // it finds the client's own rate
	patientRound
	checkingRound // it finds whether the client is on schedule when nothing holds it back
)

// publishRate decides whether the saves of one client's publishes may be delayed.
type publishRate struct {
	kind  roundKind
	began time.Duration // the uptime at which this round began
	count int           // publishes in this round
	busy  bool          // the client may have filled its window, so the rest of the round is not delayed

	// The client's own rate is measuredCount publishes in measuredTime.
	measuredTime  time.Duration
	measuredCount int
	drift         time.Duration // how far behind that rate it is, beyond the tolerated loss
	waited        time.Duration // for PUBACKs, since the last round that was not patient
	hurryUntil    time.Duration
}

// mayWait is called for each publish, and reports whether its save may be delayed. answered is when the previous publish was
// acknowledged, or now if it has not been.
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

// endPatientRound returns the kind of round that follows a patient one. wait is the longest that delayed saves can have held
// the client up in this round.
func (r *publishRate) endPatientRound(now, length, wait time.Duration) roundKind {
	r.waited += wait
	if r.onSchedule(length) {
		if r.waited >= recheckAfter {
			return checkingRound
		}
		return patientRound
	}
	// The client is off its rate, and the delays may be the cause. Stop delaying until the time that they can have cost is
	// within the tolerated loss.
	r.hurryUntil = r.began + toleratedLoss*min(r.waited, maxDrift+wait)
	if now < r.hurryUntil {
		return checkingRound
	}
	r.drift, r.waited = 0, 0
	return patientRound
}

// onSchedule adds a round to the drift, and reports whether the drift is still within maxDrift. Running ahead counts too,
// because a client that has sped up might go faster still without the delays.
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
