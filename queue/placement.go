package queue

import (
	"layover/queue/internal/format"
	"layover/queue/internal/placement"
)

type (
	// Source is the publish that a message was made from: its Client and Topic, and the Rules that chose its lane. When the
	// rules change, a topic stays in its old lane until its messages there have left. PerClient says that the lane depends on
	// the client, so the topic is kept in order for each client separately. Without Rules, a message goes to the lane that it
	// names.
	Source = placement.Source
	// LaneRules are rules that choose lanes. Text returns their stored form, and Parse reads the Text of any rules.
	LaneRules = placement.LaneRules
	// LaneFunc returns the lane for an upstream's copy of a publish, or false if the upstream gets no such copy. Its topic is
	// the publisher's topic, and its name is the topic that the copy is sent under.
	LaneFunc = placement.LaneFunc
	// RulePeriod is a set of rules, as their Text, and the period in which they chose lanes. The period ended when
	// Status.Generation reached Until, which is zero while no other rules have followed.
	RulePeriod = format.RulePeriod
)

// AdoptRules says which rules, oldest first, chose the lanes of a backlog that was queued without a Source. It applies only to
// upstreams that have never had a message with a Source. It does not wait.
func (q *Queue) AdoptRules(periods []RulePeriod) {
	q.post(func(c *core) { c.placer.Adopt(periods) })
}
