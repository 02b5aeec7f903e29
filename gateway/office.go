package gateway

import (
	"context"

	"layover/gateway/office"
)

func (g *Gateway) openOffice(ctx context.Context) (*office.Office, error) {
	id, err := loadIdentity(ctx, g.queue)
	if err != nil {
		return nil, err
	}
	err = g.commands.Open(ctx, g.queue)
	if err != nil {
		return nil, err
	}
	return office.Open(ctx, office.Options{Queue: g.queue, Log: g.log, ID: id.officeID(), Upstreams: g.upstreamNames, Commands: g.commands})
}

func (g *Gateway) upstreamNames() (names []string) {
	upstreams := g.config.Load().Upstreams
	for i := range upstreams {
		names = append(names, upstreams[i].Name)
	}
	return names
}
