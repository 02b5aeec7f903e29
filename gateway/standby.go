package gateway

import (
	"layover/gateway/config"
	"layover/gateway/uplink"
)

// mainsByStandby gives, for each standby, the upstream that it stands in for.
func mainsByStandby(cfg *config.Config) map[string]string {
	mains := map[string]string{}
	for _, upstream := range cfg.Upstreams {
		mains[upstream.Name] = upstream.StandbyFor
	}
	return mains
}

// sessionOf returns the upstream that owns the session which the named upstream uses, and the other upstreams that share
// that session. A standby with subscriptions uses its main upstream's session. With a session each, the receiver would keep
// every command for both of them.
func sessionOf(cfg *config.Config, name string) (owner string, others []string) {
	ownerOf := func(name string) string {
		mains := config.MainsOf(cfg.Upstreams, name)
		if len(mains) == 0 || len(cfg.Routes.Subscriptions(name)) == 0 {
			return name
		}
		return mains[len(mains)-1]
	}
	owner = ownerOf(name)
	for _, other := range cfg.Upstreams {
		if other.Name != name && ownerOf(other.Name) == owner {
			others = append(others, other.Name)
		}
	}
	return owner, others
}

// historyOf returns the history of the named upstream's uplink, or nil if it has no uplink.
func (u *uplinks) historyOf(name string) *uplink.History {
	for _, l := range *u.links.Load() {
		if l.plan.Name == name {
			return l.uplink.History()
		}
	}
	return nil
}

func (u *uplinks) connected(name string) bool {
	history := u.historyOf(name)
	return history != nil && history.Connected()
}
