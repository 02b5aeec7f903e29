package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"layover/mqtt/auth"
	"layover/mqtt/wire"
	"layover/queue"
)

// Commands are the messages that an office sends down to a site. They wait in the lane of a persistent session, like any
// subscriber's messages. That session never has a conn and never expires. The office reads the lane itself.

// ExpectSite creates the session of a site that has just been invited, unless it has one, so that commands are kept until it
// first connects. The site's filters are not known yet, so a provisional subscription matches everything under its prefix.
// ExpectSite returns once the session is on disk.
func (b *Broker) ExpectSite(ctx context.Context, name string, prefix auth.SitePrefix) error {
	var err error
	b.locked(func() {
		if prefix != "" && b.sessions[SiteSession(name)] == nil {
			err = b.addExpectedSite(name, prefix.For(name)+"+/#")
		}
	})
	if err == nil {
		_, err = b.queue.Commit(ctx, queue.Write{})
	}
	return err
}

func (b *Broker) addExpectedSite(name, filter string) error {
	if limit := b.limits().MaxSessions; b.persistent >= limit {
		return fmt.Errorf("max_sessions, which is %d, has been reached", limit)
	}
	s := b.addSession(SiteSession(name), true)
	s.user, s.expiry, s.leftAt = name, wire.NeverExpires, b.uptime()
	sub, err := newSiteSubscription(s, filter)
	if err == nil {
		err = b.checkSubscriptionLimits(sub)
	}
	if err != nil {
		b.endSession(s)
		return err
	}
	b.addSubscription(sub)
	b.beginReplay(sub, &replay{Since: b.nextVersion(), Provisional: true})
	b.save(s.record(new(b.queue.Now())), sub.record())
	return nil
}

// endProvisional removes a site's provisional subscription, if it has one. It returns the version to use as replay.Since for
// the site's real subscriptions. Retained messages newer than that have already reached the session as ordinary publishes.
func (b *Broker) endProvisional(s *session) (since uint64) {
	if s == nil || len(s.replays) == 0 || !s.replays[0].replay.Provisional {
		return b.nextVersion()
	}
	sub := s.replays[0]
	since = sub.replay.Since
	b.removeSubscription(sub)
	b.save(deletion(subscriptionKey(s.clientID, sub.Filter)))
	return since
}

func newSiteSubscription(s *session, filter string) (*subscription, error) {
	return newSubscription(s, wire.Subscription{Filter: filter, QoS: 1, NoLocal: true, RetainAsPublished: true}, 0)
}

// Subscribe replaces the subscriptions of the site's session with the given filters. The retained messages that match a new
// filter are added to the site's commands. With resendRetained, that is done for every filter. The error is for the first
// filter that was refused.
func (site *SiteConn) Subscribe(filters []string, resendRetained bool) error {
	b := site.broker
	owed, refused := site.replaceFilters(filters, resendRetained)
	room := site.replayRoom()
	for _, sub := range owed {
		for more := true; more; more = site.replayStep(sub, &room) {
			if room <= 0 {
				return cmp.Or(refused, errReplayWaits)
			}
			_ = b.queue.Admit(b.closeDeadline) // fails only once the connection has been abandoned
		}
	}
	return refused
}

