package migrate

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
)

// These run Mosquitto on a configuration, and the real program on what it makes of that, and compare the two.

// startMigrated runs "layover migrate", "check" and "run". The configuration has its listener at the gateway's Addr.
func startMigrated(t *testing.T, conf string) *gatewaytest.Gateway {
	t.Helper()
	g := gatewaytest.New(t)
	host, port, _ := net.SplitHostPort(g.Addr)
	result := g.Run("migrate", "--outage", "keep", g.WriteFile("mosquitto.conf", fmt.Sprintf("listener %s %s\n%s", port, host, conf)))
	g.WriteFile("layover.toml", fmt.Sprintf("data_dir = %q\n%s\n[admin]\nlisten = \"\"\n", g.DataDir, result))
	g.Run("check", "--user", "")
	g.Start()
	return g
}

var probes = []string{
	"sensors/1/temp", "sensors/1/hum", "sensors/secret/temp", "private/x", "cmd/door", "cmd/a/b", "state", "alarm", "home/lamp", "$private/x",
	"site/cmd/door", "site/sensors/1/temp", "site/state", "site/lamp", "all/clock", "fleet/state",
}

// traffic publishes every probe on both sides, and gives all that crossed. Every bridge carries mark/up and mark/down.
func traffic(t *testing.T, siteAddr string, upstream *mqtttest.Mosquitto) (crossed []string) {
	t.Helper()
	ends := map[string]*mqtttest.Recorder{"up": upstream.Subscribe("#", "$private/#"), "down": mqtttest.Record(t, siteAddr, "#", "$private/#")}
	senders := map[string]*mqtttest.Recorder{"up": ends["down"], "down": ends["up"]}
	// A mark follows the probes, so that its arrival shows that they have had their chance.
	mark := func(payload string) {
		for _, way := range []string{"up", "down"} {
			mqtttest.Eventually(t, "the bridge to carry a mark "+way, func() bool {
				senders[way].Publish("mark/"+way, payload, false)
				return slices.ContainsFunc(ends[way].Messages(), func(m mqtttest.Received) bool {
					return m.Topic == "mark/"+way && string(m.Payload) == payload
				})
			})
		}
	}
	mark("connected")
	for way, sender := range senders {
		for _, name := range probes {
			sender.Publish(name, way+" "+name, way == "up" && name == "state")
		}
	}
	mark("sent")
	mark("settled")
	for way, end := range ends {
		for _, m := range end.Messages() {
			// What an end published itself is seen once under its own name. Anything more is an echo.
			if !strings.HasPrefix(m.Topic, "mark/") {
				crossed = append(crossed, fmt.Sprintf("seen %s: %s as %s, retain %v", way, m.Payload, m.Topic, m.Retain))
			}
		}
	}
	slices.Sort(crossed)
	return crossed
}

func TestBridgesCarryWhatTheyDoInMosquitto(t *testing.T) {
	const marks = "topic mark/up out 1\ntopic mark/down in 1\n"
	for name, lines := range map[string]string{
		"a few topics": marks + "# Readings only.\ntopic sensors/+/temp out 1 # not the rest\ntopic alarm\ntopic cmd/# in 1\n",
		"prefixes, with Windows line ends": strings.ReplaceAll(marks+"bridge_protocol_version mqttv311\nremote_username site\nremote_password a #b \n"+
			"topic sensors/# out 1 \"\" site/\ntopic cmd/#  in  1  \"\"  site/\ntopic \"\" out 2 state fleet/state\ntopic # in 0 time/ all/\n", "\n", "\r\n"),
		"everything both ways":     "topic # both 1\n",
		"a tree both ways, MQTT 5": marks + "bridge_protocol_version mqttv50\ntopic # both 1 home/ site/\n",
		"no retain, MQTT 3.1":      marks + "bridge_protocol_version mqttv31\nbridge_outgoing_retain false\ntopic state out 1\ntopic temp OUT 1 sensors/1/ t_\n",
		"a later line renames":     marks + "topic sensors/# out 1\ntopic +/temp out 1 sensors/ temperatures/\ntopic $private/# out 1\n",
		"failover":                 marks + "topic sensors/# out 1\nrestart_timeout 1\n",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			conf := func(upstream *mqtttest.Mosquitto) string {
				addresses := upstream.Addr
				if name == "failover" {
					addresses = mqtttest.FreeAddr(t) + " " + addresses
				}
				return "connection cloud\naddress " + addresses + "\nremote_clientid mast\nnotifications false\n" + lines
			}
			upstream := mqtttest.StartMosquitto(t)
			want := traffic(t, mqtttest.StartMosquitto(t, conf(upstream)).Addr, upstream)
			if len(want) <= 2*len(probes) {
				t.Fatalf("nothing crossed Mosquitto's own bridge: %q", want)
			}

			// Mosquitto itself takes no tabs, but people paste them.
			upstream = mqtttest.StartMosquitto(t)
			g := startMigrated(t, "allow_anonymous true\n"+strings.ReplaceAll(conf(upstream), "topic ", "\ttopic\t"))
			if got := traffic(t, g.Addr, upstream); !slices.Equal(got, want) {
				t.Errorf("only with layover: %q\nonly with Mosquitto: %q\n%d against %d in all", except(got, want), except(want, got), len(got), len(want))
			}
			if !strings.Contains(upstream.Log(), " as mast ") {
				t.Errorf("the client id was not kept:\n%s", upstream.Log())
			}
		})
	}
}

func except(all, others []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(text string) bool { return slices.Contains(others, text) })
}

func TestDebiansStockConfiguration(t *testing.T) {
	t.Parallel()
	mqtttest.Require(t, "mosquitto")
	stock, err := os.ReadFile("/etc/mosquitto/mosquitto.conf")
	if err != nil || !strings.Contains(string(stock), "include_dir /etc/mosquitto/conf.d") {
		t.Skip("Debian's mosquitto package is not installed")
	}
	g := gatewaytest.New(t)
	// This machine's own additions are no part of it.
	conf := g.WriteFile("mosquitto.conf", strings.ReplaceAll(string(stock), "/etc/mosquitto/conf.d", t.TempDir()))
	result := g.Try("migrate", conf)
	if result.Code != 0 || !strings.Contains(result.Stderr, ": persistence true: ") || strings.Contains(result.Stderr, "Review") {
		t.Fatalf("%+v", result)
	}
	g.WriteFile("layover.toml", result.Stdout)
	report := g.Run("check", "--user", "", "--data-dir", g.DataDir)
	if !strings.Contains(report, "mqtt://127.0.0.1:1883 admits anyone") || !strings.Contains(report, "there is no upstream") {
		t.Errorf("check says:\n%s", report)
	}
	if result := g.Try("migrate", conf+".missing"); result.Code != 2 || result.Stdout != "" {
		t.Errorf("for a missing file: %+v", result)
	}
}
