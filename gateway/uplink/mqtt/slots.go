package mqtt

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"layover/gateway/uplink"
	"layover/mqtt/wire"
	"layover/queue"
)

// slot is one client id at the upstream, and so at most one connection there.
type slot struct {
	index      int
	connection *connection
	// The connect loop dials the first slot. These are for the others.
	dialling bool
	failures int
	nextDial time.Time

	// lateUntil is set when a connection has ended with messages in flight, and is the time until which they may still
	// arrive. They could come out of a modem's buffer and land after their own repeats. A new connection with the same
	// client id removes that risk, because the upstream then closes the old one. Otherwise the upstream's keepalive timeout
	// closes it by lateUntil.
	lateUntil time.Time
}

// mayResend is false while any dead connection could still deliver.
func (e *engine) mayResend() bool {
	return !slices.ContainsFunc(e.slots, func(s *slot) bool { return !e.reached(s.lateUntil) })
}

func (e *engine) keepConnected() {
	c := e.slots[0].connection
	if c == nil {
		return
	}
	if renewal := min(c.hello.RenewAfter, e.timing.longestLogin); renewal > 0 && !c.retiring && e.reached(c.since.Add(renewal)) {
		c.retire(keepWill)
		e.wakeBy(e.now)
	}
	if e.clash.suspected() && e.reached(c.since.Add(2*e.timing.steady)) {
		e.forgetClash()
	}
	e.keepParallel(c)
}

// firstConnection is the uplink.Session of the first slot.
type firstConnection struct {
	engine     *engine
	connection *connection
}

func (e *engine) openFirst(ctx context.Context, target *url.URL) (uplink.Session, error) {
	c, err := e.connector.negotiate(ctx, target)
	if err != nil {
		return nil, err
	}
	c.running = e.ctx // ctx ends with the opening
	return firstConnection{e, c}, nil
}

// Serve leaves it to the engine to close the connection, when the uplink stops or another takes its place.
func (s firstConnection) Serve(ctx context.Context) uplink.Ending {
	e, c := s.engine, s.connection
	e.handOver(c, func() { e.adopt(e.slots[0], c) })
	select {
	case ending := <-c.ending:
		return ending
	case <-ctx.Done():
		if errors.Is(context.Cause(ctx), uplink.ErrHangUp) {
			e.awaitHangUp(c)
		}
		return uplink.Ending{}
	}
}

// handOver gives the engine a connection, or closes it if the engine has stopped.
func (e *engine) handOver(c *connection, adopt func()) {
	adopted := make(chan struct{})
	e.post(func() { adopt(); close(adopted) })
	select {
	case <-adopted:
	case <-e.stopped:
		select {
		case <-adopted:
		default:
			c.hangUp(publishWill)
		}
	}
}

func (e *engine) adopt(s *slot, c *connection) {
	if s.index == 0 {
		for _, old := range e.connections {
			if old.target != c.target {
				old.retire(publishWill)
			}
		}
	}
	if s.connection != nil { // back at the first address; in a cluster, the new connection takes over our old one
		e.forgetClash()
		e.clash.ignoreUntil = e.now.Add(e.timing.connect)
		s.connection.retire(keepWill)
	}
	s.connection, s.lateUntil = c, time.Time{}
	c.slot = s
	e.connections = append(e.connections, c)
	// Attach to the queue before the connection is announced. Otherwise a device could see the link come up and publish a
	// live message, which the queue would drop as if the upstream were still offline.
	c.link = e.upstream.Attach(queue.LinkOptions{LaneWindow: e.LaneWindow})
	if s.index == 0 {
		e.begin(c)
	} else {
		e.useFurther(c)
	}
	e.helpers.Go(func() {
		<-c.client.Context().Done()
		e.post(func() { e.lose(c, context.Cause(c.client.Context())) })
	})
}

// begin starts over on a new first connection.
func (e *engine) begin(c *connection) {
	e.window.restart()
	e.heartbeat.begin(c)
	e.resumeSubscriptions(c)
	e.health.Connected(uplink.Address(c.target), c.version.String())
	var protocol, retain string
	if e.version == 0 && c.version != wire.V5 {
		protocol = "The upstream lacks MQTT 5. On 3.1.1 a broker may acknowledge a message that it discards."
	}
	if !e.StripRetain && (c.terms.noRetain || !e.connector.mayRetain()) {
		retain = "The upstream does not retain messages, so they are sent without the retain flag."
	}
	e.health.Note("protocol", protocol)
	e.health.Note("retain", retain)
	e.noteLink(c)
}

// closeRetired ends a retiring connection.
func (e *engine) closeRetired(c *connection) {
	current := c.slot.connection == c
	e.end(c, c.closing)
	if current && c.slot.index == 0 {
		c.ending <- uplink.Ending{Useful: c.delivered > 0}
	}
}

// lose ends a connection that has failed.
func (e *engine) lose(c *connection, cause error) {
	if c.ended {
		return
	}
	s := c.slot
	if s.connection != c { // its successor took over
		e.end(c, abandon)
		return
	}
	carried, alone := len(c.unanswered()) > 0, c.alone != nil
	culprit := e.blame(c, cause)
	e.end(c, abandon)
	e.useOneConnection()
	if s.index > 0 {
		s.failures++
		s.nextDial = e.now.Add(e.upstream.Delay(s.failures))
		return
	}

	e.heartbeat.lost()
	e.subscriptions.lost()
	e.suspectClash(c, cause, culprit != nil && alone || e.heartbeat.endsConnections() || e.subscriptions.endsConnections(), culprit)
	ending := uplink.Ending{Err: cause, Useful: c.delivered > 0 || e.now.Sub(c.since) >= e.timing.steady, MinBackoff: e.clash.steps()}
	ending.NextAddress = !ending.Useful && (!carried || errors.Is(cause, errSilent))
	if culprit != nil {
		ending.Err = fmt.Errorf("%w, after a message on %q", cause, uplink.Excerpt(culprit.Topic))
		ending.Explained, ending.NextAddress = true, e.upstream.Refused()
	}
	c.ending <- ending
}

func (e *engine) end(c *connection, how closing) {
	c.ended = true
	c.cancel()
	if s := c.slot; s.connection == c {
		s.connection = nil
		if c.acksOverdue || len(c.unanswered()) > 0 {
			s.lateUntil = e.now.Add(c.keepalive()*3/2 + e.timing.silence + e.crossing(int(min(c.sent-c.arrived, 2*largestWindow))))
		}
	}
	for _, f := range c.byID {
		e.window.forget(f.size)
	}
	c.flights, c.byID, c.suspect = nil, nil, nil
	c.link.Close()
	e.connections = slices.DeleteFunc(e.connections, func(other *connection) bool { return other == c })
	e.helpers.Go(func() { c.hangUp(how) })
	e.noteParallel()
	e.wakeBy(e.now) // the other connections may have been waiting for its share of the window
}
