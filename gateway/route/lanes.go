package route

import (
	"encoding/json"
	"slices"
	"strings"

	"layover/queue"
)

// laneRule is the part of a route that decides a copy's lane. The queue stores a list of them as JSON, and reads
// it back after the routes have changed. The list is not validated then, so it stays readable even if New becomes
// stricter.
type laneRule struct {
	Topic      string     `json:"topic"`
	Lane       string     `json:"lane,omitempty"`
	To         []string   `json:"to"`
	Rewrite    string     `json:"rewrite,omitempty"`
	LaneByName bool       `json:"lane_by_name,omitempty"`
	Continue   bool       `json:"continue,omitempty"`
	Onward     []laneRule `json:"onward,omitempty"`
	// Thinned does not affect the lane. It is stored because the queue requires the rules' text to change when a topic
	// starts or stops being thinned.
	Thinned bool `json:"thinned,omitempty"`
}

// laneRules is a list of laneRule, encoded as JSON.
type laneRules string

func laneRulesOf(routes []*route) laneRules {
	var rules []laneRule
	// Store the rules only if some route sets a lane, a rewrite or thinning. Without those, every topic keeps its name and
	// its default lane, whatever else changes in the routes.
	if slices.ContainsFunc(routes, func(r *route) bool { return r.Lane != "" || r.rewrite != nil || r.thinning != nil }) {
		rules = storedRules(slices.DeleteFunc(slices.Clone(routes), func(r *route) bool { return r.isOnward }))
	}
	text, _ := json.Marshal(rules) // plain data, which always encodes
	return laneRules(text)
}

func storedRules(routes []*route) (rules []laneRule) {
	for _, r := range routes {
		rules = append(rules, laneRule{r.Topic, r.Lane, r.to, r.Rewrite, r.laneByName, r.Continue, storedRules(r.onward), r.thinning != nil})
	}
	return rules
}

// restoredRoutes undoes storedRules.
func restoredRoutes(rules []laneRule) (routes []*route) {
	for _, rule := range rules {
		r := &route{Rule: Rule{Topic: rule.Topic, Rewrite: rule.Rewrite, Continue: rule.Continue}, to: rule.To, laneByName: rule.LaneByName}
		r.namesSparkplug, r.onward = namesSparkplug(strings.Split(rule.Topic, "/")), restoredRoutes(rule.Onward)
		r.lane, _ = parseTemplate(rule.Lane)
		r.rewrite, _ = parseTemplate(rule.Rewrite)
		routes = append(routes, r)
	}
	return routes
}

func (l laneRules) Text() string { return string(l) }

func (laneRules) Parse(text string) queue.LaneFunc {
	var rules []laneRule
	_ = json.Unmarshal([]byte(text), &rules) // with no rules, the default lanes are the best guess
	table, plain := &Table{routes: restoredRoutes(rules)}, &route{}
	return func(upstream, client, topic, name string) (string, bool) {
		p := Publish{ClientID: client, Topic: topic}
		if len(rules) == 0 {
			return plain.message(p).Lane, name == topic
		}
		var buffer [usualCopies]*route
		for _, r := range table.appendReached(buffer[:0], topic) {
			if m := r.message(p); m.Topic == name && slices.Contains(r.to, upstream) {
				return m.Lane, true
			}
		}
		return "", false
	}
}

// LaneRules returns the table's rules for lanes, which every message that it routes also carries.
func (t *Table) LaneRules() queue.LaneRules { return t.laneRules }
