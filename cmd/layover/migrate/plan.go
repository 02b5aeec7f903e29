package migrate

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"layover/gateway/route"
)

// In Mosquitto every topic line that matches applies, but in layover only the first matching route does. So the topics
// are divided into parts, one for each filter and one for each overlap of filters. Narrower parts come first. The first
// part that a topic matches is then covered by exactly the flows that match the topic.

// maxParts allows for each part needing two routes.
const maxParts = route.MaxRules / 2

// part is a set of topics to which the same flows apply, with the routes chosen for it.
type part struct {
	filter filter
	// flows has one for each bridge and direction that covers the part.
	flows []*flow
	// covering has every flow that covers the part, including those that repeat one another.
	covering []*flow
	choice
}

// planRoutes drops flows until package route accepts the rest.
func planRoutes(flows []*flow, upstreams []*upstream) []route.Rule {
	for len(flows) > 0 {
		parts, excess := partition(flows)
		if excess != nil {
			excess.drop("it overlaps other lines in too many ways")
			flows = without(flows, excess)
			continue
		}
		rules, owners := rulesOf(parts)
		table, err := route.New(rules, targets(upstreams))
		if err == nil {
			for _, u := range upstreams {
				// Mosquitto subscribes whether or not the upstream takes it for a bridge.
				u.acceptEchoes = u.protocol != "5" && table.CanEcho(u.name)
				u.noteReturningState(table)
			}
			noteLosses(parts)
			return rules
		}
		toDrop := flows[len(flows)-1]
		if fault, ok := errors.AsType[*route.Error](err); ok && fault.Rule >= 0 && fault.Rule < len(owners) {
			if fault.Key == "keep" && owners[fault.Rule].keepSparkplug() {
				continue
			}
			toDrop = cmp.Or(owners[fault.Rule].firstToDrop(), toDrop)
		}
		toDrop.drop("%v", err)
		flows = without(flows, toDrop)
	}
	return nil
}

func without(flows []*flow, unwanted *flow) []*flow {
	return slices.DeleteFunc(flows, func(f *flow) bool { return f == unwanted })
}

func targets(upstreams []*upstream) (all []route.Upstream) {
	for _, u := range upstreams {
		all = append(all, route.Upstream{Name: u.name})
	}
	return all
}

// partition returns the parts, narrowest first. If there would be more than maxParts, it returns the flow that exceeds
// the limit instead.
func partition(flows []*flow) (parts []*part, excess *flow) {
	everything := filter{"#"}
	filters, seen := []filter{everything}, map[string]bool{"#": true}
	add := func(f filter) {
		if f != nil && !seen[f.String()] {
			filters, seen[f.String()] = append(filters, f), true
		}
	}
	for _, f := range flows {
		earlier := filters
		add(f.local)
		for _, other := range earlier {
			add(intersect(f.local, other))
		}
		if len(filters) > maxParts {
			return nil, f
		}
	}
	// Sort by how many filters cover each one. A narrower filter always has the higher count: it is covered by all that
	// cover a wider one, and by itself.
	depth := map[string]int{}
	for _, f := range filters {
		for _, other := range filters {
			if other.covers(f) {
				depth[f.String()]++
			}
		}
	}
	// The catch-all goes last even after filters for $ topics, where a reader expects it.
	depth["#"] = 0
	slices.SortStableFunc(filters, func(a, b filter) int { return cmp.Compare(depth[b.String()], depth[a.String()]) })
	for i, f := range filters {
		if !f.shadowedBy(filters[:i]) {
			parts = append(parts, newPart(f, flows))
		}
	}
	return parts, nil
}

func newPart(f filter, flows []*flow) *part {
	p := &part{filter: f}
	for _, candidate := range flows {
		// The filter "a/#" matches "a", but nothing that comes down under the prefix "a/" has that name.
		if !candidate.local.covers(f) || candidate.down && !strings.HasPrefix(f.String(), candidate.localPrefix) {
			continue
		}
		p.covering = append(p.covering, candidate)
		// A message goes up once, under one name, but may come down from several names.
		sameWay := func(other *flow) bool { return other.sameBridge(candidate) && other.down == candidate.down }
		duplicate := slices.IndexFunc(p.flows, func(other *flow) bool { return sameWay(other) && other.remoteName(f) == candidate.remoteName(f) })
		if duplicate >= 0 && f.covers(candidate.local) {
			p.flows[duplicate] = candidate // it was written for just these topics
		} else if duplicate < 0 && (candidate.down || !slices.ContainsFunc(p.flows, sameWay)) {
			p.flows = append(p.flows, candidate)
		}
	}
	p.choice = p.choose()
	return p
}

// rulesOf returns the parts' rules, and the part that each came from. It leaves out a part that a wider one routes in
// the same way.
func rulesOf(parts []*part) (rules []route.Rule, owners []*part) {
	var kept []*part
	for _, p := range slices.Backward(parts) {
		if !p.redundantWith(kept) {
			kept = slices.Insert(kept, 0, p)
		}
	}
	for _, p := range kept {
		for _, rule := range p.rules {
			rule.Topic = p.filter.String()
			rules, owners = append(rules, rule), append(owners, p)
		}
	}
	return rules, owners
}

func (p *part) redundantWith(later []*part) bool {
	for _, other := range later {
		if intersect(p.filter, other.filter) == nil {
			continue
		}
		if !slices.EqualFunc(p.rules, other.rules, sameRule) {
			return false
		}
		if other.filter.covers(p.filter) {
			return true
		}
	}
	return false
}

func sameRule(a, b route.Rule) bool {
	return a.Direction == b.Direction && a.Rewrite == b.Rewrite && slices.Equal(a.Upstreams, b.Upstreams) &&
		a.LiveUp == b.LiveUp && a.LiveDown == b.LiveDown
}

// maxRemarks bounds the notes about parts on one line. A few examples are enough to make the reader check the routes.
const maxRemarks = 4

func noteLosses(parts []*part) {
	for _, p := range parts {
		p.noteKeep()
		for _, f := range p.flows {
			if len(f.line.remarks) >= maxRemarks {
				continue
			}
			switch {
			case slices.Contains(p.whole, f):
			case slices.Contains(p.onward, f):
				f.line.warn("%q is sent up only when it came down from another bridge, and not when a device publishes it", p.filter)
			default:
				f.line.warn("%q is not %s, because %s has those topics too, and a route gives a topic one name and one direction",
					p.filter, f.verb(), p.whole[0].line.place())
			}
		}
	}
}
