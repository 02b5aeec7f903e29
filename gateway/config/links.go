package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"layover/gateway/route"
	"layover/gateway/uplink/dial"
)

// readLink reads the keys that say by which link an upstream is reached, and when.
func readLink(t table, u *Upstream) {
	u.Dial.Interface = parseOne(t, "interface", dial.ParseInterface)
	u.Dial.NameServers = parseEach(t, "dns", dial.ParseNameServer)
	if !t.has("interface") {
		t.forbid("is only for an upstream with an interface; add that, or remove dns to use the system's name servers", "dns")
	}
	u.StandbyFor = t.text("standby_for")
	u.DialEvery = t.duration("dial_every", 0, time.Second, 31*day)
	if u.DataCap.Per == dial.Day {
		t.forbid("does nothing with a data_cap for each day; remove it, or give the cap for a month", "billing_day")
	}
	u.DataCap.BillingDay = t.integer("billing_day", 0, 1, 31)
}

// checkStandbys makes sure that standby_for leads from each upstream to one that is no standby.
func checkStandbys(tables []table, upstreams []Upstream) {
	for i, u := range upstreams {
		t := tables[i]
		if !t.has("standby_for") {
			continue
		}
		var others []string
		for _, other := range upstreams {
			if other.Name != u.Name {
				others = append(others, other.Name)
			}
		}
		mains := MainsOf(upstreams, u.Name)
		switch {
		case u.StandbyFor == u.Name:
			t.fail("standby_for", "an upstream cannot be its own standby; name the one that %q stands in for, or remove standby_for", u.Name)
		case !slices.Contains(others, u.StandbyFor):
			t.fail("standby_for", "there is no upstream %q; name the one that this stands in for, which may be: %s",
				u.StandbyFor, cmp.Or(strings.Join(others, ", "), "none yet, so add its [[upstream]]"))
		case slices.Contains(mains, u.Name):
			t.fail("standby_for", "standby_for goes in a circle, %s -> %s, so none would ever be used; remove it from the main one",
				u.Name, strings.Join(mains, " -> "))
		}
	}
}

// checkSharedSessions refuses a standby that brings commands down, and cannot use the session of its main upstream.
func checkSharedSessions(tables []table, upstreams []Upstream, routes *route.Table) {
	for i, u := range upstreams {
		at := slices.IndexFunc(upstreams, func(main Upstream) bool { return main.Name == u.StandbyFor })
		if at < 0 || len(routes.Subscriptions(u.Name)) == 0 {
			continue
		}
		if upstreams[at].Settings.Traits().Session != u.Settings.Traits().Session {
			tables[i].fail("standby_for", "this upstream and %q would have a session each, so every command would come down twice; give both the "+
				"same kind of url and the same client_id, or bring nothing down by this one", u.StandbyFor)
		}
	}
}

// MainsOf follows standby_for from the named upstream, and returns the chain: its main upstream, that one's main upstream,
// and so on. It stops if the chain goes in a circle.
func MainsOf(upstreams []Upstream, name string) (mains []string) {
	for {
		at := slices.IndexFunc(upstreams, func(u Upstream) bool { return u.Name == name })
		if at < 0 || upstreams[at].StandbyFor == "" || slices.Contains(mains, upstreams[at].StandbyFor) {
			return mains
		}
		name = upstreams[at].StandbyFor
		mains = append(mains, name)
	}
}
