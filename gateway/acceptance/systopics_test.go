package acceptance

import (
	"regexp"
	"strings"
	"testing"

	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

func latestValues(r *mqtttest.Recorder) map[string]string {
	values := map[string]string{}
	for _, message := range r.Messages() {
		values[message.Topic] = string(message.Payload)
	}
	return values
}

func TestEverySystemTopicOfMosquittoHasItsFormAndItsCount(t *testing.T) {
	t.Parallel()
	// Each broker gets the same traffic, and then the counts that do not depend on the watcher must agree.
	counts := map[string]string{
		"publish/messages/received": "3", "publish/bytes/received": "12", "clients/connected": "2", "clients/disconnected": "1",
		"clients/total": "3", "clients/maximum": "3", "subscriptions/count": "2", "shared_subscriptions/count": "1",
	}
	watch := func(addr string) map[string]string {
		sleeper := mqtttest.Dial(t, addr, wire.V311)
		sleeper.Connect(wire.Connect{ClientID: "sleeper"})
		sleeper.Subscribe(wire.Subscription{Filter: "cmd", QoS: 1}, wire.Subscription{Filter: "$share/all/jobs", QoS: 1})
		sleeper.Disconnect()
		device := mqtttest.Record(t, addr)
		for range 3 {
			device.Publish("reading", "21.5", false)
		}
		dashboard := mqtttest.Record(t, addr, "$SYS/broker/#")
		mqtttest.Eventually(t, "the counts", func() bool {
			values := latestValues(dashboard)
			for name, want := range counts {
				if got := values["$SYS/broker/"+name]; got != want && (name != "subscriptions/count" || got == "") {
					return false
				}
			}
			// The version is the last of layover's retained values to arrive.
			return len(values) >= 45 && values["$SYS/broker/version"] != ""
		})
		return latestValues(dashboard)
	}
	want := watch(mqtttest.StartMosquitto(t, "sys_interval 1").Addr)
	got := watch(gatewaytest.Start(t, `sys_interval = "1s"`).Addr)
	forms := strings.NewReplacer("mosquitto", "layover")
	number, version := regexp.MustCompile(`^\d+`), regexp.MustCompile(`version .*`)
	form := func(value string) string {
		value = version.ReplaceAllString(number.ReplaceAllString(forms.Replace(value), "N"), "version V")
		return regexp.MustCompile(`\d`).ReplaceAllString(value, "d")
	}
	for topic, value := range want {
		if form(got[topic]) != form(value) {
			t.Errorf("%s is %q, and in Mosquitto %q", topic, got[topic], value)
		}
	}
}

func TestSystemTopicsCostNeitherTheLinkNorTheCard(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
	g := gatewaytest.Start(t, `sys_interval = "1s"`, gatewaytest.Upstream(upstream.URL))
	dashboard := mqtttest.Dial(t, g.Addr, wire.V311)
	dashboard.Connect(wire.Connect{ClientID: "dashboard"})
	dashboard.Subscribe(wire.Subscription{Filter: "$SYS/#", QoS: 1})
	for uptimes := 0; uptimes < 3; {
		if mqtttest.Receive[*wire.Publish](dashboard).Topic == "$SYS/broker/uptime" {
			uptimes++
		}
	}
	if seen := upstream.Seen(); len(seen) > 0 {
		t.Errorf("the upstream was sent %v", seen[0].Topic)
	}
	if accepted := regexp.MustCompile(`(?m)^layover_accepted_messages_total.* [1-9].*`).FindString(g.Metrics()); accepted != "" {
		t.Errorf("something was queued: %s", accepted)
	}
}

func TestTheNotificationTopicShowsTheLinkAtBothEnds(t *testing.T) {
	t.Parallel()
	// The default route covers the topic, and must not queue its values.
	s := startSite(t, startCloud(t), `notification_topic = "bridge/state"`, markersStayLocal)
	ends := []*mqtttest.Recorder{mqtttest.Record(t, s.Addr, "bridge/state"), s.cloud.Subscribe("#")}
	await := func(state string) {
		t.Helper()
		for _, end := range ends {
			mqtttest.Eventually(t, "the state "+state, func() bool { return latestValues(end)["bridge/state"] == state })
		}
	}
	await("1")
	s.goOffline()
	await("0")
	s.drain()
	await("1")
	expect(t, "at the upstream", lines(heard(t, s.cloud.Addr, ends[1])), "bridge/state=1", "bridge/state=0", "bridge/state=1")
	s.Stop()
	ends = ends[1:]
	await("0")
	if got := retained(t, s.cloud.Addr, "bridge/#"); got["bridge/state"] != "0" {
		t.Errorf("the upstream retains %v", got)
	}
}

func TestAMosquittoBridgeShowsItsStateAtALayover(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t)
	const state = "$SYS/broker/connection/mast/state"
	dashboard := mqtttest.Record(t, g.Addr, state)
	site := mqtttest.StartMosquitto(t, "connection office", "address "+g.Addr, "remote_clientid mast", "topic # out")
	dashboard.Wait(1)
	stranger := mqtttest.Dial(t, g.Addr, wire.V5)
	stranger.Connect(wire.Connect{ClientID: "stranger", CleanStart: true})
	if reason := stranger.Publish(wire.Publish{Topic: state, Payload: []byte("forged"), QoS: 1}); reason != wire.NotAuthorized {
		t.Errorf("another client's publish got %v", reason)
	}
	site.Kill()
	expect(t, "the states", lines(dashboard.Wait(2)), state+"=1", state+"=0")
}
