package route

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"layover/mqtt/topic"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomRule(random *rand.Rand) Rule {
	var levels []string
	for range random.IntN(3) {
		levels = append(levels, pick(random, "a", "b", "+"))
	}
	return Rule{
		Topic:     strings.Join(append(levels, pick(random, "a", "b", "+", "#", "#")), "/"),
		Direction: pick(random, Up, Up, Down, Down, Both),
		Upstreams: pick(random, cloud, plc, []string{"cloud", "plc"}),
		Rewrite:   pick(random, "", "", "", "a/{topic}", "b/{2..}", "{2..}", "{2}/{1}", "{topic}/a", "a"),
		Continue:  random.IntN(3) == 0,
	}
}

// allTopics lists every topic up to a depth over the rules' words and one more.
func allTopics(depth int) []string {
	topics := []string{"a", "b", "c"}
	for i := 0; strings.Count(topics[i], "/") < depth-1; i++ {
		topics = append(topics, topics[i]+"/a", topics[i]+"/b", topics[i]+"/c")
	}
	return topics
}

// New reasons from a few examples. Here its conclusions meet every short topic.
func TestAcceptedTablesHoldForAllTopics(t *testing.T) {
	random, topics := rand.New(rand.NewPCG(1, 2)), allTopics(5)
	for accepted := 0; accepted < 200; {
		rules := []Rule{randomRule(random), randomRule(random), randomRule(random), pick(random, allUp, Rule{Topic: "#", Direction: Local})}
		table, err := New(rules, two)
		if err != nil {
			continue
		}
		accepted++
		for _, upstream := range []string{"cloud", "plc"} {
			subscriptions, echoed, byDesign := table.Subscriptions(upstream), false, false
			copiesOf := func(remote string) int {
				return len(slices.DeleteFunc(slices.Clone(subscriptions), func(filter string) bool { return !topic.Match(filter, remote) }))
			}
			for _, name := range topics {
				for _, origin := range []string{"", "cloud", "plc"} {
					copies := table.Up(Publish{Topic: name, Origin: origin})
					for i, m := range copies {
						if m.Upstream == origin || topic.CheckName(m.Topic) != nil || m.Lane == "" || hasCopy(copies[:i], m.Upstream, m.Topic) {
							t.Fatalf("%+v: %s from %q became %+v", rules, name, origin, m)
						}
						if m.Upstream == upstream && copiesOf(m.Topic) > 0 {
							r, _ := table.copyNamed(upstream, name, m.Topic)
							echoed, byDesign = true, byDesign || r.Topic != "#" || r.rewrite != nil
						}
					}
				}
				down, ok := table.Down(upstream, name)
				undoes := func(r *route) bool { return r.rewrite.expand(Publish{Topic: down.Topic}) == name }
				if copies := copiesOf(name); copies > 1 || ok && (copies == 0 || !slices.ContainsFunc(table.applying(nil, down.Topic, upstream), undoes)) {
					t.Fatalf("%+v: %s from %s matches %d subscriptions, and became %+v", rules, name, upstream, copies, down)
				}
			}
			if can := table.CanEcho(upstream); can && !echoed || byDesign && !can {
				t.Fatalf("%+v: %s echoes: %v, but CanEcho disagrees", rules, upstream, echoed)
			}
		}
	}
}

func TestStoredLaneRulesGiveEachMessageItsLane(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	topics := append(allTopics(3), "spBv1.0/g/NDATA/n", "spBv1.0/STATE/host")
	for accepted := 0; accepted < 300; {
		rules := []Rule{randomRule(random), randomRule(random), randomRule(random), {Topic: "spBv1.0/+/+/+/#", Upstreams: cloud}, allUp}
		for i := range rules {
			if rules[i].Direction != Down {
				rules[i].Lane = pick(random, "", "", "x", "{1}", "{client}", "y/{topic}")
			}
		}
		table, err := New(rules, two)
		if err != nil {
			continue
		}
		accepted++
		laneOf := table.LaneRules().Parse(table.LaneRules().Text())
		for _, name := range topics {
			for _, origin := range []string{"", "cloud", "plc"} {
				for _, m := range table.Up(Publish{ClientID: "c", Topic: name, Origin: origin}) {
					if lane, ok := laneOf(m.Upstream, m.Source.Client, m.Source.Topic, m.Topic); !ok || lane != m.Lane {
						t.Fatalf("%+v: %s from %q has the lane %q, and by the stored rules %q", rules, name, origin, m.Lane, lane)
					}
				}
			}
		}
	}
}

func TestOnlyAnUpRouteThatIsNotLiveResends(t *testing.T) {
	table := newTable(t, two,
		Rule{Topic: "up/#", Upstreams: cloud, Rewrite: "site/{topic}"}, Rule{Topic: "live/#", Upstreams: cloud, LiveUp: true},
		Rule{Topic: "both/#", Upstreams: cloud, Direction: Both}, Rule{Topic: "line/#", Upstreams: plc, Direction: Down},
		Rule{Topic: "line/#", Upstreams: cloud}, Rule{Topic: "other/#", Upstreams: plc}, Rule{Topic: "#", Direction: Local})
	for name, want := range map[string]string{"up/a": "site/up/a", "line/a": "line/a", "live/a": "", "both/a": "", "other/a": "", "a": ""} {
		if m, ok := table.Resend("cloud", name, want); ok != (want != "") || ok && m.Topic != want {
			t.Errorf("%s: got %q and %v, want %q", name, m.Topic, ok, want)
		}
	}
}

func FuzzRoutes(f *testing.F) {
	f.Add("a/+/#", "{2}", "x/{topic}", "a/b/c", true)
	f.Add("spBv1.0/#", "{2}/{4}", "{2..}", "spBv1.0/g/NDATA/n", false)
	f.Fuzz(func(t *testing.T, filter, lane, rewrite, name string, both bool) {
		rule := Rule{Topic: filter, Lane: lane, Rewrite: rewrite, Priority: 1}
		if both {
			rule.Direction = Both
		}
		table, err := New([]Rule{{Topic: "in/+", Direction: Down}, rule, {Topic: "z/#", Lane: "{2}"}}, one)
		if err != nil || topic.CheckName(name) != nil {
			return
		}
		for _, filter := range table.Subscriptions("cloud") {
			if err := topic.CheckFilter(filter); err != nil {
				t.Fatalf("subscription %q: %v", filter, err)
			}
		}
		for _, m := range table.Up(Publish{Topic: name}) {
			if m.Lane == "" || len(m.Topic) <= topic.MaxLength && topic.CheckName(m.Topic) != nil {
				t.Fatalf("got %+v", m)
			}
		}
		if down, ok := table.Down("cloud", name); ok && topic.CheckName(down.Topic) != nil {
			t.Fatalf("got %+v", down)
		}
	})
}
