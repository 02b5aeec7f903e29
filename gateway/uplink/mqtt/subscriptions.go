package mqtt

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"layover/gateway/uplink"
	"layover/internal/problem"
	"layover/mqtt/wire"
)

const (
	subscribeTimeout = time.Minute
	// resubscribeAfter is the wait before a refused subscription is asked for again.
	resubscribeAfter = 5 * time.Minute
	// filtersPerPacket is few enough for every service that states a limit.
	filtersPerPacket = 8
)

// subscriptions keeps the upstream's session in step with the configured filters.
type subscriptions struct {
	startupTask
	session heldSession
	// settled says that nothing remains to be done on this connection.
	settled bool
	// unsubscribed says that unsubscribing has been tried on this connection. unsubscribesLost counts the tries
	// in a row that were not answered.
	unsubscribed     bool
	unsubscribesLost int
}

// heldSession is what the upstream is believed to hold. It is saved, so that a filter which leaves the
// configuration can be unsubscribed from, and so that MQTT 3, where each SUBSCRIBE brings every retained
// message down again, need not subscribe on each connection.
type heldSession struct {
	Filters []string `json:"filters"`
	// Place is the address, protocol and client id with which the filters were granted. It is empty if the upstream may have
	// started a new session since then.
	Place string `json:"place"`
}

func (c *connection) place() string {
	place := uplink.Address(c.target) + " " + c.version.String() + " " + c.hello.ClientID
	if c.bridge {
		place += " bridge"
	}
	return place
}

func (s *settings) withholdsFilters(spoken dialect) bool {
	return s.Downlink.CanEcho && !spoken.suitsBridges() && !s.AcceptEchoes
}

func (e *engine) loadSubscriptions() {
	// A record that cannot be read only costs a subscription that was not needed.
	uplink.LoadRecord(e.ctx, &e.Options.Options, e.recordKey(subscriptionsRecord), &e.subscriptions.session)
}

func (e *engine) saveSession(held heldSession) {
	old := e.subscriptions.session
	e.subscriptions.session = held
	switch {
	case len(held.Filters) == 0 && len(old.Filters) > 0:
		e.record(subscriptionsRecord, nil)
	case len(held.Filters) > 0 && (held.Place != old.Place || !slices.Equal(held.Filters, old.Filters)):
		encoded, _ := json.Marshal(held) // strings cannot fail
		e.record(subscriptionsRecord, encoded)
	}
}

// markSessionUnknown is called after a CONNECT whose answer was not seen. That CONNECT may have started a new, empty
// session, and the next CONNACK would still say that a session is present. So the saved filters can no longer be assumed to
// be subscribed.
func (e *engine) markSessionUnknown() {
	e.saveSession(heldSession{Filters: e.subscriptions.session.Filters})
}

func (e *engine) resumeSubscriptions(c *connection) {
	s := &e.subscriptions
	s.begin(c)
	s.settled, s.unsubscribed = false, false
	if !c.terms.sessionPresent && (c.version != wire.V31 || !c.hello.persistent) { // 3.1 has no session-present flag
		e.saveSession(heldSession{})
	}
	if e.withholdsFilters(c.dialect) && len(e.Downlink.Filters) > 0 {
		e.health.Raise(problem.New(problem.SubscriptionWouldEcho,
			"it speaks MQTT %v, where what layover sends would come back through its own subscriptions, so "+
				"nothing is brought down.", c.version))
	} else {
		e.health.Clear(problem.SubscriptionWouldEcho)
	}
	if s.endsConnections() {
		e.subscriptionRefused("the upstream hangs up when it is asked")
	}
}

