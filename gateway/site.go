package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/uplink"
	protocol "layover/internal/link"
	"layover/mqtt/broker"
	"layover/queue"
)

// open turns an upstream's configuration into its uplink.
func (u *uplinks) open(plan upstreamPlan, history *uplink.History) (uplink.Uplink, error) {
	g := u.gateway
	shared := uplink.Options{
		Name: plan.Name, Queue: g.queue, Clock: g.clock, Log: g.log, History: history,
		URLs: plan.URLs, Dial: plan.Dial, RateLimits: plan.RateLimits, DataCap: plan.DataCap,
		StandbyFor: plan.StandbyFor, DialEvery: plan.DialEvery,
		OnSent:       g.countSent(plan.Name),
		Main:         func() *uplink.History { return u.historyOf(plan.StandbyFor) },
		SessionTaken: func() bool { return slices.ContainsFunc(plan.sharesSession, u.connected) },
		OnChange: func(uplink.State) {
			select {
			case g.linkChanged <- struct{}{}:
			default:
			}
		},
	}
	received := g.top.Counter(api.Received, plan.Name)
	site := uplink.Site{
		ClientID:      u.identity.clientID(plan.sessionOwner),
		SharesSession: plan.sharesSession,
		Status:        func(online bool) []byte { return g.heartbeat(plan.Name, online) },
		StateLost:     func() { g.queue.NoteStateLost(plan.Name) },
		Operator:      uplink.Operator{Status: g.reportedStatus, Calls: g.officeCalls},
		Downlink: uplink.Downlink{
			Filters: plan.filters, CanEcho: plan.canEcho, MaxPayload: plan.maxPayload, Turn: u.downlinkTurn, Held: u.gateway.held,
			Receive: func(ctx context.Context, message uplink.Incoming, done func(error)) {
				received.Add(message.Topic, "", sizeOf(message.Topic, message.Payload, message.Properties))
				g.receive(ctx, plan.Name, message, done)
			},
		},
	}
	if plan.downTTL {
		site.Downlink.TTL = func(topic string) time.Duration {
			downlink, _ := g.routes().Down(plan.Name, topic)
			return downlink.TTL
		}
	}
	return plan.Settings.Open(plan.Upstream, shared, site)
}

// heartbeat returns the payload for status_topic. The offline payload is the will. It has no counts, because they would be
// stale by the time the upstream publishes it.
func (g *Gateway) heartbeat(upstream string, online bool) []byte {
	if !online {
		return []byte(`{"online":false}`)
	}
	ledger := g.queue.Status().Upstreams[upstream]
	payload, _ := json.Marshal(struct {
		Online  bool   `json:"online"`
		Pending uint64 `json:"pending"`
		Parked  uint64 `json:"parked"`
		Version string `json:"version"`
	}{true, ledger.Pending, ledger.Parked, g.options.Version})
	return payload
}

var reachOf = map[broker.Reach]protocol.Reach{
	broker.ReachedNobody: protocol.ReachNobody, broker.ReachedStore: protocol.ReachKept,
	broker.ReachedSession: protocol.ReachHeld, broker.ReachedSubscriber: protocol.ReachSubscriber,
}

// receive publishes a downlink message from an upstream to the local broker.
func (g *Gateway) receive(ctx context.Context, upstream string, message uplink.Incoming, done func(error)) {
	downlink, wanted := g.routes().Down(upstream, message.Topic)
	if !wanted {
		done(uplink.DropNoRoute)
		return
	}
	// A live route drops messages that waited out an outage. A retained message is exempt, because it is its topic's
	// present state however long it has waited.
	if downlink.Live && message.Waited && !message.Retain {
		done(uplink.DropOffline)
		return
	}
	if downlink.GoesUp && message.Retain && message.Age != uplink.UnknownAge {
		g.queue.NoteRetained(queue.Message{Upstream: upstream, Topic: message.Topic, Source: queue.Source{Topic: downlink.Topic}})
	}
	reach := protocol.ReachUnknown
	err := g.broker.Inject(ctx, broker.Message{
		Origin: upstream, Topic: downlink.Topic, Payload: message.Payload, QoS: message.QoS, Properties: message.Properties,
		Retain: message.Retain, Expiry: message.Expiry, Age: message.Age, Marker: message.Marker,
		Reached: func(r broker.Reach) { reach = reachOf[r] }, Held: message.Held,
	}, func(err error) {
		// ErrFull means that there was no room to pass the message on to another upstream, whose ledger counts the refusal.
		// Report success anyway: local subscribers have the message, and receiving it again would repeat a command.
		if errors.Is(err, queue.ErrFull) {
			err = nil
		}
		if message.Reached != nil {
			message.Reached(reach)
		}
		if err == nil && reach == protocol.ReachNobody {
			err = uplink.DropUnheard
		}
		done(err)
	})
	switch {
	case errors.Is(err, broker.ErrClosed), err != nil && ctx.Err() != nil:
		done(err)
	case err != nil:
		// The message itself is at fault, so offering it again would only hold up those behind it.
		g.log.Warn().Err(err).Str("upstream", upstream).Str("topic", uplink.Excerpt(message.Topic)).Msg("dropped a message from an upstream")
		done(uplink.DropInvalid)
	}
}
