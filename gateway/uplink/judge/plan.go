package judge

import (
	"time"

	"layover/queue"
)

// Action is what to do with a message that has been taken from the queue.
type Action uint8

const (
	// Send it among others.
	Send Action = iota
	// Probe: send it, and nothing behind it in its lane. Where an answer is to a whole batch, send it alone.
	Probe
	// Trial: send it with nothing else on its connection.
	Trial
	// Settle it unsent, with the plan's outcome.
	Settle
)

// Plan says how to go on with a message.
type Plan struct {
	Action  Action
	Outcome queue.Outcome
	// Steady is how long a persistent connection should have been up before a Trial. Zero means that any age will do.
	Steady time.Duration
	// Silences is how often the connection has gone silent on this message. Each time should lengthen the message's timeout.
	Silences int
}

// Connection describes the persistent connection that a message would be sent on. It is zero for a kind that has none.
type Connection struct {
	Age, RoundTrip time.Duration
}

// HasRecentSuspect reports whether a message's lane has had a suspect lately. If not, its plan is simply to send it.
func (j *Judge) HasRecentSuspect(m *queue.Delivery) bool {
	return m.BehindSuspect || j.lanes[m.Lane] != nil
}

// Plan is called for each message just before it would be sent.
func (j *Judge) Plan(m *queue.Delivery, c Connection, now time.Time) Plan {
	if !j.HasRecentSuspect(m) {
		return Plan{}
	}
	l, s := j.lanes[m.Lane], j.suspects[keyOf(m)]
	switch {
	case s == nil && !m.BehindSuspect:
		return Plan{}
	case m.BehindSuspect && l != nil && l.looked && !l.lookUntil.IsZero() && now.After(l.lookUntil):
		return Plan{Action: Settle, Outcome: queue.Outcome{Verdict: queue.Later}} // which returns the lane to its head
	case s == nil && l != nil && l.run.pausedUntil.After(now):
		return Plan{Action: Settle, Outcome: j.outcome(queue.Later, &suspect{}, l.run.pausedUntil.Sub(now))}
	case s == nil:
		return Plan{Action: Probe}
	case s.parkAs != 0:
		return Plan{Action: Settle, Outcome: queue.Outcome{Verdict: s.parkAs, Reason: s.reason}}
	}
	s.seenAt, l.seenAt = now, now
	if j.wait(m, s, now) > 0 {
		l.looked = l.looked && m.BehindSuspect // a head that waits for its turn lets one more message be tried
		return Plan{Action: Settle, Outcome: j.postpone(m, s, now)}
	}
	s.counts = j.witnessed(s, now)
	plan := Plan{Action: Probe, Silences: s.silences}
	switch {
	case s.alone && !s.hasTurn && j.trials.lastLane != m.Lane && j.trials.last.Add(j.trials.spacing).After(now):
		// Other suspects are waiting for their turns, so this one queues up too. Otherwise the bad messages of one lane
		// would take every turn.
		return Plan{Action: Settle, Outcome: j.Defer(m, j.trials.spacing, now)}
	case s.alone:
		plan.Action, s.hasTurn = Trial, true
	case s.weight == 0 && !m.BehindSuspect:
		plan.Action = Send
	}
	if !s.alone || s.cause != Unanswered || c == (Connection{}) || s.missedTrials >= maxMissedTrials {
		return plan
	}

	// The wait differs from one trial to the next, so that a link which fails like clockwork cannot keep in step with it.
	plan.Steady = max(shortestSteady, 3*c.RoundTrip, 3*s.took)
	plan.Steady += plan.Steady * time.Duration(s.weight/2%3) / 2
	if left := plan.Steady - c.Age; left > time.Second && s.size >= BigMessage && s.took > time.Second/2 {
		// A big message needs a connection that has been up for long, which this link may never provide. So the message
		// waits for that once, and is then sent without a steady connection.
		if !s.waited {
			s.waited = true
			return Plan{Action: Settle, Outcome: j.outcome(queue.Later, s, left)}
		}
		plan.Steady = 0
	}
	return plan
}

// trials records the latest turn given to a suspect that must be sent alone: its time, its lane, and the time between turns.
type trials struct {
	last     time.Time
	lastLane string
	spacing  time.Duration
}

// Defer gives a turn to a suspect that is due while another is being sent alone. Turns are spacing apart.
func (j *Judge) Defer(m *queue.Delivery, spacing time.Duration, now time.Time) queue.Outcome {
	s := j.suspects[keyOf(m)]
	if s == nil {
		s = &suspect{}
	}
	ahead := min(max(j.trials.last.Sub(now), 0), spacing*time.Duration(len(j.suspects)))
	j.trials = trials{last: now.Add(ahead + spacing), lastLane: m.Lane, spacing: spacing}
	s.due, s.wantsWitness, s.hasTurn = j.trials.last, false, true
	return j.outcome(queue.Later, s, s.due.Sub(now))
}
