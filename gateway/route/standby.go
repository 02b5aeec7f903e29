package route

import (
	"cmp"
	"slices"
)

// receiversOf maps each upstream to the main upstream at the end of its chain of standby_for. An upstream that is not a
// standby maps to itself. Upstreams that map to the same name deliver to the same receiver.
func receiversOf(upstreams []Upstream) map[string]string {
	mains, receivers := map[string]string{}, map[string]string{}
	for _, upstream := range upstreams {
		mains[upstream.Name] = upstream.StandbyFor
	}
	for name := range mains {
		receivers[name] = name
		for range upstreams { // a chain cannot be longer than the number of upstreams
			receivers[name] = cmp.Or(mains[receivers[name]], receivers[name])
		}
	}
	return receivers
}

// sameReceiver reports whether two upstreams are the same, or deliver to the same receiver, as a standby and its main
// upstream do. It is false if other is empty.
func (t *Table) sameReceiver(upstream, other string) bool {
	return other != "" && (upstream == other || len(t.receivers) > 0 && t.receivers[upstream] == t.receivers[other])
}

// checkStandbys refuses routes that would leave messages waiting for a main upstream to fail.
func (c *checker) checkStandbys() *Error {
	for _, standby := range c.upstreams {
		if standby.StandbyFor == "" {
			continue
		}
		comesDown := slices.ContainsFunc(c.routes, func(r *route) bool { return slices.Contains(r.from, standby.Name) })
		for _, r := range c.routes {
			if err := c.checkStandbyRoute(r, standby.Name, standby.StandbyFor, comesDown); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkStandbyRoute checks one route against a standby and its main upstream. comesDown says whether any route in the table
// brings messages down from the standby.
func (c *checker) checkStandbyRoute(r *route, standby, main string, comesDown bool) *Error {
	both := tomlList([]string{main, standby})
	switch fromStandby, fromMain := slices.Contains(r.from, standby), slices.Contains(r.from, main); {
	case fromStandby && !fromMain:
		return r.errorf("upstream", "%q is a standby, so nothing would come down while %q works; use upstream = %s", standby, main, both)
	case fromMain && !fromStandby && comesDown:
		return r.errorf("upstream", "%q and its standby %q have one session at their receiver, so the same topics must come down by both, or none by "+
			"the standby; use upstream = %s", main, standby, both)
	case !slices.Contains(r.to, standby) || slices.Contains(r.to, main):
		return nil
	}
	// r sends to the standby but not to the main upstream, so another route must send each of its topics to the main one.
	// Any later route may end the search for some of those topics, so try examples from the overlap with every route.
	for _, last := range c.routes {
		if !overlap(r.levels, last.levels) {
			continue
		}
		for _, shape := range intersection(r, last).shapes(c.depth) {
			name := c.example(shape, nil)
			reached := c.appendReached(nil, name)
			if slices.Contains(reached, r) && !slices.ContainsFunc(reached, func(other *route) bool { return slices.Contains(other.to, main) }) {
				return r.errorf("upstream", "%q would go to the standby %q alone, and wait for as long as %q works; use upstream = %s, or add "+
					"continue = true and a later route that sends it to %[3]q", name, standby, main, both)
			}
		}
	}
	return nil
}
