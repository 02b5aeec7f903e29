package gateway

import (
	"context"
	"fmt"
	"maps"
	"runtime/metrics"
	"time"

	"layover/gateway/systree"
	"layover/mqtt/broker"
	"layover/queue"
)

// reportInterval is how often the $SYS topics are refreshed and drops are logged, besides whenever a link changes.
const reportInterval = 2 * time.Second

// reportPeriodically refreshes the $SYS topics and logs drops, until the context ends.
func (g *Gateway) reportPeriodically(ctx context.Context) {
	ticker := time.NewTicker(reportInterval)
	defer ticker.Stop()
	topics := systemTopics{Gateway: g, trimmedBefore: g.trimmed()}
	for {
		totalsDue := topics.refresh()
		g.drops.update(g.broker.Stats(), time.Now())
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-totalsDue:
		case <-g.linkChanged:
		}
	}
}

// systemTopics maintains the retained $SYS topics, which dashboards on the site can show.
type systemTopics struct {
	*Gateway
	tree systree.Tree
	// trimmedBefore is how many messages local sessions had lost for lack of room before this run. The ledger keeps that
	// count across restarts, but the $SYS total starts from zero.
	trimmedBefore uint64
	totals        map[string]string
	totalsAt      time.Time
	published     map[string]broker.SystemMessage
}

// refresh publishes the topics that have changed, and clears those that no longer exist. The returned channel fires when
// the totals are next due, and is nil if sys_interval is zero.
func (s *systemTopics) refresh() (totalsDue <-chan time.Time) {
	messages := s.linkTopics()
	if interval := s.config.Load().SysInterval; interval > 0 {
		for topic, value := range s.brokerTopics(interval) {
			messages[topic] = broker.SystemMessage{Topic: topic, Payload: value}
		}
		totalsDue = time.After(time.Until(s.totalsAt.Add(interval)))
	}
	for topic, m := range s.published {
		if _, still := messages[topic]; !still {
			m.Payload = ""
			s.broker.PublishSystem(m)
		}
	}
	for _, m := range messages {
		s.broker.PublishSystem(m)
	}
	s.published = messages
	return totalsDue
}

// brokerTopics returns the values of the $SYS topics that Mosquitto also has. The totals among them are recomputed only
// once per interval.
func (s *systemTopics) brokerTopics(interval time.Duration) map[string]string {
	sample := systree.Sample{Stats: s.broker.Stats(), Uptime: time.Since(s.started)}
	values := s.tree.Levels(sample, s.options.Version)
	if time.Since(s.totalsAt) >= interval {
		for _, upstream := range s.queue.Status().Upstreams {
			sample.Queued, sample.QueuedBytes = sample.Queued+upstream.Pending, sample.QueuedBytes+upstream.PendingBytes
		}
		heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		metrics.Read(heap)
		sample.Heap, sample.Trimmed = heap[0].Value.Uint64(), max(s.trimmed(), s.trimmedBefore)-s.trimmedBefore
		s.totals, s.totalsAt = s.tree.Totals(sample), time.Now()
	}
	maps.Copy(values, s.totals)
	return values
}

func (g *Gateway) trimmed() uint64 {
	return g.queue.Status().Upstreams[queue.Local].Dropped[queue.DroppedOverflow]
}

// linkTopics gives the state and the backlog of each upstream.
func (g *Gateway) linkTopics() map[string]broker.SystemMessage {
	messages, ledgers, states := map[string]broker.SystemMessage{}, g.queue.Status().Upstreams, map[string]string{}
	for _, link := range g.uplinks.states() {
		state, ledger, prefix := "0", ledgers[link.Name], "$SYS/layover/upstream/"+link.Name+"/"
		if link.Connected {
			state = "1"
		}
		states[link.Name] = state
		for topic, value := range map[string]string{
			broker.BridgeStateTopic(link.Name): state,
			prefix + "connected":               state,
			prefix + "pending":                 fmt.Sprint(ledger.Pending),
			prefix + "pending_bytes":           fmt.Sprint(ledger.PendingBytes),
			prefix + "parked":                  fmt.Sprint(ledger.Parked),
		} {
			messages[topic] = broker.SystemMessage{Topic: topic, Payload: value}
		}
	}
	for _, u := range g.config.Load().Upstreams {
		// Queue no copy for the upstream that the notification is about, because its uplink sends the state there directly.
		// A queued "0" would arrive after the "1" of the next connection.
		if topic := u.Settings.Traits().NotificationTopic; topic != "" && states[u.Name] != "" {
			messages[topic] = broker.SystemMessage{Topic: topic, Payload: states[u.Name], QoS: 1, NotTo: u.Name}
		}
	}
	return messages
}
