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
		targets = append(targets, route.Upstream{Name: u.Name, SendOnly: u.MQTT == nil, Echoes: u.MQTT != nil && u.MQTT.speaksOnly3()})
	}
	if root.doc.fault != nil {
		return nil
	}
	routes, err := route.New(rules, targets)
	if fault, ok := errors.AsType[*route.Error](err); ok && fault.Rule >= 0 {
		tables[fault.Rule].fail(fault.Key, "%v", fault)
	} else if ok {
		// It is the second upstream that makes a route necessary.
		root.doc.fail(root.at.key("upstream").index(1), fault.Message)
	}
	return routes
}

func readRule(t table) route.Rule {
	rule := route.Rule{
		Topic:      t.text("topic"),
		Direction:  route.Direction(t.choice("direction", "up", "down", "both", "local")),
		Lane:       t.text("lane"),
		Priority:   t.integer("priority", 0, queue.MinPriority, queue.MaxPriority),
		LatestOnly: t.choice("keep", "all", "latest") == "latest",
		TTL:        t.duration("ttl", 0, time.Millisecond, 3650*day),
		Rewrite:    parseOne(t, "rewrite", t.doc.expand),
		Stamp:      t.text("stamp"),
	}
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
