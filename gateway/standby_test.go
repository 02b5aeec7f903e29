package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	"layover/gateway/admin/api"
	"layover/internal/linksim"
	"layover/internal/problem"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

func upstreamNamed(status api.Status, name string) *api.Upstream {
	return &status.Upstreams[slices.IndexFunc(status.Upstreams, func(u api.Upstream) bool { return u.Name == name })]
}

const routeToBoth = "[[route]]\ntopic = '#'\nupstream = ['wifi', 'iridium']\npriority = 1"

func TestABrokersCommandsComeDownOnceByEitherLink(t *testing.T) {
	t.Parallel()
	cloud := mqtttest.StartMosquitto(t)
	operator := cloud.Subscribe("status")
	wifi := mqtttest.StartLink(t, cloud.Addr, linksim.Options{})
	g := gatewaytest.Start(t, gatewaytest.Upstream(wifi.URL(), "name = 'wifi'"),
		gatewaytest.Upstream("mqtt://"+cloud.Addr, "name = 'iridium'", "standby_for = 'wifi'", "status_topic = 'status'"),
		"[[route]]\ntopic = 'cmd'\nupstream = ['wifi', 'iridium']\ndirection = 'down'\nttl = '1h'", routeToBoth)
	device := mqtttest.Dial(t, g.Addr, wire.V5)
	device.Connect(wire.Connect{ClientID: "device", CleanStart: true})
	device.Subscribe(wire.Subscription{Filter: "cmd"})
	// Until a subscription is in place, only a retained command reaches the site.
	operator.Publish("cmd", "first", true)
	mqtttest.Receive[*wire.Publish](device)
	operator.Publish("cmd", "", true)
	mqtttest.Receive[*wire.Publish](device)

	for step, by := range []string{"iridium", "wifi", "iridium", "wifi"} {
		// MQTT repeats a command whose acknowledgement is cut off. That leaves ahead of this message.
		device.Publish(wire.Publish{Topic: "done", QoS: 1})
		g.Await("a delivery", func(s api.Status) bool { return upstreamNamed(s, "iridium").Pending == 0 })
		if by == "wifi" {
			wifi.Up()
			g.Run("flush")
		} else {
			wifi.Down()
			g.Await("the loss", func(s api.Status) bool { return !upstreamNamed(s, "wifi").Connected })
			operator.Publish("cmd", "waited", false)
		}
		device.Send(&wire.Publish{Topic: "alarm"})
		if by == "iridium" && string(mqtttest.Receive[*wire.Publish](device).Payload) != "waited" {
			t.Fatal("a command came twice")
		}
		status := g.Await(by+" alone", func(s api.Status) bool {
			return upstreamNamed(s, by).Connected && upstreamNamed(s, by).Pending == 0 && upstreamNamed(s, "wifi").Connected != upstreamNamed(s, "iridium").Connected
		})
		operator.Publish("cmd", fmt.Sprint(step), false)
		if got := mqtttest.Receive[*wire.Publish](device); string(got.Payload) != fmt.Sprint(step) {
			t.Fatalf("in step %d came the command %q", step, got.Payload)
		}
		if clash := gatewaytest.ProblemMessage(status, problem.UpstreamClientIDClash); clash != "" {
			t.Error(clash)
		}
	}
}

func TestAMainUpstreamBehindAPortalIsDown(t *testing.T) {
	t.Parallel()
	var loggedIn atomic.Bool
	portal := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !loggedIn.Load() {
			_, _ = io.WriteString(w, "<!DOCTYPE html><html><body>Welcome to the marina</body></html>")
		}
	}))
	defer portal.Close()
	direct := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer direct.Close()
	g := gatewaytest.Start(t, gatewaytest.Upstream(portal.URL, "name = 'wifi'"), gatewaytest.Upstream(direct.URL, "name = 'iridium'", "standby_for = 'wifi'"),
		"[[route]]\ntopic = '#'\nupstream = ['wifi', 'iridium']")
	device := mqtttest.Dial(t, g.Addr, wire.V5)
	device.Connect(wire.Connect{ClientID: "device", CleanStart: true})
	device.Publish(wire.Publish{Topic: "reading", QoS: 1, Payload: []byte("1")})
	g.Await("the standby to deliver", func(s api.Status) bool { return upstreamNamed(s, "iridium").Delivered == 1 })

	loggedIn.Store(true)
	g.Run("flush")
	g.Await("the standby to hang up", func(s api.Status) bool {
		return upstreamNamed(s, "wifi").Delivered == 1 && !upstreamNamed(s, "iridium").Connected
	})
}
