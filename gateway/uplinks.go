package gateway

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"layover/gateway/config"
	"layover/gateway/route"
	"layover/gateway/uplink"
	"layover/queue"
)

// upstreamPlan holds all the settings that an uplink is made from. A reload leaves an uplink running if its plan is
// unchanged.
type upstreamPlan struct {
	config.Upstream
	filters    []string
	canEcho    bool
	downTTL    bool // some downlink route from this upstream has a ttl
	maxPayload int
	// These are from sessionOf.
	sessionOwner  string
	sharesSession []string
}

func plansOf(cfg *config.Config) (plans []upstreamPlan) {
	for _, upstream := range cfg.Upstreams {
		plan := upstreamPlan{Upstream: upstream, filters: cfg.Routes.Subscriptions(upstream.Name)}
		plan.sessionOwner, plan.sharesSession = sessionOf(cfg, upstream.Name)
		if len(plan.filters) > 0 {
			plan.canEcho, plan.maxPayload = cfg.Routes.CanEcho(upstream.Name), cfg.Limits.MaxMessageSize
			plan.downTTL = slices.ContainsFunc(cfg.Routes.Describe(), func(r route.Description) bool {
				return r.TTL > 0 && slices.Contains(r.From, upstream.Name)
			})
		}
		plans = append(plans, plan)
	}
	return plans
}

// link is a configured upstream. A paused one has an uplink too, which is not started.
type link struct {
	plan   upstreamPlan
	uplink uplink.Uplink
	cancel context.CancelFunc // nil if it was not started
	done   chan struct{}
}

// uplinks runs an uplink for each upstream that is not paused.
type uplinks struct {
	gateway  *Gateway
	identity identity
	// downlinkTurn is the lock that all uplinks share as uplink.Downlink.Turn.
	downlinkTurn chan struct{}

	changes sync.Mutex
	links   atomic.Pointer[[]*link] // replaced whole, so that status never waits for a change
}

func newUplinks(ctx context.Context, g *Gateway) (*uplinks, error) {
	id, err := loadIdentity(ctx, g.queue)
	if err != nil {
		return nil, err
	}
	u := &uplinks{gateway: g, identity: id, downlinkTurn: make(chan struct{}, 1)}
	u.links.Store(new([]*link))
	return u, nil
}

// check makes sure that apply will not fail on account of the configuration.
func (u *uplinks) check(cfg *config.Config) error {
	for _, plan := range plansOf(cfg) {
		if _, err := u.open(plan, nil); err != nil {
			return fmt.Errorf("upstream %s: %w", plan.Name, err)
		}
	}
	return nil
}

func (u *uplinks) apply(cfg *config.Config) error {
	u.changes.Lock()
	defer u.changes.Unlock()
	return u.reconcile(plansOf(cfg), func(l *link, plan upstreamPlan) bool { return reflect.DeepEqual(l.plan, plan) })
}

// wake is called after a pause, resume or flush. It stops or starts the uplink if need be, and ends its backoff.
func (u *uplinks) wake(upstream string) {
	u.changes.Lock()
	defer u.changes.Unlock()
	var plans []upstreamPlan
	for _, l := range *u.links.Load() {
		plans = append(plans, l.plan)
	}
	err := u.reconcile(plans, func(l *link, _ upstreamPlan) bool { return (l.cancel == nil) == u.paused(l.plan.Name) })
	if err != nil {
		u.gateway.log.Error().Err(err).Msg("cannot restart an uplink")
	}
	for _, l := range *u.links.Load() {
		if l.plan.Name == upstream {
			l.uplink.Flush()
		}
	}
}

func (u *uplinks) close() {
	u.changes.Lock()
	defer u.changes.Unlock()
	_ = u.reconcile(nil, nil) // only starting an uplink can fail, and none is started
}

func (u *uplinks) paused(upstream string) bool {
	return u.gateway.queue.Status().Upstreams[upstream].Pause == queue.Paused
}

// reconcile makes the links match plans, one link for each. An existing link stays if keep returns true for it. The other
// links are stopped, and new ones are started for the plans that then have none.
func (u *uplinks) reconcile(plans []upstreamPlan, keep func(*link, upstreamPlan) bool) (err error) {
	next := make([]*link, len(plans))
	histories := map[string]*uplink.History{}
	var stopping []*link
	for _, l := range *u.links.Load() {
		histories[l.plan.Name] = l.uplink.History()
		at := slices.IndexFunc(plans, func(plan upstreamPlan) bool { return plan.Name == l.plan.Name })
		if at >= 0 && keep(l, plans[at]) {
			next[at] = l
		} else if l.cancel != nil {
			l.cancel()
			stopping = append(stopping, l)
		}
	}
	for _, l := range stopping {
		<-l.done
	}
	for at, plan := range plans {
		if next[at] == nil && err == nil {
			next[at], err = u.start(plan, histories[plan.Name])
		}
	}
	next = slices.DeleteFunc(next, func(l *link) bool { return l == nil })
	u.links.Store(&next)
	return err
}

func (u *uplinks) start(plan upstreamPlan, history *uplink.History) (*link, error) {
	opened, err := u.open(plan, history)
	if err != nil {
		return nil, fmt.Errorf("upstream %s: %w", plan.Name, err)
	}
	l := &link{plan: plan, uplink: opened, done: make(chan struct{})}
	if u.paused(plan.Name) {
		return l, nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	l.cancel = cancel
	go func() {
		defer close(l.done)
		opened.Run(ctx)
	}()
	return l, nil
}

func (u *uplinks) states() (states []uplink.State) {
	for _, l := range *u.links.Load() {
		state := l.uplink.State()
		if l.cancel == nil {
			state.Problems = nil // a paused upstream is not unreachable
		}
		states = append(states, state)
	}
	return states
}
