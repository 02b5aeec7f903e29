package broker

import (
	"bytes"
	"slices"
	"time"

	"layover/mqtt/wire"
	"layover/queue"
)

// minWillGrace is the least time that a client with a short keepalive gets to come back after a restart.
const minWillGrace = 10 * time.Second

// will is on disk from its client's CONNECT until it is published or discarded.
type will struct {
	wire.Will
	identity
	keepAlive time.Duration
	timer     *time.Timer
	// fromLastRun means that the client was still connected when the broker last stopped or crashed.
	fromLastRun bool
}

func newWill(c *conn, connect *wire.Connect) *will {
	if connect.Will == nil {
		return nil
	}
	w := &will{Will: *connect.Will, identity: c.identity, keepAlive: c.keepAlive}
	w.Payload = bytes.Clone(w.Payload)
	return w
}

func (w *will) cost() int {
	if w == nil {
		return 0
	}
	return messageOverhead + len(w.clientID) + len(w.Topic) + len(w.Payload) + len(w.Properties)
}

// saveWill stores the will of a client that has just connected, so that it can be published after a crash. It also discards
// the same will if the last run left one.
func (b *Broker) saveWill(c *conn) {
	w := c.will
	b.chargeClient(w.clientID, w.cost())
	b.save(w.record(c.session.expiry, nil))
	if !w.mayPublish(b.policy.Load(), w.Topic) {
		c.describe(b.log.Warn()).Str("topic", w.Topic).Msg("the client's will is for a topic that it may not write to")
		return
	}
	// A device that uses a new client id for each connection is recognised by its user and its will's topic and payload.
	// Since the device is back, its will from before the restart is discarded.
	for _, old := range b.lastRunWills[w.Topic] {
		if c.isUserOf(&old.identity) && bytes.Equal(old.Payload, w.Payload) {
			b.discardWill(old)
			return
		}
	}
}

// settleEarlierWill discards or publishes the will that an earlier connection with this client id left pending. It reports
// whether there was one.
func (b *Broker) settleEarlierWill(c *conn, resumed bool) (found bool) {
	w := b.wills[c.clientID]
	switch {
	case w == nil:
		return false
	case resumed || w.fromLastRun && (w.user == "" || c.isUserOf(&w.identity)):
		b.discardWill(w)
	default:
		b.publishWill(w)
	}
	return true
}

// supersedeLastRunWills discards a topic's retained wills from before the restart. It is called when a client makes a
// retained publish on that topic, since those wills would overwrite the newer value.
func (b *Broker) supersedeLastRunWills(name string) {
	for _, old := range slices.Clone(b.lastRunWills[name]) {
		if old.Retain {
			b.discardWill(old)
		}
	}
}

// releaseWill publishes the will of a client that has gone, or starts its delay.
func (b *Broker) releaseWill(w *will, sessionExpiry uint32) {
	delay := min(w.Delay, sessionExpiry)
	if delay == 0 {
		b.publishWill(w)
		return
	}
	b.save(w.record(sessionExpiry, new(b.queue.Now())))
	b.scheduleWill(w, seconds(delay))
}

func (b *Broker) scheduleWill(w *will, delay time.Duration) {
	if w.fromLastRun {
		grace := b.limits().WillGrace
		if w.keepAlive > 0 {
			grace = min(grace, max(minWillGrace, w.keepAlive*3/2))
		}
		delay = max(delay, grace)
		b.lastRunWills[w.Topic] = append(b.lastRunWills[w.Topic], w)
	}
	b.wills[w.clientID] = w
	b.startTimer(&w.timer, delay, func() { b.publishWill(w) })
}

func (b *Broker) forgetWill(w *will) queue.Change {
	stopTimer(&w.timer)
	delete(b.wills, w.clientID)
	b.chargeClient(w.clientID, -w.cost())
	if w.fromLastRun {
		b.lastRunWills[w.Topic] = slices.DeleteFunc(b.lastRunWills[w.Topic], func(other *will) bool { return other == w })
		if len(b.lastRunWills[w.Topic]) == 0 {
			delete(b.lastRunWills, w.Topic)
		}
	}
	return deletion(willKey(w.clientID))
}

func (b *Broker) discardWill(w *will) { b.save(b.forgetWill(w)) }

func (b *Broker) publishWill(w *will) {
	policy := b.policy.Load()
	if !w.mayPublish(policy, w.Topic) {
		b.counters.refuse(RefusedByACL)
		b.log.Warn().Str("client", w.clientID).Str("user", w.user).Str("topic", w.Topic).
			Msg("will refused: the client may not write to this topic")
		b.discardWill(w)
		return
	}
	p := publication{clientID: w.clientID, message: message{
		topic: w.Topic, payload: w.Payload, properties: w.Properties, qos: w.QoS, retain: w.Retain, site: siteOf(w.clientID)}}
	p.expireIn(seconds(w.Expiry))
	p.route(policy)
	if b.isFromSite(&p) {
		submitted, err := b.reserveRoom(&p)
		if err != nil { // a will cannot wait, and a site can leave one as often as it likes
			b.counters.refuse(RefusedLimit)
			b.log.Warn().Str("site", p.site).Str("topic", w.Topic).Msg("will refused: the office has no room for it")
			b.discardWill(w)
			return
		}
		defer submitted()
	}
	p.write.Records = append(p.write.Records, b.forgetWill(w))
	b.distribute(&p)
	b.queue.Submit(p.write, nil)
}
