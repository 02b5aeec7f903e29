package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"layover/gateway/uplink/judge"
)

const (
	// slowdown is how many times slower than it was measured a link may become, without losing a connection.
	slowdown = 16
	// framing allows for what must arrive with a message before the upstream can read it.
	framing = 512
)

var errSilent = errors.New("the upstream went silent")

// watch sends pings when they are due, and drops a connection that has gone silent. A plain timeout on pings would not work,
// because a ping queues behind everything sent before it. TCP acknowledgements prove little too, because modems send them
// early. So the deadline is set for the oldest packet that is not known to have arrived, and allows time for its bytes to
// cross.
func (e *engine) watch(c *connection) {
	heard := c.client.LastHeard()
	keepalive := c.keepalive()
	if e.reached(c.lastWrite.Add(keepalive*3/4)) || len(c.pings) == 0 && e.reached(heard.Add(keepalive)) {
		c.ping(e.now)
		e.wakeBy(e.now.Add(keepalive * 3 / 4))
	}
	e.watchOldestFlight(c)

	due, found := c.due()
	if !found {
		return
	}
	c.unreachable = false
	quietSince := latest(heard, due.sentAt)
	// The answer to a ping would show that the link is alive, and that the upstream has only skipped a message.
	if e.reached(quietSince.Add(min(max(2*e.window.latency, e.timing.silence/10), e.timing.silence/3))) {
		if len(c.pings) == 0 {
			c.ping(e.now)
		}
		c.noteDraining(e.now)
		e.wakeBy(e.now.Add(time.Second))
	}
	bytes := due.size
	for _, other := range e.connections {
		if theirs, found := other.due(); found && other != c {
			bytes += theirs.size // they share the link
		}
	}
	limit := e.timing.silence + 2*c.roundTrip
	if !c.unreachable {
		silences := e.silences
		if len(c.flights) > 0 {
			silences = max(silences, c.flights[0].silences)
		}
		limit += min(e.crossing(bytes), e.upstream.LongestCrossing(int64(bytes), silences))
	}
	if e.reached(latest(quietSince, c.drainedAt).Add(limit)) {
		e.dropSilent(c, fmt.Errorf("%w for %v", errSilent, e.now.Sub(quietSince).Round(time.Second)))
	}
}

// dropSilent also drops the connections that fell silent with this one, since they share its link.
func (e *engine) dropSilent(c *connection, cause error) {
	e.lose(c, cause)
	for _, other := range slices.Clone(e.connections) {
		due, found := other.due()
		if found && other.target == c.target && e.now.Sub(latest(other.client.LastHeard(), due.sentAt)) >= e.timing.silence {
			e.lose(other, cause)
		}
	}
	e.silences++
	e.window.rate, e.window.saturated = e.window.rate/4, false
}

// crossing is the most time that so many bytes should need to reach the upstream. It grows with each connection in a row
// that was dropped for silence, in case the link is slower than was allowed for.
func (e *engine) crossing(bytes int) time.Duration {
	seconds := float64(bytes+framing) / max(e.window.rate/slowdown, e.timing.slowestRate)
	return time.Duration(seconds*float64(time.Second)) << min(e.silences, 3)
}

// due is the oldest packet that is not known to have arrived.
func (c *connection) due() (due sentPacket, found bool) {
	at, _ := slices.BinarySearchFunc(c.flights, c.arrived+1, func(f *flight, end int64) int { return cmp.Compare(f.end, end) })
	if at < len(c.flights) {
		due, found = c.flights[at].sentPacket, true
	}
	for _, ping := range c.pings {
		if ping.end > c.arrived {
			if !found || ping.end < due.end {
				due, found = ping, true
			}
			break
		}
	}
	return due, found
}

// noteDraining counts it as progress when a backlog in the operating system is seen to shrink.
func (c *connection) noteDraining(now time.Time) {
	p := c.progress()
	c.unreachable = p.Unreachable
	if p.Acked > c.drained {
		c.drained = p.Acked
		if p.Sent-p.Acked > framing {
			c.drainedAt = now
		}
	}
}

// watchOldestFlight gives up on a message that has arrived but is not answered. MQTT allows a second try
// only on a new connection, so this one retires.
func (e *engine) watchOldestFlight(c *connection) {
	if len(c.flights) == 0 || c.flights[0].end >= c.arrived {
		return
	}
	f := c.flights[0]
	if f.overdueSince.IsZero() {
		f.overdueSince = e.now
	}
	skipped := c.acknowledged > f.end || f.delivery != nil && e.skipped == f.delivery.ID
	grace := e.timing.skippedAck
	if !skipped {
		grace = e.timing.slowAck << min(e.slowAcks, 3)
	}
	if !e.reached(latest(f.overdueSince, c.client.LastHeld()).Add(grace + 4*e.window.latency)) {
		return
	}

	if f.delivery == nil {
		e.heartbeat.lost()
	} else {
		if skipped {
			e.skipped = f.delivery.ID
		} else {
			e.slowAcks++
		}
		e.health.Refused(judge.IgnoredReason)
		c.link.Failed(f.delivery, judge.Failure{Cause: judge.Ignored, Reason: judge.IgnoredReason, SentAt: f.sentAt})
	}
	// The rest of what has arrived would only be waited for in the same way.
	for _, behind := range slices.Clone(c.flights) {
		if !behind.answered && behind.end < c.arrived {
			c.finishFlight(behind)
			e.window.forget(behind.size)
		}
	}
	c.retire(keepWill)
	c.acksOverdue = true
}
