package route

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"layover/mqtt/topic"
	"layover/queue"
)

// Limits on the rules, which keep both routing and checking quick.
const (
	MaxRules  = 1000
	MaxLevels = 32
)

// New checks rules against each other and the upstreams. Its error is always an *Error.
func New(rules []Rule, upstreams []Upstream) (*Table, error) {
	if len(rules) > MaxRules {
		return nil, &Error{Rule: MaxRules, Message: fmt.Sprintf("there are more than %d routes; cover several topics at once with + or #", MaxRules)}
	}
	t := &Table{subscriptions: map[string][]string{}, echoes: map[string]bool{}, receivers: receiversOf(upstreams)}
	for index, rule := range rules {
		r, err := compile(index, rule, upstreams)
		if err != nil {
			return nil, err
		}
		t.routes = append(t.routes, r)
	}
	c := newChecker(t, upstreams)
	for _, check := range []func() *Error{
		c.checkReachable, c.addDefault, c.separateLanes, c.checkSparkplug, c.checkLanes, c.checkCopies, c.checkStandbys, c.planDownlink,
	} {
		if err := check(); err != nil {
			return nil, err
		}
	}
	t.laneRules = laneRulesOf(t.routes)
	return t, nil
}

func compile(index int, rule Rule, upstreams []Upstream) (*route, *Error) {
	rule.Direction = cmp.Or(rule.Direction, Up)
	r := &route{Rule: rule, index: index, levels: strings.Split(rule.Topic, "/")}
	r.namesSparkplug = namesSparkplug(r.levels)
	if rule.Stamp != "" {
		r.stamp = slices.Clip([]byte(rule.Stamp))
	}
	if err := cmp.Or(r.checkValues(), r.parseLane(), r.parseRewrite(), r.checkDirection(), r.resolveUpstreams(upstreams), r.parseTags(upstreams), r.parseThinning()); err != nil {
		return nil, err
	}
	if r.LatestOnly && !r.rewriteKeepsTopicsApart() {
		return nil, r.errorf("keep", `the rewrite gives several topics one name, so keep = "latest" would let them replace each other; put {topic} in the rewrite, or remove keep`)
	}
	if r.Direction.down() {
		return r, r.planSubscription()
	}
	return r, nil
}

func (r *route) checkValues() *Error {
	switch err := topic.CheckFilter(r.Topic); {
	case r.Topic == "":
		return r.errorf("topic", `this route has no topic; add one, such as topic = "devices/#"`)
	case err != nil:
		return r.errorf("topic", `%q is not a topic filter: %v; write it like "devices/+/#"`, r.Topic, err)
	case r.levels[0] == "$share":
		return r.errorf("topic", `a route cannot be a shared subscription; leave out "$share/GROUP/"`)
	case len(r.levels) > MaxLevels:
		return r.errorf("topic", "the filter has more than %d levels; end it sooner with #", MaxLevels)
	case !r.Direction.up() && !r.Direction.down() && r.Direction != Local:
		return r.errorf("direction", `direction must be "up", "down", "both" or "local"`)
	case r.Priority < queue.MinPriority || r.Priority > queue.MaxPriority:
		return r.errorf("priority", "priority must be from %d to %d", queue.MinPriority, queue.MaxPriority)
	case r.TTL < 0:
		return r.errorf("ttl", "ttl cannot be negative")
	case r.Stamp == "payload" || r.Stamp == "payload_base64":
		return r.errorf("stamp", `%q is where a stamp puts a payload that it wraps; choose another field, such as "ts"`, r.Stamp)
	}
	return nil
}

func (r *route) parseLane() *Error {
	const help = "use {topic}, {client}, or a level of the topic such as {2}"
	var err error
	if r.lane, err = parseTemplate(r.Lane); err != nil {
		return r.errorf("lane", "%v; %s", err, help)
	}
	if r.lane.has(tailPart) {
		return r.errorf("lane", "only a rewrite can take a tail of levels; %s", help)
	}
	return r.checkDepth("lane", r.lane)
}

