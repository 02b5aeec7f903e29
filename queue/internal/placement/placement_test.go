package placement_test

import (
	"testing"

	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/lanes/lanestest"
	"layover/queue/internal/placement"
	"layover/queue/internal/turn/turntest"
)

// prefixRules put a topic in the lane that is their text followed by the topic.
type prefixRules string

func (p prefixRules) Text() string { return string(p) }

func (prefixRules) Parse(text string) placement.LaneFunc {
	return func(_, _, topic, _ string) (string, bool) { return text + topic, true }
}

type rig struct {
	*lanestest.Rig
	t      *testing.T
	placer *placement.Placer
}

// publish queues a message by some rules, on a placer that knows only what was saved, and returns its lane.
func (r *rig) publish(rules prefixRules, topic string) (lane string) {
	var err error
	r.placer, err = placement.Open(r.Env, r.Table)
	turntest.Check(r.t, err)
	choice, err := r.placer.Choose(r.Up, string(rules)+topic, &placement.Source{Rules: rules, Topic: topic}, topic)
	turntest.Check(r.t, err)
	e := r.Entry(format.Entry{Topic: topic})
	choice.Lane.Accept(e, lanes.Placing{})
	r.placer.Pin(choice, e.Seq)
	r.Save()
	return choice.Lane.Name
}

func TestATopicStaysInItsLaneUntilItsMessagesHaveLeft(t *testing.T) {
	r := &rig{Rig: lanestest.New(t), t: t}
	r.publish("1/", "a")
	turntest.Equal(t, "a topic of the stored rules", r.publish("2/", "a"), "1/a")
	turntest.Equal(t, "a new topic", r.publish("2/", "b"), "2/b")
	turntest.Equal(t, "a pinned topic", r.publish("3/", "b"), "2/b")
	r.Drain("1/a")
	turntest.Equal(t, "once its messages have left", r.publish("3/", "a"), "3/a")
}

func TestPinsAreSweptOnceTheBacklogIsGone(t *testing.T) {
	r := &rig{Rig: lanestest.New(t), t: t}
	r.publish("1/", "a")
	r.publish("1/", "a")
	turntest.Equal(t, "pins while the rules are the same", r.Saved(format.SpacePin), 0)
	r.publish("2/", "b")
	turntest.Equal(t, "pins after a change", r.Saved(format.SpacePin), 1)
	r.Drain("1/a")
	r.Drain("2/b")
	r.publish("2/", "b")
	r.placer.Sweep()
	r.Save()
	turntest.Equal(t, "pins at the end", r.Saved(format.SpacePin), 0)
}
