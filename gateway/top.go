package gateway

import (
	"layover/gateway/admin/api"
	"layover/gateway/admin/top"
	"layover/mqtt/broker"
	"layover/queue"
)

// countSent gives the function that counts what goes to an upstream.
func (g *Gateway) countSent(upstream string) func(*queue.Delivery) {
	counter := g.top.Counter(api.Sent, upstream)
	return func(m *queue.Delivery) {
		counter.Add(m.Topic, deviceName(m.Producer), sizeOf(m.Topic, m.Payload, m.Properties))
	}
}

// countPublished gives the function that counts what clients and sites publish.
func (g *Gateway) countPublished() func(clientID, topic string, payload, properties []byte) {
	counter := g.top.Counter(api.Published, "")
	return func(clientID, topic string, payload, properties []byte) {
		counter.Add(topic, deviceName(clientID), sizeOf(topic, payload, properties))
	}
}

func sizeOf(topic string, payload, properties []byte) int {
	return len(topic) + len(payload) + len(properties)
}

// deviceName returns the name under which a client's traffic is counted: its client id, cut to the length that the queue
// stores. A site is counted under the site's name, whichever link it used.
func deviceName(clientID string) string {
	if site, isSite := broker.SiteOfSession(clientID); isSite {
		return site
	}
	return queue.CutProducer(clientID)
}

// meteredLinks gives each configured upstream's count of bytes.
func (g *Gateway) meteredLinks() (links []top.Link) {
	for _, l := range *g.uplinks.links.Load() {
		state := l.uplink.State()
		links = append(links, top.Link{Name: l.plan.Name, Usage: state.Usage, PeriodLeft: state.PeriodLeft})
	}
	return links
}
