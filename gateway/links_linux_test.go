package gateway_test

import (
	"fmt"
	"math"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"layover/gateway/admin/api"
	"layover/internal/problem"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/internal/testrig/netnstest"
	"layover/mqtt/wire"
)

// withStubResolver makes a mount namespace look like a machine with systemd-resolved, and then runs a program with no
// capabilities. Its first argument is the stub's resolv.conf.
const withStubResolver = `mount --bind "$0" /etc/resolv.conf && mount -t tmpfs tmpfs /run && mkdir -p /run/systemd/resolve &&
printf 'nameserver 10.1.0.1\nnameserver 10.2.0.1\n' > /run/systemd/resolve/resolv.conf &&
exec setpriv --no-new-privs --bounding-set=-all --inh-caps=-all "$@"`

// serveNames answers queries from one subnet with the office's address, and counts all queries.
func serveNames(t *testing.T, in *netnstest.Namespace, address, subnet string) *atomic.Int32 {
	socket := netnstest.Inside(in, func() (net.PacketConn, error) { return net.ListenPacket("udp", address+":53") })
	t.Cleanup(func() { socket.Close() })
	queries := new(atomic.Int32)
	go func() {
		for query := make([]byte, 1500); ; {
			n, from, err := socket.ReadFrom(query)
			if err != nil {
				return
			}
			queries.Add(1)
			if strings.HasPrefix(from.String(), subnet) {
				_, _ = socket.WriteTo(mqtttest.AnswerQuery(query[:n], func(string) netip.Addr { return netip.MustParseAddr("10.9.0.1") }), from)
			}
		}
	}()
	return queries
}

func clientInside(t *testing.T, in *netnstest.Namespace, g *gatewaytest.Gateway, id string) *mqtttest.Client {
	client := mqtttest.NewClient(t, netnstest.Inside(in, func() (net.Conn, error) { return net.Dial("tcp", g.Addr) }), wire.V5)
	client.Connect(wire.Connect{ClientID: id, CleanStart: true})
	return client
}

