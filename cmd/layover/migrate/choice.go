package migrate

import (
	"slices"

	"layover/gateway/route"
)

// choice is one way to route a part. It never forwards more than the part's flows do, and may forward less.
type choice struct {
	// rules are complete but for Topic, which rulesOf fills in.
	rules []route.Rule
	// whole lists the flows that the rules carry in full. onward lists the outgoing flows that carry only what came
	// down from another bridge, and not what devices publish.
	whole, onward []*flow
}

// choose returns the choice that carries the most flows. A line written for exactly these topics counts for more than a
// wider one, which other parts still carry. On a tie, sending up wins, since that is what a backlog is for.
func (p *part) choose() choice {
	best, bestWeight := choice{rules: []route.Rule{{Direction: route.Local}}}, 0
	weigh := func(flows []*flow) (weight int) {
		for _, f := range flows {
			weight++
			if p.filter.covers(f.local) {
				weight += 2 * maxFlows
			}
		}
		return weight
	}
	for _, candidate := range []func(model *flow) choice{p.both, p.up, p.down} {
		for _, model := range p.flows {
			c := candidate(model)
			if weight := 2*weigh(c.whole) + weigh(c.onward); weight > bestWeight {
				best, bestWeight = c, weight
			}
		}
	}
	return best
}

// matchingFlows returns the flows in one direction that give the part the same remote name as model does, one for each
// bridge.
func (p *part) matchingFlows(model *flow, down bool) (flows []*flow) {
	for _, f := range p.flows {
		if f.down == down && f.remoteName(p.filter) == model.remoteName(p.filter) && !slices.ContainsFunc(flows, f.sameBridge) {
			flows = append(flows, f)
		}
	}
	return flows
}

func (f *flow) sameBridge(other *flow) bool { return f.upstream == other.upstream }

func (p *part) rule(direction route.Direction, flows []*flow) route.Rule {
	rule := route.Rule{Direction: direction}
	for _, f := range flows {
		rule.Rewrite, rule.Upstreams = f.rewrite(p.filter), append(rule.Upstreams, f.upstream.name)
	}
	slices.Sort(rule.Upstreams)
	rule.Upstreams = slices.Compact(rule.Upstreams)
	p.setKeep(&rule, flows)
	return rule
}

func (p *part) up(model *flow) choice {
	ups := p.matchingFlows(model, false)
	return choice{rules: []route.Rule{p.rule(route.Up, ups)}, whole: ups}
}

func (p *part) both(model *flow) choice {
	ups, downs := p.matchingFlows(model, false), p.matchingFlows(model, true)
	ups = slices.DeleteFunc(ups, func(f *flow) bool { return !slices.ContainsFunc(downs, f.sameBridge) })
	downs = slices.DeleteFunc(downs, func(f *flow) bool { return !slices.ContainsFunc(ups, f.sameBridge) })
	whole := slices.Concat(ups, downs)
	return choice{rules: []route.Rule{p.rule(route.Both, whole)}, whole: whole}
}

func (p *part) down(model *flow) choice {
	downs := p.matchingFlows(model, true)
	c := choice{rules: []route.Rule{p.rule(route.Down, downs)}, whole: downs}
	isSource := func(f *flow) bool { return slices.ContainsFunc(downs, f.sameBridge) }
	if at := slices.IndexFunc(p.flows, func(f *flow) bool { return !f.down && !isSource(f) }); at >= 0 && len(downs) > 0 {
		c.onward = slices.DeleteFunc(p.matchingFlows(p.flows[at], false), isSource)
		c.rules = append(c.rules, p.rule(route.Up, c.onward))
	}
	return c
}

// firstToDrop returns the flow to give up if package route refuses the rules: the last incoming one, or else the last
// of all. It is nil if no flow is carried.
func (c choice) firstToDrop() (last *flow) {
	for _, f := range c.whole {
		if last == nil || f.down || !last.down {
			last = f
		}
	}
	return last
}
