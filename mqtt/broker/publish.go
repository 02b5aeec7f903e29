package broker

import (
	"bytes"
	"strings"

	"layover/mqtt/wire"
	"layover/queue"
)

// aliasOverhead is roughly what a topic alias costs beyond its topic.
const aliasOverhead = 64

var errRetainedFull = wire.Errorf(wire.QuotaExceeded, "retained messages have reached max_retained_bytes")

// reserved reports whether a topic is one that no client may publish to.
func reserved(name string) bool {
	if !strings.HasPrefix(name, "$") {
		return false
	}
	first, _, _ := strings.Cut(name, "/")
	return first == "$SYS" || first == "$share"
}

func (i *identity) mayPublish(policy *Policy, name string) bool {
	return !reserved(name) && i.rights(policy).MayPublish(name)
}

func (c *conn) handlePublish(packet *wire.Publish) error {
	b, policy := c.broker, c.broker.policy.Load()
	name, err := c.resolveAlias(packet)
	switch {
	case err != nil:
		return err
	case packet.SubscriptionIDs != nil:
		return wire.Errorf(wire.ProtocolError, "a client's PUBLISH may not have a subscription id")
	case packet.Dup && packet.QoS == 0 && c.version != wire.V31:
		return wire.Errorf(wire.MalformedPacket, "a PUBLISH at QoS 0 may not be marked as a repeat")
	case len(packet.Payload) > policy.Limits.MaxMessageSize:
		return wire.Errorf(wire.PacketTooLarge, "a payload of %d bytes is over max_message_size, which is %d", len(packet.Payload), policy.Limits.MaxMessageSize)
	}
	answer := reply{ack: wire.Ack{Type: ackFor(packet.QoS), ID: packet.ID}}
	if !c.mayPublish(policy, name) {
		b.tally.refuse(RefusedByACL)
		c.describe(b.log.Warn()).Str("topic", name).Msg("publish refused: the client may not write to this topic")
		c.refuse(answer, wire.NotAuthorized)
		return nil
	}

	p := publication{clientID: c.clientID, message: message{
		topic: name, payload: packet.Payload, properties: packet.Properties, qos: packet.QoS, retain: packet.Retain}}
	if !c.input.large {
		p.payload, p.properties = bytes.Clone(p.payload), bytes.Clone(p.properties)
	}
	p.expireIn(seconds(packet.Expiry))
	p.route(policy, "")
	p.takeOwnID()
	p.write.Patient = c.mayWait(&p)
	if p.write.ID != "" && c.gate == nil {
		c.gate = new(queue.Gate)
	}
	p.write.Gate, answer.gated = c.gate, c.gate != nil
	if packet.QoS == 2 {
		if repeat, err := c.checkRepeat(&p, answer); repeat || err != nil {
			return err
		}
	}
	return c.accept(&p, answer)
}

// accept hands a publication to its subscribers and to the queue.
func (c *conn) accept(p *publication, answer reply) error {
	b := c.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.qos > 0 && p.retain && !b.retained.hasRoom(&p.message, b.limits()) {
		if c.version != wire.V5 || answer.gated {
			return errRetainedFull
		}
		b.noteRetainedFull(p)
		c.refuse(answer, wire.QuotaExceeded)
		return nil
	}
	if p.retain {
		b.supersedeOrphans(p.topic)
	}
	c.published++
	upstreamCopies := len(p.write.Messages)
	if heard := b.distribute(p); !heard {
		answer.ack.Reason = wire.NoMatchingSubscribers
	}
	if p.qos == 2 {
		c.noteReceived(answer.ack.ID, &p.write, upstreamCopies)
	}
	switch durable := len(p.write.Messages)+len(p.write.Records) > 0; {
	case durable && (p.qos > 0 || answer.gated):
		c.answerAfter(p.write, answer)
	case durable:
		b.queue.Submit(p.write, nil)
		c.submitted = true
	case p.qos > 0:
		c.answer(answer)
	}
	b.saveRecordsOfDuplicate(p)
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
	if !b.sessionHasRoom(c.session.bytes, growth) {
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
