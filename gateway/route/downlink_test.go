package route

import (
	"slices"
	"testing"
	"time"
)

func wantDown(t *testing.T, table *Table, upstream string, want map[string]string) {
	t.Helper()
	for remote, want := range want {
		if got, ok := table.Down(upstream, remote); got.Topic != want || ok != (want != "") {
			t.Errorf("%s from %s: got %q, %v, want %q", remote, upstream, got.Topic, ok, want)
		}
	}
}

func TestDownlink(t *testing.T) {
	table := newTable(t, two,
		Rule{Topic: "cmd/secret", Direction: Local},
		Rule{Topic: "cmd/urgent/#", Direction: Down, Upstreams: cloud, Rewrite: "site/{topic}", TTL: time.Minute},
		Rule{Topic: "cmd/#", Direction: Down, Upstreams: cloud, Rewrite: "site/{topic}"},
		Rule{Topic: "set/+/+", Direction: Down, Upstreams: cloud, Rewrite: "by-key/{3}/{2}"},
		Rule{Topic: "hq/#", Direction: Down, Upstreams: cloud, Rewrite: "news/{2..}"},
		Rule{Topic: "time", Direction: Down, Upstreams: cloud},
		allUp,
	)
	if got, want := table.Subscriptions("cloud"), []string{"site/cmd/#", "by-key/+/+", "news/#", "time"}; !slices.Equal(got, want) {
		t.Errorf("subscriptions %q, want %q", got, want)
	}
	wantDown(t, table, "cloud", map[string]string{
		"site/cmd/a/b": "cmd/a/b", "site/cmd": "cmd", "by-key/speed/pump": "set/pump/speed", "news/a//b": "hq/a//b", "news": "hq", "time": "time",
		"site/cmd/secret": "", "cmd/a": "", "other/cmd/a": "", "by-key/a/b/c": "", "by-key/a": "", "unasked": "", "site/cmd/+": "",
	})
	wantDown(t, table, "plc", map[string]string{"time": ""})
	if got, _ := table.Down("cloud", "site/cmd/urgent/stop"); got.TTL != time.Minute {
		t.Errorf("got %+v", got)
	}
}

func TestUpstreamCannotReachDollarTopics(t *testing.T) {
	table := newTable(t, one, Rule{Topic: "#", Direction: Down, Rewrite: "site/{topic}"})
	wantDown(t, table, "cloud", map[string]string{"site/a": "a", "site/$SYS/broker/uptime": "", "site": "", "site/": ""})
}

func TestNothingGoesBackAndOnlyNamedRoutesPassOn(t *testing.T) {
	table := newTable(t, two,
		Rule{Topic: "shared/#", Direction: Both, Upstreams: []string{"cloud", "plc"}},
		Rule{Topic: "own/#", Direction: Both, Upstreams: plc},
		Rule{Topic: "line/#", Direction: Down, Upstreams: plc},
		Rule{Topic: "line/+/count", Upstreams: cloud, Lane: "{2}", Rewrite: "site/{topic}"},
		allUp,
	)
	wantUp(t, table, "", map[string]string{"shared/a": "cloud shared/a shared/a, plc shared/a shared/a", "line/1/count": ""})
	wantUp(t, table, "cloud", map[string]string{"shared/a": "plc shared/a shared/a", "own/a": "", "line/1/count": ""})
	wantUp(t, table, "plc", map[string]string{
		"shared/a": "cloud shared/a shared/a", "line/1/count": "cloud 1 site/line/1/count", "line/1/debug": "", "own/a": "", "other": "",
	})
}

func TestEcho(t *testing.T) {
	commands := Rule{Topic: "cmd/#", Direction: Down}
	remoteCommands := Rule{Topic: "cmd/#", Direction: Down, Rewrite: "site/{topic}"}
	for _, rules := range [][]Rule{
		{{Topic: "a/#", Direction: Both}},
		{{Topic: "cmd/+/reply"}, commands},
		{commands, {Topic: "out/#", Rewrite: "{2..}"}},
		{{Topic: "in/#", Direction: Down, Rewrite: "site-a/{2..}"}, {Topic: "#", Rewrite: "site-{topic}"}},
		{remoteCommands, {Topic: "site/#"}},
	} {
		if !newTable(t, one, rules...).CanEcho("cloud") {
			t.Errorf("%+v can echo", rules)
		}
		if _, err := New(rules, onMQTT3); err == nil {
			t.Errorf("%+v passed on MQTT 3", rules)
		}
	}
	wantRefusal(t, onMQTT3, "topic", `"cmd/x1/reply" would come back`, 1, Rule{Topic: "cmd/+/reply"}, commands)
	for _, rules := range [][]Rule{
		nil,
		{commands},
		{remoteCommands, {Topic: "#", Rewrite: "site/{topic}"}},
		{remoteCommands},
	} {
		if newTable(t, onMQTT3, rules...).CanEcho("cloud") {
			t.Errorf("%+v cannot echo", rules)
		}
	}
}

func TestFaultyDownlink(t *testing.T) {
	down := func(filter, rewrite string) Rule { return Rule{Topic: filter, Direction: Down, Rewrite: rewrite} }
	for _, rule := range []Rule{
		down("a/+", "b"), down("a/+", "b-{2}"), down("a/#", "{topic}/b"), down("a/#", "b/{2}"), down("a/#", "b/{3..}"), down("#", "b{topic}"),
	} {
		wantRefusal(t, one, "rewrite", "cannot be undone", 0, rule)
	}
	wantRefusal(t, one, "topic", "twice", 1, down("cmd/+/reboot", ""), down("cmd/pump/#", ""))
	newTable(t, one, down("cmd/+/reboot", ""), down("cmd/pump/#", ""), down("cmd/#", ""))

	web := []Upstream{{Name: "web", SendOnly: true}}
	wantRefusal(t, web, "direction", "not an MQTT upstream", 0, down("a", ""))
	wantRefusal(t, web, "direction", "not an MQTT upstream", 0, Rule{Topic: "a", Direction: Both})
	table := newTable(t, append(web, one...), Rule{Topic: "#", Direction: Both, Upstreams: []string{"cloud", "web"}})
	wantUp(t, table, "cloud", map[string]string{"a": "web a a"})
	if got := table.Subscriptions("web"); got != nil {
		t.Errorf("subscriptions over HTTP: %q", got)
	}
}