func (e *engine) subscribe(c *connection) {
	s := &e.subscriptions
	if s.settled || s.pending || !e.reached(s.due) {
		return
	}
	wanted := e.Downlink.Filters
	if e.withholdsFilters(c.dialect) {
		wanted = nil
	}
	surplus, missing := without(s.session.Filters, wanted), wanted
	if c.version == wire.V311 && s.session.Place == c.place() {
		missing = without(wanted, s.session.Filters)
	}
	// Old filters go first, since a service may allow only a few. But they must not keep new ones waiting.
	if len(surplus) > 0 && !s.unsubscribed && s.unsubscribesLost < freeFailures {
		e.unsubscribe(c, surplus)
		return
	}
	e.noteSubscriptions(wanted, surplus)
	if len(missing) == 0 {
		s.settled = true
		e.health.Clear(problem.SubscriptionRefused)
		return
	}
	s.start()
	e.helpers.Go(func() {
		refused, err := subscribeTo(c, missing, e.filtersPerPacket())
		e.post(func() {
			if c.ctx.Err() != nil || c.slot.connection != c {
				return
			}
			s.finish(e.now.Add(resubscribeAfter))
			if err != nil {
				e.subscriptionRefused(uplink.Excerpt(err.Error()))
				return
			}
			e.saveSession(heldSession{Filters: append(without(wanted, refused), surplus...), Place: c.place()})
			s.settled = len(refused) == 0
			if s.settled {
				e.health.Clear(problem.SubscriptionRefused)
			} else {
				e.subscriptionRefused(fmt.Sprintf("the upstream refuses %q", refused))
			}
		})
	})
}

func (s *settings) filtersPerPacket() int {
	return cmp.Or(s.preset.FiltersPerSubscribe, filtersPerPacket)
}

// unsubscribe asks the upstream to remove the surplus filters. Those that it does not remove stay in the saved session.
func (e *engine) unsubscribe(c *connection, surplus []string) {
	s := &e.subscriptions
	s.start()
	s.unsubscribed = true
	s.unsubscribesLost++
	e.helpers.Go(func() {
		ctx, cancel := context.WithTimeout(c.ctx, e.timing.unsubscribe+2*c.roundTrip)
		defer cancel()
		var removed []string
		var err error
		for filters := range slices.Chunk(surplus, e.filtersPerPacket()) {
			var reasons []wire.Reason
			if reasons, err = c.client.Unsubscribe(ctx, filters); err != nil {
				break
			}
			removed = append(removed, without(filters, refusedAmong(filters, reasons))...)
		}
		e.post(func() {
			if c.ctx.Err() != nil || c.slot.connection != c {
				return
			}
			if err == nil {
				s.unsubscribesLost = 0
			}
			s.pending = false
			e.saveSession(heldSession{Filters: without(s.session.Filters, removed), Place: s.session.Place})
		})
	})
}

func (e *engine) noteSubscriptions(wanted, surplus []string) {
	var stuck, wildcards string
	if len(surplus) > 0 {
		stuck = fmt.Sprintf("The upstream has not removed the subscriptions %q, which no route wants. Their messages still cross the link.", surplus)
	}
	if e.preset.NoRetainedForWildcards && slices.ContainsFunc(wanted, func(filter string) bool { return strings.ContainsAny(filter, "+#") }) {
		wildcards = "The service sends a retained message only to a subscription that names its topic, so a route with + or # gets only new messages."
	}
	e.health.Note("unsubscribe", stuck)
	e.health.Note("wildcards", wildcards)
}

func subscribeTo(c *connection, missing []string, perPacket int) (refused []string, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, subscribeTimeout)
	defer cancel()
	for filters := range slices.Chunk(missing, perPacket) {
		var wanted []wire.Subscription
		for _, filter := range filters {
			// Retained messages come only where the subscription is new, so repeating it costs little.
			wanted = append(wanted, wire.Subscription{Filter: filter, QoS: 1, NoLocal: true, RetainAsPublished: true, RetainHandling: wire.SendRetainedIfNew})
		}
		reasons, err := c.client.Subscribe(ctx, wanted)
		if err != nil {
			return nil, err
		}
		refused = append(refused, refusedAmong(filters, reasons)...)
	}
	return refused, nil
}

func refusedAmong(filters []string, reasons []wire.Reason) (refused []string) {
	for i, filter := range filters {
		if reasons[i].Failed() {
			refused = append(refused, filter)
		}
	}
	return refused
}

func (e *engine) subscriptionRefused(why string) {
	e.health.Raise(problem.New(problem.SubscriptionRefused,
		"cannot subscribe: %s.", why))
}

func without(filters, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(filters), func(filter string) bool { return slices.Contains(unwanted, filter) })
}
