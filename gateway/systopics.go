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

// systemTopics keeps the retained values that dashboards on the site can show.
type systemTopics struct {
	*Gateway
	tree systree.Tree
	// trimmedBefore is what earlier runs left in the sessions' ledger.
	trimmedBefore uint64
	totals        map[string]string
	totalsAt      time.Time
	published     map[string]broker.SystemMessage
}

// refresh publishes what has changed, and clears what is gone. Its result fires when sys_interval is next over.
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

// brokerTopics gives Mosquitto's topics. Its totals are taken anew only once in the interval.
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
		// The uplink tells its own upstream. A queued "0" would arrive there after the "1" of the next connection.
		if topic := u.Settings.Traits().NotificationTopic; topic != "" && states[u.Name] != "" {
			messages[topic] = broker.SystemMessage{Topic: topic, Payload: states[u.Name], QoS: 1, NotTo: u.Name}
		}
	}
	return messages
}