// TestTrafficKeepsToItsInterfaceAndIsCountedAsTheInterfaceCountsIt has a boat leave port and return. Its best route is by a
// third link, which no upstream names.
func TestTrafficKeepsToItsInterfaceAndIsCountedAsTheInterfaceCountsIt(t *testing.T) {
	t.Parallel()
	boatNet, shore := netnstest.New(t), netnstest.New(t)
	mqtttest.Require(t, "setpriv")
	boatNet.Join(shore, "wlan0", "10.1.0")
	boatNet.Join(shore, "ppp0", "10.2.0")
	boatNet.Join(shore, "eth0", "10.3.0")
	const routeByWiFi = "route add default via 10.1.0.1 metric 2"
	boatNet.IP("route add default via 10.3.0.1 metric 1", routeByWiFi, "route add default via 10.2.0.1 metric 3")
	shore.IP("address add 10.9.0.1/32 dev lo")
	askedStub := serveNames(t, boatNet, "127.0.0.53", "")
	serveNames(t, shore, "10.1.0.1", "10.1.0.")
	askedBySatellite := serveNames(t, shore, "10.2.0.1", "10.2.0.")

	office := gatewaytest.New(t, "[office]\n[[listener]]\nurl = 'mqtts://10.9.0.1:8883'", gatewaytest.Upstream("mqtt://127.0.0.1:9"))
	office.Wrapper = shore.Wrapper()
	office.Start()
	url := strings.TrimSpace(office.Run("invite", "boat", "--address", "office.example:8883"))
	g := gatewaytest.New(t,
		gatewaytest.Upstream(url, "name = 'wifi'", "interface = 'wlan0'", "batch_delay = '0s'"),
		gatewaytest.Upstream(url, "name = 'iridium'", "interface = 'ppp0'", "standby_for = 'wifi'", "dial_every = '1h'", "data_cap = '1MB/month'"),
		gatewaytest.Upstream(url, "name = 'absent'", "interface = 'wwan0'"),
		"[[route]]\ntopic = 'cmd/#'\nupstream = ['wifi', 'iridium']\ndirection = 'down'",
		"[[route]]\ntopic = 'alarm'\nupstream = ['wifi', 'iridium']\npriority = 5",
		"[[route]]\ntopic = '#'\nupstream = ['wifi', 'iridium']")
	g.Wrapper = append(boatNet.Wrapper(), mqtttest.Require(t, "unshare"), "--mount", "sh", "-c", withStubResolver, g.WriteFile("stub", "nameserver 127.0.0.53\n"))
	g.Start()
	g.Wrapper = nil // commands go by the data directory's socket

	sensor, actuator, operator := clientInside(t, boatNet, g, "sensor"), clientInside(t, boatNet, g, "actuator"), clientInside(t, shore, office, "operator")
	actuator.Subscribe(wire.Subscription{Filter: "cmd/#"})
	published := uint64(0)
	publish := func(topic string, count int) {
		for range count {
			published++
			sensor.Publish(wire.Publish{Topic: topic, QoS: 1, Payload: fmt.Append(nil, published*7919)})
		}
	}
	command := func(text string) {
		operator.Publish(wire.Publish{Topic: "sites/boat/cmd/x", QoS: 1, Payload: []byte(text)})
	}
	expectCommand := func(text string) {
		t.Helper()
		if got := mqtttest.Receive[*wire.Publish](actuator); string(got.Payload) != text {
			t.Fatalf("got the command %q in place of %q", got.Payload, text)
		}
	}
	var status api.Status
	await := func(what string, holds func(wifi, iridium *api.Upstream) bool) {
		t.Helper()
		mqtttest.Eventually(t, what, func() bool {
			status = g.Status()
			return holds(upstreamNamed(status, "wifi"), upstreamNamed(status, "iridium"))
		})
	}
	inPort := func(wifi, iridium *api.Upstream) bool {
		return wifi.Connected && wifi.Delivered == published && !iridium.Connected && iridium.Pending == 0
	}
	callIsOver := func(_, iridium *api.Upstream) bool { return !iridium.Connected && iridium.Pending == 0 }

	await("the Wi-Fi", inPort)
	publish("reading", 100)
	await("the readings in port", inPort)
	command("in port")
	expectCommand("in port")
	mqtttest.Eventually(t, "the command's acknowledgement", func() bool { return office.Status().Sessions.Pending == 0 })

	boatNet.IP("link set wlan0 down")
	publish("reading", 50)
	publish("alarm", 1)
	await("the first call", callIsOver)
	command("at sea")
	publish("alarm", 1)
	expectCommand("at sea")
	// With its acknowledgements lost for a while, the boat sends packets again.
	shore.IP("route add blackhole 10.2.0.2/32")
	before, _ := boatNet.Counters("ppp0")
	publish("alarm", 1)
	mqtttest.Eventually(t, "resends", func() bool {
		sent, _ := boatNet.Counters("ppp0")
		return sent > before+300
	})
	shore.IP("route delete blackhole 10.2.0.2/32")
	await("the second call", callIsOver)
	if delivered := upstreamNamed(status, "wifi").Delivered; delivered != 100 {
		t.Errorf("with its interface down, wifi has delivered %d", delivered-100)
	}

	boatNet.IP("link set wlan0 up", routeByWiFi)
	g.Run("flush", "wifi")
	await("the return", inPort)
	command("back")
	expectCommand("back")

	await("the counts", inPort)
	for name, device := range map[string]string{"wifi": "wlan0", "iridium": "ppp0"} {
		sent, received := boatNet.Counters(device)
		counted := upstreamNamed(status, name).Wire
		off := float64(counted.Sent+counted.Received)/float64(sent+received) - 1
		t.Logf("%s: counted %d sent and %d received, and %s has %d and %d: %+.1f%%", name, counted.Sent, counted.Received, device, sent, received, 100*off)
		if math.Abs(off) > 0.05 {
			t.Errorf("the count of %s is off by more than 5%%", name)
		}
	}
	if sent, _ := boatNet.Counters("eth0"); sent > 0 || askedStub.Load() > 0 || askedBySatellite.Load() == 0 {
		t.Errorf("%d bytes left by eth0; the stub had %d queries, and the satellite's name server %d", sent, askedStub.Load(), askedBySatellite.Load())
	}
	if absent := upstreamNamed(status, "absent"); absent.Connected || !strings.Contains(absent.LastError, "there is no interface wwan0") {
		t.Errorf("with no interface, the state is %+v", absent)
	}
	for _, end := range []api.Status{status, office.Status()} {
		if clash := gatewaytest.ProblemMessage(end, problem.SiteNameClash); clash != "" {
			t.Error(clash)
		}
	}
}
