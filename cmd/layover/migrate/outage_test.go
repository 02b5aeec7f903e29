package migrate

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"layover/gateway/config"
	"layover/gateway/route"
)

// liveWays says in which directions a topic is live.
func liveWays(cfg *config.Config, name string) string {
	var ways []string
	if copies := cfg.Routes.Up(route.Publish{Topic: name}); len(copies) > 0 && copies[0].Live {
		ways = append(ways, "up")
	}
	if down, _ := cfg.Routes.Down("cloud", name); down.Live {
		ways = append(ways, "down")
	}
	return strings.Join(ways, " ")
}

func TestWhatMosquittoForgotDuringAnOutageBecomesLive(t *testing.T) {
	const other = "\nconnection other\naddress other.example.com\n"
	for _, test := range []struct {
		lines, asked, ifKept, ifDropped, warning string
	}{
		{lines: "topic a/# in 1"},
		{lines: "topic a/# both 2\ncleansession false"},
		{lines: "topic a/# both 1\nbridge_protocol_version mqttv50", ifKept: "down", ifDropped: "down"},
		{lines: "topic a/# both 1\nbridge_protocol_version mqttv50\nbridge_session_expiry_interval 3600"},
		{lines: "topic a/# in", ifKept: "down", ifDropped: "down"},
		{lines: "cleansession true\ntopic a/# in 1", ifKept: "down", ifDropped: "down"},
		{lines: "topic a/#", asked: "3 QoS 0", ifDropped: "up"},
		{lines: "topic a/# both 1\ncleansession true", asked: "3 cleansession true", ifKept: "down", ifDropped: "up down"},
		{lines: "topic a/# both 1\ncleansession true\nlocal_cleansession false", ifKept: "down", ifDropped: "down"},
		{lines: "topic a/# both 1\nlocal_cleansession true", asked: "3 local_cleansession true", ifDropped: "up"},
		{lines: "topic a/# both 0\nqueue_qos0_messages true", ifKept: "down", ifDropped: "down"},
		{lines: "topic # out 0\ntopic a/# out 1", asked: "3 QoS 0"},
		{lines: "topic # in 1\ntopic a/# in 0"},
		{lines: "topic # in 0\ntopic a/c in 1", ifKept: "down", ifDropped: "down"},
		{lines: "topic a/# in 1" + other + "topic a/# in 0", ifKept: "down", ifDropped: "down", warning: "only while connected"},
		{lines: "topic a/# out 0" + other + "topic a/# out 1", asked: "3 QoS 0", warning: "kept through an outage"},
		{lines: "topic spBv1.0/#\ntopic a/#", asked: "3 QoS 0, 4 QoS 0", ifDropped: "up", warning: "Sparkplug"},
		{lines: "topic a/#\nbridge_psk 00"},
	} {
		path := write(t, filepath.Join(t.TempDir(), "m.conf"), bridge+test.lines)
		for choice, want := range map[Outage]string{Keep: test.ifKept, Drop: test.ifDropped} {
			var asked []string
			result, err := File(path, on20(func(lines []Note) ([]Outage, error) {
				for _, line := range lines {
					asked = append(asked, fmt.Sprint(line.Line, " ", line.Reason))
				}
				return Always(choice)(lines)
			}))
			if err != nil {
				t.Fatal(err)
			}
			if got := liveWays(load(t, result), "a/b"); got != want || strings.Join(asked, ", ") != test.asked {
				t.Errorf("%q with %s: asked about %q, and live %q; want %q and %q:\n%s", test.lines, choice, asked, got, test.asked, want, result.TOML)
			}
			if test.warning != "" && choice == Drop {
				wantReview(t, result.Notes, "topic", test.warning)
			}
		}
	}
}

func TestWithoutADecisionThereIsNoResult(t *testing.T) {
	undecided := errors.New("undecided")
	path := write(t, filepath.Join(t.TempDir(), "m.conf"), bridge+"topic a/#")
	if result, err := File(path, on20(func([]Note) ([]Outage, error) { return nil, undecided })); result != nil || !errors.Is(err, undecided) {
		t.Errorf("got %v and %v", result, err)
	}
}
