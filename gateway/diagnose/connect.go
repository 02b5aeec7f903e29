package diagnose

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/config"
	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/queue"
)

// Trial is the result of connecting to one address: its steps, up to the first that failed.
type Trial struct {
	Upstream string        `json:"upstream"`
	Address  string        `json:"address"`
	Steps    []uplink.Step `json:"steps"`
	Notes    []string      `json:"notes,omitempty"`
}

// Failed reports whether the last step failed.
func (t Trial) Failed() bool { return t.Steps[len(t.Steps)-1].Outcome == uplink.Failed }

// ConnectOptions say what Connect must allow for.
type ConnectOptions struct {
	// Gateway is the running gateway's status, or nil if none runs. GatewayErr is set if that is not known.
	Gateway    *api.Status
	GatewayErr error
	// OwnClientID logs in under the configured client id, which disconnects any other client that is using it. It is
	// ignored if a gateway is running, or may be.
	OwnClientID bool

	// Timeout bounds each step. The default is 15 seconds.
	Timeout time.Duration
	// Clock and Resolver default to the system's.
	Clock    dial.Clock
	Resolver *net.Resolver
}

// Connect tries every address of every upstream. The addresses of one upstream take turns, since they share a login.
func Connect(ctx context.Context, cfg *config.Config, o ConnectOptions) []Trial {
	o.Timeout = cmp.Or(o.Timeout, 15*time.Second)
	if system := queue.SystemClock(cfg.TrustClock); o.Clock == nil {
		o.Clock = func() (time.Time, bool) {
			reading := system()
			return reading.Wall, reading.Trusted
		}
	}
	trials := make([][]Trial, len(cfg.Upstreams))
	var running sync.WaitGroup
	for i, u := range cfg.Upstreams {
		running.Go(func() {
			for _, target := range u.URLs {
				t := &uplink.Trial{
					Config: u, Target: target, Filters: cfg.Routes.Subscriptions(u.Name), CanEcho: cfg.Routes.CanEcho(u.Name),
					Timeout: o.Timeout, Clock: o.Clock, Resolver: o.Resolver, LoggedInAt: o.loggedInAt(u.Name), GatewayErr: o.GatewayErr,
					// Never take the client id of a gateway that may be running: even if it is offline now, it could
					// connect at any moment.
					OwnClientID: o.OwnClientID && o.Gateway == nil && o.GatewayErr == nil,
				}
				u.Settings.Diagnose(ctx, t)
				trials[i] = append(trials[i], Trial{Upstream: u.Name, Address: uplink.Address(target), Steps: t.Steps, Notes: t.Notes})
			}
		})
	}
	running.Wait()
	return slices.Concat(trials...)
}

func (o *ConnectOptions) loggedInAt(upstream string) (address string) {
	if o.Gateway == nil {
		return ""
	}
	for _, link := range o.Gateway.Upstreams {
		if link.Name == upstream && link.Connected {
			address = link.Address
		}
	}
	return address
}
