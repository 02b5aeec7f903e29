package gateway

import (
	"context"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/config"
	"layover/gateway/office"
	"layover/gateway/sites"
	protocol "layover/internal/link"
	"layover/internal/link/call"
)

// Sites invites, lists and removes the layovers that connect to this one.
func (g *Gateway) Sites() *sites.Directory { return g.sites }

func (g *Gateway) siteCounts() (counts api.SiteCounts) {
	counts.Total, counts.Connected, counts.BetweenCalls = g.office.Count()
	return counts
}

// Links implements sites.Gateway.
func (g *Gateway) Links(_ context.Context, only string) ([]office.Site, error) {
	return g.office.Sites(only), nil
}

// CallSite implements sites.Gateway.
func (g *Gateway) CallSite(ctx context.Context, name string, request protocol.Call, wait time.Duration) (*call.Response, error) {
	return g.office.Call(ctx, name, request, wait)
}

// Config implements sites.Gateway.
func (g *Gateway) Config() (*config.Config, error) {
	cfg := *g.config.Load()
	cfg.Listeners = g.listeners.inUse()
	return &cfg, nil
}

// Recheck implements sites.Gateway.
func (g *Gateway) Recheck() { g.broker.Recheck() }

// ExpectSite implements sites.Gateway.
func (g *Gateway) ExpectSite(ctx context.Context, name string) error {
	return g.broker.ExpectSite(ctx, name, g.config.Load().Office.Prefix)
}

// DropSite implements sites.Gateway.
func (g *Gateway) DropSite(ctx context.Context, name string) error {
	err := g.broker.EndSiteSessions(ctx, name)
	if err != nil {
		return err
	}
	return g.office.Forget(ctx, name)
}
