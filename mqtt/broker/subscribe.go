package broker

import (
	"errors"
	"fmt"
	"strings"

	"layover/mqtt/topic"
	"layover/mqtt/wire"
	"layover/queue"
)

// What a subscription and a node of the tree cost, roughly, beyond their text.
const (
	subscriptionOverhead = 192
	nodeOverhead         = 320
)

func newSubscription(s *session, options wire.Subscription, id uint32) (*subscription, error) {
	group, pattern, shared := splitShared(options.Filter)
	if shared && (group == "" || strings.ContainsAny(group, "+#")) {
		return nil, errors.New("its share name is empty or has a wildcard")
	}
	sub := &subscription{Subscription: options, id: id, session: s, group: group, pattern: pattern}
	return sub, topic.CheckFilter(sub.pattern)
}

// cost counts the client id too, since each record's key has it.
func (sub *subscription) cost() int {
	return subscriptionOverhead + 2*len(sub.Filter) + len(sub.session.clientID)
}

func (b *Broker) addSubscription(sub *subscription) {
	s := sub.session
	if s.subscriptions == nil {
		s.subscriptions = map[string]*subscription{}
	}
	s.subscriptions[sub.Filter] = sub
	if sub.group != "" {
		s.shared++
		s.everShared = true
	}
	b.tree.add(sub)
	b.charge(s, sub.cost())
	// Nodes are shared between sessions, so sessionHasRoom counts them from the tree, and they are not added to
	// b.sessionBytes.
	s.bytes += sub.grown * nodeOverhead
	b.shares.sessionBytes.add(siteOf(s.clientID), sub.grown*nodeOverhead)
}

func (b *Broker) removeSubscription(sub *subscription) {
	s := sub.session
	delete(s.subscriptions, sub.Filter)
	if sub.group != "" {
		s.shared--
	}
	if sub.replay != nil {
		sub.endReplay()
	}
	b.tree.remove(sub)
	b.charge(s, -sub.cost())
	s.bytes -= sub.grown * nodeOverhead
	b.shares.sessionBytes.add(siteOf(s.clientID), -sub.grown*nodeOverhead)
}

func (c *conn) handleSubscribe(packet *wire.Subscribe) error {
	suback := wire.Suback{Type: wire.SUBACK, ID: packet.ID}
	b := c.broker
	var answer reply
	b.locked(func() { c.out.replay.suback = &answer })
	for _, options := range packet.Subscriptions {
		if c.bridge {
			options.RetainAsPublished = true
		}
		sub, err := newSubscription(c.session, options, packet.SubscriptionID)
		reason := wire.TopicFilterInvalid
		switch {
		case err != nil && c.version != wire.V5 && topic.CheckFilter(options.Filter) != nil:
			return wire.Errorf(wire.ProtocolError, "bad topic filter: %v", err)
		case err != nil:
			c.refuseSubscription(RefusedProtocol, options.Filter, err)
		default:
			sub.NoLocal = sub.NoLocal && sub.group == "" || c.bridge // it has no meaning for a group
			reason = c.subscribe(sub)
			if b.searching != nil {
				b.searching()
			}
			c.replayRetained()
			c.pace()
		}
		suback.Reasons = append(suback.Reasons, reason)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(c.session.replays) > 0 {
		c.holdForSuback()
	}
	c.out.replay.suback = nil
	c.answerSubscription(&suback, answer)
	c.continueReplays()
	return nil
}

func (c *conn) refuseSubscription(kind Refusal, filter string, cause error) {
	c.broker.counters.refuse(kind)
	c.describe(c.broker.log.Warn()).Str("filter", filter).Err(cause).Msg("subscription refused")
}

func (c *conn) subscribe(sub *subscription) wire.Reason {
	b, s, policy := c.broker, c.session, c.broker.policy.Load()
	b.mu.Lock()
	defer b.mu.Unlock()
	if !s.rights(policy).MaySubscribe(sub.pattern) {
		c.refuseSubscription(RefusedByACL, sub.Filter, errors.New("the client may read nothing that it matches"))
		// Much 3.x firmware gives up when a subscription is refused. So a 3.x client is granted the subscription, and the
		// ACL keeps any message from reaching it.
		if c.version == wire.V5 {
			return wire.NotAuthorized
		}
	}
	old := s.subscriptions[sub.Filter]
	var unfinished *replay
	if old != nil {
		unfinished = old.replay
		b.removeSubscription(old)
	} else if err := b.checkSubscriptionLimits(sub); err != nil {
		c.refuseSubscription(RefusedLimit, sub.Filter, err)
		return wire.QuotaExceeded
	}
	b.addSubscription(sub)
	if sub.group == "" && (sub.RetainHandling == wire.SendRetained || sub.RetainHandling == wire.SendRetainedIfNew && old == nil) {
		b.beginReplay(sub, &replay{Since: b.nextVersion()})
	} else if unfinished != nil {
		b.beginReplay(sub, unfinished)
	}
	if s.persistent {
		b.save(sub.record())
		c.submitted.Store(true)
	}
	return wire.Reason(sub.QoS)
}

func (b *Broker) checkSubscriptionLimits(sub *subscription) error {
	levels := strings.Count(sub.pattern, "/") + 1
	switch limit := b.limits().MaxSubscriptions; {
	case len(sub.session.subscriptions) >= limit:
		return fmt.Errorf("the client has reached max_subscriptions, which is %d", limit)
	case sub.group != "" && sub.session.shared >= maxSharedSubscriptions:
		return fmt.Errorf("the client has %d shared subscriptions, which is the most allowed", maxSharedSubscriptions)
	case levels > maxFilterLevels:
		return fmt.Errorf("it has more than %d levels", maxFilterLevels)
	case !b.sessionHasRoom(sub.session.clientID, sub.session.bytes, sub.cost()+levels*nodeOverhead):
		return errSessionsFull
	}
	return nil
}

func (c *conn) handleUnsubscribe(packet *wire.Unsubscribe) {
	b, s := c.broker, c.session
	unsuback := wire.Suback{Type: wire.UNSUBACK, ID: packet.ID}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, filter := range packet.Filters {
		reason := wire.NoSubscriptionExisted
		if sub := s.subscriptions[filter]; sub != nil {
			reason = wire.Success
			b.removeSubscription(sub)
			if s.persistent {
				b.save(deletion(subscriptionKey(s.clientID, filter)))
			}
		}
		unsuback.Reasons = append(unsuback.Reasons, reason)
	}
	c.answerSubscription(&unsuback, reply{})
}

func (c *conn) answerSubscription(packet *wire.Suback, answer reply) {
	answer.packet = new(c.firstThatFits(packet))
	c.mu.Lock()
	// If an earlier reply is waiting for a delayed save, the empty write below makes that save happen now.
	behindSave := c.ready < len(c.replies)
	c.mu.Unlock()
	if c.session.persistent || behindSave {
		c.answerAfter(queue.Write{}, answer)
	} else {
		c.answer(answer)
	}
}
