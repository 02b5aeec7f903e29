package migrate

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"layover/gateway/route"
	"layover/mqtt/topic"
)

// modelLine is a topic line. The functions on it say what Mosquitto does, without the code under test.
type modelLine struct{ pattern, direction, local, remote string }

// modelCarry gives a topic's name on the other side of a bridge, or "".
func modelCarry(lines []modelLine, name string, down bool) (carried string) {
	for _, l := range lines {
		from, to, skip := l.local, l.remote, "in"
		if down {
			from, to, skip = l.remote, l.local, "out"
		}
		switch {
		case l.direction == skip || !topic.Match(from+l.pattern, name):
		case from+to != "":
			return to + strings.TrimPrefix(name, from)
		default:
			carried = name
		}
	}
	return carried
}

func allTopics() []string {
	topics := []string{"a", "b", "c", "r", "$s"}
	for i := 0; strings.Count(topics[i], "/") < 3; i++ {
		for _, level := range []string{"a", "b", "c"} {
			topics = append(topics, topics[i]+"/"+level)
		}
	}
	// Mosquitto and layover name a prefix itself differently, when it matches as the parent of #.
	return slices.DeleteFunc(topics, func(name string) bool { return slices.Contains([]string{"a", "r", "$s", "r/b"}, name) })
}

func TestRoutesNeverCarryMoreAndSayWhenTheyCarryLess(t *testing.T) {
	random, dir, topics := rand.New(rand.NewPCG(1, 2)), t.TempDir(), allTopics()
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	exact := 0
	const rounds = 800
	for range rounds {
		bridges, conf := map[string][]modelLine{}, ""
		for _, name := range []string{"x", "y", "z"}[:1+random.IntN(5)/2] {
			conf += fmt.Sprintf("connection %s\naddress h\nbridge_protocol_version %s\n", name, pick("mqttv50", "mqttv50", "mqttv311"))
			for range 1 + random.IntN(3) {
				l := modelLine{pick("#", "a/#", "b/#", "+/b", "a/+/#", "+/+/c", "b", "b/c", "c/#", "+/#", "+"), pick("out", "out", "in", "both"),
					pick("", "", "", "a/", "$s/"), pick("", "", "r/", "r/b/")}
				bridges[name] = append(bridges[name], l)
				conf += strings.ReplaceAll(fmt.Sprintf("topic %s %s 1 '%s' '%s'\n", l.pattern, l.direction, l.local, l.remote), "''", `""`)
			}
		}
		conf = strings.ReplaceAll(conf, "'", "")
		lines, _ := parse("m.conf", conf)
		result, err := translate("m.conf", lines, on20(Always(Keep)))
		if err != nil {
			t.Fatalf("%v in:\n%s", err, conf)
		}
		cfg, err := loadIn(t, dir, result)
		if err != nil {
			t.Fatalf("%v in:\n%s\nfrom:\n%s", err, result.TOML, conf)
		}
		lossless := len(needingReview(result.Notes)) == 0
		if lossless {
			exact++
		}
		compare := func(what, got, want string) {
			if got != want && (got != "" || lossless) {
				t.Fatalf("%s becomes %q, and in Mosquitto %q:\n%s\nfrom:\n%s", what, got, want, result.TOML, conf)
			}
		}
		up := func(name, origin string) {
			for bridge, lines := range bridges {
				got, want := "", modelCarry(lines, name, false)
				for _, m := range cfg.Routes.Up(route.Publish{Topic: name, Origin: origin}) {
					if m.Upstream == bridge {
						got = m.Topic
					}
				}
				if bridge == origin {
					want = ""
				}
				compare(fmt.Sprintf("%s from %q up to %s", name, origin, bridge), got, want)
			}
		}
		for _, name := range topics {
			up(name, "")
			for bridge, lines := range bridges {
				var got route.Downlink
				if slices.ContainsFunc(cfg.Routes.Subscriptions(bridge), func(filter string) bool { return topic.Match(filter, name) }) {
					got, _ = cfg.Routes.Down(bridge, name)
				}
				compare(name+" down from "+bridge, got.Topic, modelCarry(lines, name, true))
				if slices.Contains(topics, got.Topic) {
					up(got.Topic, bridge)
				}
			}
		}
	}
	if exact < rounds/4 {
		t.Errorf("only %d of %d were translated exactly", exact, rounds)
	}
}

func TestCoveredLinesMakeNoRoutes(t *testing.T) {
	result, cfg := migrated(t, bridge, "topic a/#", "topic a/b/+ out 1", "topic a/#")
	if routes := cfg.Routes.Describe(); len(routes) != 2 || routes[1].Direction != route.Local || len(result.Notes) > 0 {
		t.Errorf("wanted one route, and one to keep the rest local:\n%s", result.TOML)
	}
}

func TestPartOfASparkplugNodeIsNotWidened(t *testing.T) {
	result, cfg := migrated(t, bridge, "topic spBv1.0/+/NDATA/#", "topic meters/#")
	wantReview(t, result.Notes, "topic spBv1.0", "Sparkplug")
	if len(cfg.Routes.Up(route.Publish{Topic: "spBv1.0/g/NBIRTH/n"})) > 0 || len(cfg.Routes.Up(route.Publish{Topic: "meters/1"})) == 0 {
		t.Errorf("wanted only meters to go up:\n%s", result.TOML)
	}
}
