package broker

import (
	"bytes"
	"errors"

	"layover/mqtt/wire"
	"layover/queue"
)

// aliasOverhead is roughly what a topic alias costs beyond its topic.
const aliasOverhead = 64

var errRetainedFull = wire.Errorf(wire.QuotaExceeded, "retained messages have reached max_retained_bytes, or a site's share of it")

func (i *identity) mayPublish(policy *Policy, name string) bool {
	return (!reserved(name) || name == BridgeStateTopic(i.clientID)) && i.rights(policy).MayPublish(name)
}

func (c *conn) handlePublish(packet *wire.Publish) error {
	b, policy := c.broker, c.broker.policy.Load()
	name, err := c.resolveAlias(packet)
	switch {
	case err != nil:
		return err
	case len(packet.Payload) > policy.Limits.MaxMessageSize:
		return wire.Errorf(wire.PacketTooLarge, "a payload of %d bytes is over max_message_size, which is %d", len(packet.Payload), policy.Limits.MaxMessageSize)
	}
	answer := reply{ack: wire.Ack{Type: ackFor(packet.QoS), ID: packet.ID}}
	if !c.mayPublish(policy, name) {
		b.counters.refuse(RefusedByACL)
		c.describe(b.log.Warn()).Str("topic", name).Msg("publish refused: the client may not write to this topic")
		c.admission.inTurn(func() { c.refuse(answer, wire.NotAuthorized) })
		return nil
	}

	p := publication{clientID: c.clientID, message: message{
		topic: name, payload: packet.Payload, properties: packet.Properties, qos: packet.QoS, retain: packet.Retain, site: siteOf(c.clientID)}}
	if !c.largePacket {
		p.payload, p.properties = bytes.Clone(p.payload), bytes.Clone(p.properties)
	}
	p.expireIn(seconds(packet.Expiry))
	p.takeOwnID()
	if p.id == "" && !c.admission.busy.Load() {
		if err := c.publishNow(&p, answer, packet.Dup, true); !waitsForRoom(err) {
			return err
		}
	}
	c.publishLater(p, answer, packet.Dup)
	return nil
}

func (c *conn) publishLater(p publication, answer reply, dup bool) {
	c.admission.add(step{p: &p, run: func() error {
		if c.handlingStopped.Load() {
			return nil
		}
		defer c.pace()
		return c.publishNow(&p, answer, dup, false)
	}})
}

// publishNow routes and accepts a publication. If there is no room, it returns an error for which waitsForRoom is true.
// fromReader means that the publication has not been through the admission queue.
func (c *conn) publishNow(p *publication, answer reply, dup, fromReader bool) error {
	p.route(c.broker.policy.Load())
	p.write.Patient = fromReader && c.mayWait(p)
	if p.id != "" && c.gate == nil {
		c.gate = new(queue.Gate)
	}
	p.write.Gate, answer.gated = c.gate, c.gate != nil
	if p.qos == 2 {
		if repeat, err := c.checkRepeat(p, answer); repeat || err != nil {
			return err
		}
	}
	return c.accept(p, answer, dup)
}

// accept hands a publication to its subscribers and to the queue.
func (c *conn) accept(p *publication, answer reply, dup bool) error {
	b := c.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isFromSite(p) {
		submitted, err := b.reserveRoom(p)
		if errors.Is(err, errNeverFits) && p.qos > 0 && c.version == wire.V5 && !answer.gated {
			b.counters.refuse(RefusedLimit)
			c.refuse(answer, wire.QuotaExceeded)
			return nil
		}
		if err != nil {
			return err
		}
		defer submitted()
	} else if b.mustWait(p) {
		return errNoRoom
	}
	c.recogniseResend(p, answer.ack.ID, dup)
	if p.retain && !p.repeat {
		if p.qos > 0 && !b.retained.hasRoom(&p.message, b.limits()) {
			if c.version != wire.V5 || answer.gated {
				return errRetainedFull
			}
			b.noteRetainedFull(p)
			c.refuse(answer, wire.QuotaExceeded)
			return nil
		}
		b.supersedeLastRunWills(p.topic)
	}
	c.published++
	upstreamCopies := len(p.write.Messages)
	if heard := b.distribute(p); !heard {
		answer.ack.Reason = wire.NoMatchingSubscribers
	}
	if p.qos == 2 {
		c.noteReceived(answer.ack.ID, &p.write, upstreamCopies)
	}
	switch durable := p.durable(); {
	case durable && (p.qos > 0 || answer.gated):
		c.answerAfter(p.write, answer)
	case durable:
		b.queue.Submit(p.write, nil)
		c.submitted.Store(true)
	case p.qos > 0:
		c.answer(answer)
	}
	return nil
}

// refuse answers a publish that goes nowhere. A 3.x client cannot be told, and gets a plain acknowledgement.
func (c *conn) refuse(answer reply, reason wire.Reason) {
	if answer.ack.Type != 0 {
		answer.ack.Reason = reason
		c.answer(answer)
	}
}

func (c *conn) resolveAlias(packet *wire.Publish) (string, error) {
	if packet.Alias == 0 {
		return packet.Topic, nil
	}
	known, found := c.aliases[packet.Alias]
	switch {
	case packet.Alias > maxTopicAliases:
		return "", wire.Errorf(wire.TopicAliasInvalid, "topic alias %d is over the maximum of %d", packet.Alias, maxTopicAliases)
	case packet.Topic == "" && !found:
		return "", wire.Errorf(wire.ProtocolError, "topic alias %d has not been set on this connection", packet.Alias)
	case packet.Topic == "" || packet.Topic == known:
		return known, nil
	}
	growth := len(packet.Topic) - len(known)
	if !found {
		growth += aliasOverhead
	}
	b := c.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.sessionHasRoom(c.clientID, c.session.bytes, growth) {
		return "", errSessionsFull
	}
	b.charge(c.session, growth)
	c.aliasBytes += growth
	if c.aliases == nil {
		c.aliases = map[uint16]string{}
	}
	c.aliases[packet.Alias] = packet.Topic
	return packet.Topic, nil
}
