package config

import (
	"errors"
	"time"

	"layover/gateway/route"
	"layover/queue"
)

func readRoutes(root table, upstreams []Upstream) *route.Table {
	tables := root.tables("route")
	var rules []route.Rule
	for _, t := range tables {
		rules = append(rules, readRule(t))
	}
	var targets []route.Upstream
	for _, u := range upstreams {
		traits := u.Settings.Traits()
		targets = append(targets, route.Upstream{
			Name: u.Name, StandbyFor: u.StandbyFor, SendOnly: !traits.Subscribes, Echoes: traits.Echoes,
			Tags: traits.Tags, Measurement: traits.Measurement, ReservedTags: traits.ReservedTags,
		})
	}
	if root.doc.fault != nil {
		return nil
	}
	routes, err := route.New(rules, targets)
	if fault, ok := errors.AsType[*route.Error](err); ok && fault.Rule >= 0 {
		tables[fault.Rule].fail(fault.Key, "%v", fault)
	} else if ok {
		// The fault is a missing route, which has no line of its own. Report it at the second upstream, because having more
		// than one is what makes the route necessary.
		root.doc.fail(root.at.key("upstream").index(1), fault.Message)
	} else {
		for i := range upstreams {
			upstreams[i].TagNames = routes.TagNames(upstreams[i].Name)
		}
		checkSharedSessions(root.tables("upstream"), upstreams, routes)
	}
	return routes
}

func readRule(t table) route.Rule {
	rule := route.Rule{
		Topic:     t.text("topic"),
		Direction: route.Direction(t.choice("direction", "up", "down", "both", "local")),
		Lane:      t.text("lane"),
		Priority:  t.integer("priority", 0, queue.MinPriority, queue.MaxPriority),
		TTL:       t.duration("ttl", 0, time.Millisecond, 3650*day),
		Rewrite:   parseOne(t, "rewrite", t.doc.expand),
		Stamp:     t.text("stamp"),

		Measurement: parseOne(t, "measurement", t.doc.expand),
		Tags:        readTags(t),

		Continue: t.boolean("continue", false),
		Thinning: readThinning(t),
	}
	readKeep(t, &rule)
	for _, upstream := range t.items("upstream") {
		rule.Upstreams = append(rule.Upstreams, upstream.text)
	}
	if len(rule.Upstreams) == 0 {
		t.forbid(`is an empty list; name an upstream, or replace it with direction = "local"`, "upstream")
	}
	if expandable.MatchString(rule.Topic) {
		t.fail("topic", `nothing is expanded in topic, which is the site's own name for it; put the gateway's name in rewrite = "sites/{hostname}/{topic}"`)
	}
	return rule
}

func readTags(rule table) map[string]string {
	t := rule.table("tags")
	if t.values == nil {
		rule.forbid(`must be a table, such as tags = { site = "{2}" }`, "tags")
		return nil
	}
	tags := map[string]string{}
	for _, name := range t.keysInOrder() {
		tags[name] = parseOne(t, name, t.doc.expand)
	}
	return tags
}

// readKeep reads the key keep. Its value is either one word, which applies to every direction that the route has, or a
// table with a word for up and a word for down.
func readKeep(t table, rule *route.Rule) {
	goesUp, comesDown := rule.Direction != route.Down, rule.Direction == route.Down || rule.Direction == route.Both
	each := t.table("keep")
	if each.values == nil {
		word := t.choice("keep", "all", "latest", "live")
		rule.LatestOnly, rule.LiveUp, rule.LiveDown = word == "latest", word == "live" && goesUp, word == "live" && comesDown
		return
	}
	for _, key := range each.keysInOrder() {
		if key != "up" && key != "down" {
			each.fail(key, `unknown key %.60q in keep; write it like keep = { up = "all", down = "live" }`, key)
		}
	}
	up, down := each.choice("up", "all", "latest", "live"), each.choice("down", "all", "live")
	rule.LatestOnly, rule.LiveUp, rule.LiveDown = up == "latest", up == "live", down == "live"
	if !goesUp && up != "all" {
		each.fail("up", "keep's up does nothing with direction = %q; remove it", rule.Direction)
	}
	if !comesDown && down != "all" {
		each.fail("down", `keep's down does nothing with direction = %q; remove it, or use direction = "both"`, rule.Direction)
	}
}
