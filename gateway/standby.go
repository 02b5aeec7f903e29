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

// sessionOf names the upstream whose session one uses, and the others that use it. A standby that brings commands
// down uses that of its main upstream, or the receiver would keep each command for both.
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

// historyOf gives nil if the upstream has no uplink.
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
