package gateway

import (
	"layover/gateway/route"
	"layover/queue"
)

// routes returns the current routing table. A reload may replace it, and the queue keeps each topic in order across the
// change.
func (g *Gateway) routes() *route.Table { return g.config.Load().Routes }

// route returns the copies of a published message that are to be queued for the upstreams.
func (g *Gateway) route(clientID, topic, origin string) []queue.Message {
	return g.routes().Up(route.Publish{ClientID: clientID, Topic: topic, Origin: origin})
}

// reviewThinning must be called after every change of the routes, so that no value stays held back for a route that is
// gone.
func (g *Gateway) reviewThinning() { g.queue.ReviewThinning(g.routes().ThinningOf) }