func (r *route) parseRewrite() *Error {
	const help = "use {topic}, {hostname}, a level of the topic such as {2}, or {2..} for that level and the rest"
	var err error
	if r.rewrite, err = parseTemplate(r.Rewrite); err != nil {
		return r.errorf("rewrite", "%v; %s", err, help)
	}
	if r.rewrite.has(clientPart) {
		return r.errorf("rewrite", "a client id may not be fit for a topic; %s", help)
	}
	if err := topic.CheckName(r.Rewrite); r.Rewrite != "" && err != nil {
		return r.errorf("rewrite", "the rewrite must give a topic, but %v; %s", err, help)
	}
	return r.checkDepth("rewrite", r.rewrite)
}

func (r *route) checkDepth(key string, t template) *Error {
	if deepest := t.deepest(); deepest > MaxLevels || deepest > len(r.levels) && !r.endsInHash() {
		return r.errorf(key, "%s names level %d, which %q does not reach; levels count from {1} to at most {%d}", key, deepest, r.Topic, MaxLevels)
	}
	return nil
}

// checkDirection refuses settings that would do nothing.
func (r *route) checkDirection() *Error {
	up, travels := r.Direction.up(), r.Direction != Local
	for _, setting := range []struct {
		key          string
		set, applies bool
	}{
		{"lane", r.lane != nil, up},
		{"priority", r.Priority != 0, up},
		{"keep", r.LatestOnly || r.LiveUp, up},
		{"keep", r.LiveDown, r.Direction.down()},
		{"stamp", r.Stamp != "", up},
		{r.thinningKey(), r.Thins(), up},
		{"continue", r.Continue, travels},
		{"ttl", r.TTL != 0, travels},
		{"rewrite", r.rewrite != nil, travels},
		{"upstream", len(r.Upstreams) > 0, travels},
	} {
		if setting.set && !setting.applies {
			return r.errorf(setting.key, "%s does nothing with direction = %q; remove it", setting.key, r.Direction)
		}
	}
	return nil
}

func (r *route) resolveUpstreams(upstreams []Upstream) *Error {
	if r.Direction == Local {
		return nil
	}
	known, names := upstreamNames(upstreams), r.Upstreams
	if len(names) == 0 {
		if len(known) > 1 {
			return r.errorf("upstream", "with several upstreams a route must name its own; add upstream = %s, or some of them", tomlList(known))
		}
		names = known
	}
	for i, name := range names {
		at := slices.Index(known, name)
		switch {
		case len(known) == 0:
			return r.errorf("upstream", "there is no upstream %q; add an [[upstream]] with that name", name)
		case at < 0:
			return r.errorf("upstream", "there is no upstream %q; choose from %s", name, tomlList(known))
		case slices.Contains(names[:i], name):
			return r.errorf("upstream", "%q is listed twice; remove one", name)
		case upstreams[at].SendOnly && r.Direction == Down:
			return r.errorf("direction", "nothing can come down from %q, which is not an MQTT upstream; name one that is", name)
		}
		if r.Direction.up() {
			r.to = append(r.to, name)
		}
		if r.Direction.down() && !upstreams[at].SendOnly {
			r.from = append(r.from, name)
		}
	}
	if r.Direction == Both && len(r.to) > 0 && len(r.from) == 0 {
		return r.errorf("direction", `nothing can come down from %q, which is not an MQTT upstream; use direction = "up"`, r.to[0])
	}
	return nil
}

// endsInHash reports whether the filter ends in the multi-level wildcard.
func (r *route) endsInHash() bool { return r.levels[len(r.levels)-1] == "#" }

// String names the route, for an error about a route that conflicts with it.
func (r *route) String() string {
	if r.index < 0 {
		return "the default route"
	}
	return fmt.Sprintf("the route for %q", r.Topic)
}

func upstreamNames(upstreams []Upstream) []string {
	var names []string
	for _, upstream := range upstreams {
		names = append(names, upstream.Name)
	}
	return names
}

func tomlList(names []string) string {
	return strings.ReplaceAll(fmt.Sprintf("%q", names), `" "`, `", "`)
}
