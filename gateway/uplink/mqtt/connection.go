package mqtt

import (
	"cmp"
	"context"
	"net/url"
	"sync"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/mqtt/client"
	"layover/queue"
)

// maxInFlight bounds a connection's unacknowledged messages, where the upstream sets no lower limit.
const maxInFlight = 8192

// connection is an accepted MQTT connection. Once the engine has adopted it, only the engine changes it.
type connection struct {
	progress func() dial.Progress
	client   *client.Pipeline
	listener listener
	target   *url.URL
	dialect
	hello hello
	terms terms
	since time.Time
	// roundTrip is how long the CONNACK took.
	roundTrip time.Duration
	// running ends when the uplink is to stop. closed is closed when hangUp is done.
	running context.Context
	closed  chan struct{}
	backlog *backlog
	// session is nil unless the session is persistent. If it is, saving tracks the goroutine that runs sessions.follow.
	session *session
	saving  sync.WaitGroup

	slot *slot
	link *uplink.Link
	// ending receives the result when the connection ends. Only a first connection (slot 0) uses it.
	ending chan uplink.Ending
	// ctx ends when the engine is done with the connection, or the socket fails.
	ctx    context.Context
	cancel context.CancelFunc
	ended  bool
	// A retiring connection sends no more messages, and disconnects once nothing is in flight.
	retiring bool
	closing  closing
	// closeBy, if set, is when a retiring connection stops waiting for what is in flight in either direction.
	closeBy time.Time
	// acksOverdue says that the wait for some acknowledgements was given up, although they may still come.
	acksOverdue bool

	taking bool
	// tookTooEarly says that the batch now being taken must go back to the queue, because it could overtake part of the
	// previous batch.
	tookTooEarly bool
	takenAt      time.Time
	batches      batches
	aliases      map[string]*alias

	flights []*flight // in the order sent; the first is unanswered
	byID    map[flightID]*flight
	pings   []sentPacket
	// These are offsets in the stream of publishes and pings. sent is the end of all that was written. Everything up to
	// arrived is known to have reached the upstream. acknowledged is the end of the last message that the upstream answered.
	sent, arrived, acknowledged int64
	lastWrite, lastPublish      time.Time
	delivered                   int

	// suspect is the one message that waits for its trial, while others go on. alone is the flight that has
	// the connection to itself.
	suspect *suspect
	alone   *flight

	// drained is how many bytes the next hop has acknowledged over TCP. drainedAt is when that count was last seen to grow
	// while more bytes were still waiting.
	drained   int64
	drainedAt time.Time
	// unreachable says that the next hop did not answer the operating system, when that was last looked at.
	unreachable bool
}

// sentPacket is a packet's size, time of sending, and offset in the connection's stream.
type sentPacket struct {
	size   int
	end    int64
	sentAt time.Time
}

// flightID is a packet id, widened because Go's maps are faster with keys of this size.
type flightID uint32

// flight is a PUBLISH that has been sent.
type flight struct {
	sentPacket
	delivery *queue.Delivery // nil for a heartbeat
	id       flightID
	mark     mark
	alias    *alias // the topic alias that this PUBLISH introduces, if any
	retained bool
	answered bool
	// onTrial says that it went alone, on a connection that had just shown that it could last.
	onTrial bool
	// silences is how often a connection has gone silent on this message before.
	silences int
	// overdueSince is when it became the oldest flight while something sent after it had been answered.
	overdueSince time.Time
}

// suspect is a message that is to be sent alone.
type suspect struct {
	delivery *queue.Delivery
	takenAt  time.Time
	// notBefore is when the connection will have lasted long enough; zero if any connection will do.
	notBefore time.Time
}

// closing is how a connection is closed.
type closing uint8

const (
	keepWill    closing = iota // the gateway is coming straight back, or has no will here
	publishWill                // the gateway is going away
	abandon                    // the link is dead, and what is unsent must never arrive
)

func newConnection(running context.Context, target *url.URL, spoken dialect, greeting hello) *connection {
	c := &connection{running: running, closed: make(chan struct{}), target: target, dialect: spoken, hello: greeting, ending: make(chan uplink.Ending, 1)}
	c.byID, c.aliases = map[flightID]*flight{}, map[string]*alias{}
	return c
}

func (c *connection) retire(how closing) {
	c.retiring, c.closing = true, max(c.closing, how)
}

func (c *connection) keepalive() time.Duration { return cmp.Or(c.terms.keepalive, c.hello.keepalive) }

func (c *connection) noteSent(size int, now time.Time) sentPacket {
	c.sent += int64(size)
	c.lastWrite = now
	return sentPacket{size: size, end: c.sent, sentAt: now}
}

func (c *connection) ping(now time.Time) {
	c.client.Ping(c.listener.ponged)
	c.pings = append(c.pings, c.noteSent(2, now))
}

func (c *connection) ponged() {
	if len(c.pings) > 0 {
		c.arrived = max(c.arrived, c.pings[0].end)
		c.pings = c.pings[1:]
	}
}

// finishFlight ends the wait for a flight.
func (c *connection) finishFlight(f *flight) {
	f.answered = true
	delete(c.byID, f.id)
	if c.alone == f {
		c.alone = nil
	}
	for len(c.flights) > 0 && c.flights[0].answered {
		c.flights[0] = nil
		c.flights = c.flights[1:]
	}
}

// unanswered lists the queue's messages that are in flight.
func (c *connection) unanswered() (flights []*flight) {
	for _, f := range c.flights {
		if !f.answered && f.delivery != nil {
			flights = append(flights, f)
		}
	}
	return flights
}
