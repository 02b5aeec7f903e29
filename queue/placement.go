package queue

import (
	"layover/queue/internal/format"
	"layover/queue/internal/placement"
)

type (
	// Source is the publish that a message was made from: its Client and Topic, and the Rules that chose its lane.
	// When the rules change, a topic stays in its old lane until its messages there have left. PerClient says that the
	// lane depends on the client, so that the topic has an order for each. Without Rules, a message goes to the lane
	// that it names.
	Source = placement.Source
	// LaneRules are rules that choose lanes. Text returns their stored form, and Parse reads the Text of any rules.
	LaneRules = placement.LaneRules
	// LaneFunc gives the lane of the copy of a publish that an upstream gets under a name, or false if it gets none.
	LaneFunc = placement.LaneFunc
	// RulePeriod is the Text of rules that placed messages until Status.Generation was Until. That is zero while no
	// other rules have followed.
	RulePeriod = format.RulePeriod
)

// AdoptRules says which rules, oldest first, placed a backlog that was queued without a Source. It applies to the
// upstreams that have had no message with one, and does not wait.
func (q *Queue) AdoptRules(periods []RulePeriod) {
	q.post(func(c *core) { c.placer.Adopt(periods) })
}