// replaceFilters holds the lock throughout, so that no command falls between an old filter and a new one. It returns the
// subscriptions that are owed retained messages.
func (site *SiteConn) replaceFilters(filters []string, resendRetained bool) (owed []*subscription, refused error) {
	b, s := site.broker, site.session
	wanted := make(map[string]bool, len(filters))
	for _, filter := range filters {
		wanted[site.prefix+filter] = true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	since := b.endProvisional(s)
	for filter, sub := range s.subscriptions {
		if !wanted[filter] {
			b.removeSubscription(sub)
			b.save(deletion(subscriptionKey(s.clientID, filter)))
		}
	}
	for _, filter := range slices.Sorted(maps.Keys(wanted)) {
		sub, err := b.subscribeSite(s, filter, resendRetained, since)
		if err != nil && refused == nil {
			b.counters.refuse(RefusedByACL)
			refused = fmt.Errorf("the subscription to %.200q was refused: %w", filter, err)
		}
		if sub != nil {
			owed = append(owed, sub)
		}
	}
	return owed, refused
}

var errReplayWaits = errors.New("so much waits for the site that the rest of its retained messages are left for its next connection")

// replayRoom is how many bytes of retained messages may still be added to the site's commands. A site can ask for them again
// and again, so they are added only until its lane fills a sixteenth of the room for sessions.
func (site *SiteConn) replayRoom() int64 {
	b := site.broker
	_, room := b.queue.LocalRoom()
	if room == 0 {
		return math.MaxInt64
	}
	lane, err := b.queue.Lane(b.running, queue.Local, site.session.lane.name)
	if err != nil {
		return 0
	}
	return room/16 - int64(lane.Bytes+queue.Overhead*lane.Messages)
}

// subscribeSite adds a filter to a site's session. It returns the subscription if that is owed retained messages.
func (b *Broker) subscribeSite(s *session, filter string, resendRetained bool, since uint64) (*subscription, error) {
	sub := s.subscriptions[filter]
	if sub == nil {
		var err error
		sub, err = newSiteSubscription(s, filter)
		switch {
		case err != nil:
			return nil, err
		case sub.group != "":
			return nil, errors.New("a site cannot share a subscription")
		case !s.rights(b.policy.Load()).MaySubscribe(sub.pattern):
			return nil, errors.New("the site may read nothing that it matches")
		}
		err = b.checkSubscriptionLimits(sub)
		if err != nil {
			return nil, err
		}
		b.addSubscription(sub)
		resendRetained = true
	}
	if resendRetained && sub.replay == nil {
		b.beginReplay(sub, &replay{Since: since})
		b.save(sub.record())
	}
	if sub.replay == nil {
		return nil, nil
	}
	return sub, nil
}

// replayStep adds some of a subscription's retained messages to the site's commands, and subtracts their size from *room. It
// reports whether there are more.
func (site *SiteConn) replayStep(sub *subscription, room *int64) (more bool) {
	b := site.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	r, searched := sub.replay, 0
	if r == nil {
		return false
	}
	finished := b.retained.search(sub.pattern, r.Through, func(m *message, matches bool) bool {
		r.Through = m.topic
		if matches && m.version <= r.Since && b.sendRetained(sub, m) {
			searched, *room = searched+m.cost(), *room-int64(m.cost())
		}
		searched += len(m.topic) + len(sub.pattern) + entryOverhead
		return searched < replaySearch && *room > 0
	})
	if finished {
		sub.endReplay()
		b.save(sub.record())
	}
	return !finished
}

// AttachCommands opens the lane in which the site's commands wait. Command reads what is taken from it.
func (site *SiteConn) AttachCommands() *queue.Link {
	return site.broker.queue.Attach(queue.Local, queue.LinkOptions{Lane: site.session.lane.name})
}

// Command rewrites a delivery from AttachCommands in place, setting the topic, payload, properties and age that go to the
// site, and returns nil. If the delivery must not be sent, Command returns the outcome to settle it with.
func (site *SiteConn) Command(delivery *queue.Delivery) *queue.Outcome {
	b := site.broker
	n, ok := noteOf(delivery)
	if !ok {
		return &queue.Outcome{Verdict: queue.Damaged}
	}
	name, underPrefix := strings.CutPrefix(delivery.Topic, site.prefix)
	allowed := false
	b.locked(func() { allowed = site.session.rights(b.policy.Load()).MayReceive(delivery.Topic) })
	if !allowed || !underPrefix || name == "" {
		return &queue.Outcome{Verdict: queue.Rejected, Reason: "the site may not read it"}
	}
	m := messageOf(delivery, n)
	delivery.Topic, delivery.Payload, delivery.Properties = name, m.payload, m.properties
	if n.grant.age < UnknownAge-delivery.Age.Elapsed {
		delivery.Age.Elapsed += n.grant.age
	} else {
		delivery.Age.Known = false
	}
	return nil
}

// NoteProgress records that the site is taking its commands. As long as it does, none of them is trimmed when the room is
// full, and their publishers wait instead.
func (site *SiteConn) NoteProgress() { site.session.noteProgress(site.broker.uptime()) }
