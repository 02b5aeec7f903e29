package gateway

import (
	"layover/gateway/route"
	"layover/queue"
)

// routes are those in force. The queue keeps each topic in order when they change.
func (g *Gateway) routes() *route.Table { return g.config.Load().Routes }

// route gives a publish's upstream copies.
func (g *Gateway) route(clientID, topic, origin string) []queue.Message {
	return g.routes().Up(route.Publish{ClientID: clientID, Topic: topic, Origin: origin})
}

// reviewThinning follows every change of the routes, so that no value is held back for a route that is gone.
func (g *Gateway) reviewThinning() { g.queue.ReviewThinning(g.routes().ThinningOf) }
