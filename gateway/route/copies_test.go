package route

import (
	"testing"
	"time"
)

var (
	currentValues = Rule{Topic: "tank/#", Rewrite: "now/{topic}", LatestOnly: true, Priority: 5, Continue: true}
	hourly        = Thinning{Sample: time.Hour}
)

func TestEachMatchMakesACopyUpToTheFirstThatDoesNotContinue(t *testing.T) {
	wantUp(t, newTable(t, two,
		Rule{Topic: "a/#", Upstreams: plc, Lane: "{1}", Continue: true},
		Rule{Topic: "a/secret", Direction: Local},
		Rule{Topic: "+/b", Upstreams: cloud, Rewrite: "x/{topic}"},
		allUp,
	), "", map[string]string{
		"a/b": "plc a a/b, cloud a/b x/a/b", "a/c": "plc a a/c, cloud a/c a/c", "a/secret": "plc a a/secret", "c": "cloud c c",
	})
}

func TestTheDefaultRouteMakesACopyUnlessItWouldBeTheSame(t *testing.T) {
	wantUp(t, newTable(t, one, currentValues, Rule{Topic: "same/#", Continue: true}), "", map[string]string{
		"tank/1": "cloud now/tank/1 now/tank/1, cloud tank/1 tank/1", "same/1": "cloud same/1 same/1",
	})
	wantUp(t, newTable(t, two, Rule{Topic: "#", Upstreams: plc, Continue: true}), "", map[string]string{"a": "plc a a"})
	wantRefusal(t, two, "", "every topic needs a route", -1, Rule{Topic: "a", Upstreams: plc, Continue: true})
}

func TestRoutesThatWouldSendAMessageTwiceAreRefused(t *testing.T) {
	const twice = "would both send"
	wantRefusal(t, one, "continue", twice, 0, Rule{Topic: "a/+", Continue: true}, Rule{Topic: "+/b"})
	wantRefusal(t, one, "continue", twice, 0, Rule{Topic: "a/#", Rewrite: "a/{2..}", Continue: true}, allUp)
	wantRefusal(t, one, "continue", twice, 0, currentValues, Rule{Topic: "tank/1", Rewrite: "now/tank/1"})
	wantRefusal(t, two, "continue", twice, 0, Rule{Topic: "a", Upstreams: []string{"plc", "cloud"}, Continue: true}, allUp)
	// A route between the two takes all that they share.
	newTable(t, two, Rule{Topic: "a/+", Upstreams: cloud, Continue: true}, Rule{Topic: "a/#", Upstreams: plc}, allUp)
	// These names meet only for one topic.
	wantUp(t, newTable(t, one, Rule{Topic: "+/+", Rewrite: "{1}/all", Continue: true}, allUp), "", map[string]string{"a/all": "cloud a/all a/all"})

	inTopicsLane := currentValues
	inTopicsLane.Lane = "{topic}"
	wantRefusal(t, one, "lane", "a lane has one priority", 0, inTopicsLane)
	wantRefusal(t, one, "continue", "does nothing", 0, Rule{Topic: "a", Direction: Local, Continue: true})
}

func TestADownlinkIsCopiedOnlyByRoutesThatNameIt(t *testing.T) {
	three := []Upstream{{Name: "cloud"}, {Name: "plc"}, {Name: "sat"}}
	table := newTable(t, three,
		Rule{Topic: "#", Upstreams: []string{"sat"}, Continue: true},
		Rule{Topic: "cmd/#", Direction: Down, Upstreams: plc, Continue: true},
		Rule{Topic: "cmd/log", Upstreams: cloud},
		allUp)
	if _, ok := table.Down("plc", "cmd/stop"); !ok {
		t.Error("a route that continues hid the downlink")
	}
	wantUp(t, table, "plc", map[string]string{"cmd/stop": "", "cmd/log": "cloud cmd/log cmd/log"})
}

func TestEachCopyIsResentAndKeepsItsLaneUnderItsOwnName(t *testing.T) {
	before, after := newTable(t, one), newTable(t, one, currentValues)
	for name, priority := range map[string]int{"tank/1": 0, "now/tank/1": 5} {
		if m, ok := after.Resend("cloud", "tank/1", name); !ok || m.Topic != name || m.Priority != priority {
			t.Errorf("%s: got %+v", name, m)
		}
		_, waited := after.LaneRules().Parse(before.LaneRules().Text())("cloud", "", "tank/1", name)
		if waited != (name == "tank/1") {
			t.Errorf("%s waits behind the backlog from before the reload: %v", name, waited)
		}
	}
}

func TestSparkplugIsCopiedWholeAndNeverThinned(t *testing.T) {
	for key, thinning := range map[string]Thinning{"sample": hourly, "on_change": {OnChange: true}, "deadband": {Deadband: new(0.0)}} {
		for _, filter := range []string{"spBv1.0/#", "spBv1.0/STATE/+", "+/+/NDATA/#"} {
			wantRefusal(t, one, key, "Sparkplug", 0, Rule{Topic: filter, Thinning: thinning})
		}
		wantRefusal(t, one, key, "does nothing", 0, Rule{Topic: "a", Direction: Down, Thinning: thinning})
	}
	wantRefusal(t, two, "topic", "different ways", 0, Rule{Topic: "spBv1.0/+/NDATA/#", Upstreams: plc, Continue: true}, allUp)

	table := newTable(t, one, Rule{Topic: "#", Rewrite: "now/{topic}", Priority: 1, Thinning: hourly, Continue: true})
	birth, data := table.Up(Publish{Topic: "spBv1.0/g/NBIRTH/n"}), table.Up(Publish{Topic: "spBv1.0/g/DDATA/n/d"})
	if birth[0].Lane != data[0].Lane || birth[1].Lane != data[1].Lane || data[0].Lane == data[1].Lane {
		t.Errorf("got the copies %+v and %+v", birth, data)
	}
	for name, want := range map[string]bool{"spBv1.0/g/NDATA/n": false, "spBv1.0/STATE/host": false, "other": true} {
		if got := table.ThinningOf("cloud", name, "now/"+name) != nil; got != want {
			t.Errorf("%s is thinned: %v", name, got)
		}
	}
}

func TestAllButAReceiversLastNameAreExtraCopies(t *testing.T) {
	both := currentValues
	both.Upstreams = []string{"wifi", "plc"}
	table := newTable(t, []Upstream{{Name: "wifi"}, {Name: "sat", StandbyFor: "wifi"}, {Name: "plc"}}, both,
		Rule{Topic: "#", Upstreams: []string{"sat"}, Thinning: hourly, Continue: true}, Rule{Topic: "#", Upstreams: []string{"wifi"}})
	var extra []string
	for _, m := range table.Up(Publish{Topic: "tank/1"}) {
		if m.ExtraCopy {
			extra = append(extra, m.Upstream+" "+m.Topic)
		}
	}
	if len(extra) != 1 || extra[0] != "wifi now/tank/1" {
		t.Errorf("the extra copies are %q", extra)
	}
}
