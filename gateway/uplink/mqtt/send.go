package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"layover/gateway/uplink/judge"
	"layover/mqtt/client"
	"layover/mqtt/wire"
	"layover/queue"
)

// largestBatch bounds one Take, so that the queue often gets to choose afresh which messages go next.
const largestBatch = 1024

// feed sends what a connection can carry now, and asks the queue for more.
func (e *engine) feed(c *connection) {
	c.client.Cork()
	defer c.client.Uncork()
	if c.slot.index == 0 && c.alone == nil {
		e.sendHeartbeat(c)
		e.subscribe(c)
	}
	if !e.mayResend() {
		return
	}
	e.limit = e.upstream.Limit()
	if len(c.link.Waiting) > 0 && e.upstream.Pacer.Held() {
		c.link.ReturnAll() // it would otherwise leave during the pause
	}
	if e.mayTakeEarly(c) {
		e.take(c)
	}
	for len(c.link.Waiting) > 0 && e.hasRoom(c) {
		if !e.sendNext(c) && c.taking {
			c.tookTooEarly = true
		}
	}
	c.tookTooEarly = c.tookTooEarly || c.taking && len(c.link.Waiting) > 0
	c.recycleBatches()
	if c.suspect != nil && len(c.link.Waiting) == 0 && e.reached(c.suspect.notBefore) {
		e.trySuspect(c)
		return
	}
	if c.terms.receiveMaximum > 0 && len(c.byID) >= c.terms.receiveMaximum {
		e.atReceiveMaximum(c)
	}
	// Waiting until a share of the window is free saves packets and TLS records, since each small write needs its own.
	if len(c.link.Waiting) == 0 && !c.taking && e.hasRoom(c) && e.window.room() >= e.window.size/16 {
		e.take(c)
	}
}

func (e *engine) freePlaces(c *connection) int {
	return min(cmp.Or(c.terms.receiveMaximum, e.preset.InFlight, maxInFlight), maxInFlight) - len(c.byID)
}

func (e *engine) hasRoom(c *connection) bool {
	return c.ctx.Err() == nil && c.alone == nil && len(c.byID) < e.limit && e.freePlaces(c) > 0 && e.window.room() > 0
}

// mayTakeEarly reports whether to ask for the next batch before the current one is sent, so that the queue reads and saves
// in the meantime. That is done only in a fast drain, when there is room to send both batches.
func (e *engine) mayTakeEarly(c *connection) bool {
	const both = 2 * largestBatch
	return !c.taking && len(c.link.Waiting) == largestBatch && c.suspect == nil && e.hasRoom(c) &&
		min(e.limit-len(c.byID), e.freePlaces(c), e.window.room()/e.typicalSize) >= both
}

func (e *engine) take(c *connection) {
	waiting := len(c.link.Waiting)
	room, places := e.window.room()-waiting*e.typicalSize, e.freePlaces(c)-waiting
	if len(e.connections) == 1 && places <= room/e.typicalSize {
		// Each Take may wait for a disk sync. With a small receive maximum on a fast link, the connection would spend all
		// its time on those waits. So it also takes as many messages as it can send within turnaround.
		ahead := int(min(e.window.recentRate()*turnaround.Seconds(), largestWindow))
		room, places = room+ahead, places+ahead/e.typicalSize
	}
	next := c.batches.reuse()
	budget := queue.Budget{Messages: min(places, room/e.typicalSize+1, largestBatch), Bytes: room, Into: next.deliveries}
	c.taking = true
	e.helpers.Go(func() {
		var err error
		next.deliveries, err = c.link.Take(c.ctx, budget)
		if err != nil { // the connection or the queue has ended, so nothing more is asked for
			<-c.ctx.Done()
		}
		e.post(func() {
			switch {
			case c.ended:
				c.link.Waiting = next.deliveries
				c.link.Close() // again, since the Take may have begun after the first time
			case err != nil:
			case c.tookTooEarly:
				c.link.Return(next.deliveries)
				c.taking, c.tookTooEarly = false, false
			default:
				c.taking, c.link.Waiting, c.takenAt = false, next.deliveries, e.now
				c.batches.begin(next)
			}
		})
	})
}

