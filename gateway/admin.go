package gateway

import (
	"context"
	"slices"
	"time"

	"layover/gateway/admin"
	"layover/internal/problem"
	"layover/mqtt/broker"
	"layover/queue"
)

// State implements admin.Gateway.
func (g *Gateway) State() admin.GatewayState {
	state := admin.GatewayState{
		Version: g.options.Version, Started: g.started,
		Links: g.uplinks.states(), Broker: g.broker.Stats(), Storage: g.storage.Report(), Sites: g.siteCounts(),
		MaxMessageSize: g.config.Load().Limits.MaxMessageSize, Forecasts: g.top.Forecasts(),
	}
	state.BatchDelays = map[string]time.Duration{}
	for _, upstream := range g.config.Load().Upstreams {
		state.BatchDelays[upstream.Name] = upstream.Settings.Traits().BatchDelay
	}
	state.Listeners, state.Problems = g.listeners.status()
	// Check the sites' pins only while every listener is open. A listener that is not open reports no pin, so the sites
	// that pin its key would be reported wrongly.
	if !slices.ContainsFunc(state.Problems, func(p problem.Problem) bool { return p.Code == problem.ListenerUnavailable }) {
		state.Problems = append(state.Problems, g.sites.PinProblems(state.Listeners)...)
	}
	state.Problems = append(state.Problems, g.office.Problems(state.Broker.Room)...)
	if err := g.reloadError.Load(); err != nil {
		state.Problems = append(state.Problems, problem.New(problem.ReloadFailed,
			"The last reload failed, so the configuration from before it is still in use: %v.", *err))
	}
	return state
}

// Clients implements admin.Gateway.
func (g *Gateway) Clients() []broker.Client { return g.broker.Clients() }

// Sessions implements admin.Gateway.
func (g *Gateway) Sessions(context.Context) ([]broker.Session, error) {
	return g.broker.Sessions(), nil
}

// PurgeSession implements admin.Gateway.
func (g *Gateway) PurgeSession(ctx context.Context, session broker.Session, before uint64) (queue.Purged, error) {
	return g.broker.PurgeSession(ctx, session.ClientID, before)
}

// WakeUplink implements admin.Gateway.
func (g *Gateway) WakeUplink(upstream string) { g.uplinks.wake(upstream) }

// Retain implements admin.Gateway.
func (g *Gateway) Retain(ctx context.Context, messages []broker.Message) error {
	return g.broker.Retain(ctx, messages)
}