// sendNext deals with the first waiting message. It reports whether that was simply sent, so that its lane may go on.
func (e *engine) sendNext(c *connection) bool {
	delivery := c.link.Next()
	plan := e.plan(c, delivery)
	switch {
	case plan.Action == judge.Settle:
	case plan.Action == judge.Send:
		return e.send(c, delivery, c.takenAt, plan) != nil
	case plan.Action == judge.Probe && (c.suspect == nil || !delivery.BehindSuspect):
		if e.send(c, delivery, c.takenAt, plan) != nil {
			c.link.ReturnLane(delivery.Lane)
		}
	case c.suspect != nil:
		// Another suspect is waiting for its trial, so this message is deferred. That goes for a look ahead too, or else a
		// run of bad messages would end each connection before the trial. The turns are far enough apart to reconnect, and
		// for the new connection to become steady.
		c.link.Defer(delivery, plan.Steady+3*c.roundTrip+e.Backoff.First)
	default:
		c.suspect = &suspect{delivery: new(*delivery), takenAt: c.takenAt}
		if plan.Steady > 0 {
			c.suspect.notBefore = c.since.Add(plan.Steady)
		}
		c.link.ReturnLane(delivery.Lane)
	}
	return false
}

func (e *engine) plan(c *connection, delivery *queue.Delivery) judge.Plan {
	return c.link.Plan(delivery, judge.Connection{Age: max(e.now.Sub(c.since), 1), RoundTrip: c.roundTrip})
}

// trySuspect sends the waiting suspect, once nothing else is out and the upstream has just answered.
func (e *engine) trySuspect(c *connection) {
	s := c.suspect
	if len(c.byID) > 0 || c.ctx.Err() != nil {
		return
	}
	proving := !s.notBefore.IsZero()
	if heard := c.client.LastHeard(); proving && (heard.Before(s.notBefore) || e.now.Sub(heard) > judge.PromptSlack) {
		if len(c.pings) == 0 {
			c.ping(e.now)
		}
		return
	}
	c.suspect = nil
	e.wakeBy(e.now) // in case it is not sent
	// The upstream may have accepted others meanwhile, which changes what a failure would mean.
	if plan := e.plan(c, s.delivery); plan.Action != judge.Settle {
		c.alone = e.send(c, s.delivery, s.takenAt, plan)
	}
	if c.alone != nil {
		c.alone.onTrial = proving
	}
}

// send returns nil if the message cannot be sent, or the connection has failed.
func (e *engine) send(c *connection, delivery *queue.Delivery, takenAt time.Time, plan judge.Plan) *flight {
	m, err := e.shape(c, delivery, takenAt)
	if err != nil {
		verdict := queue.Rejected
		if errors.Is(err, errExpired) {
			verdict = queue.Expired
		}
		c.link.Skip(delivery, queue.Outcome{Verdict: verdict, Reason: err.Error()})
		return nil
	}
	if wait := e.retainLimit.admit(m, delivery, e.now); wait > 0 {
		c.link.Skip(delivery, queue.Outcome{
			Verdict: queue.Later, Reason: "the service limits the rate of retained messages on a topic",
			Schedule: &queue.Schedule{Delay: wait, Attempts: delivery.Attempts},
		})
		return nil
	}
	f := e.publish(c, m)
	if f != nil {
		f.delivery, f.silences, f.retained = delivery, plan.Silences, m.Retain
	}
	if c.terms.layover && e.linkHint.add(delivery, m) {
		e.noteLink(c)
	}
	return f
}

// publish returns nil if the connection has failed.
func (e *engine) publish(c *connection, m *wire.Publish) *flight {
	var introduced *alias
	if !e.noAliases {
		introduced = c.applyAlias(m)
	}
	size := m.Size(c.version)
	// A big message gets a long timeout. A ping sent ahead of it has a short one, and so quickly finds a link that is
	// already dead.
	if size >= judge.BigMessage && c.arrived == c.sent && e.now.Sub(c.client.LastHeard()) > time.Second {
		c.ping(e.now)
	}
	packetID, err := c.client.Publish(m)
	id := flightID(packetID)
	if err == nil && c.byID[id] != nil {
		err = client.ErrNotMQTT // an answer of the wrong kind has freed the id
	}
	if err != nil {
		c.client.Fail(fmt.Errorf("publishing: %w", err))
		return nil
	}
	f := c.batches.newFlight()
	*f = flight{sentPacket: c.noteSent(size, e.now), id: id, alias: introduced, mark: e.window.send(size, e.now)}
	c.flights, c.byID[id], c.lastPublish = append(c.flights, f), f, e.now
	e.typicalSize = max(e.typicalSize+(size-e.typicalSize)/8, 1)
	return f
}
