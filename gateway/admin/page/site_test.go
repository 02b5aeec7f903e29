package page_test

import (
	"bytes"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"layover/gateway/admin/api"
	"layover/internal/linksim"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

func TestMain(m *testing.M) { gatewaytest.Main(m) }

// site is the real program, a link, and a cloud that rejects a message with "bad" in its topic or payload, and does
// not authorise a topic that ends with "forbidden".
type site struct {
	*gatewaytest.Gateway
	t     *testing.T
	cloud *mqtttest.Upstream
	link  *linksim.Link
	// lenient makes the cloud accept everything.
	lenient atomic.Bool
}

// startSite takes further lines of configuration, which follow those of the upstream.
func startSite(t *testing.T, config ...string) *site {
	t.Helper()
	s := &site{t: t}
	s.cloud = mqtttest.StartUpstream(t, mqtttest.Script{Publish: func(peer *mqtttest.Peer, message *wire.Publish) {
		switch strict := !s.lenient.Load(); {
		case strict && strings.HasSuffix(message.Topic, "forbidden"):
			peer.Answer(message.ID, wire.NotAuthorized)
		case strict && (strings.Contains(message.Topic, "bad") || bytes.Contains(message.Payload, []byte("bad"))):
			peer.Answer(message.ID, wire.TopicNameInvalid)
		default:
			peer.Accept(message)
		}
	}})
	var err error
	if s.link, err = linksim.Start(s.cloud.Addr, linksim.Options{}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.link.Close)
	s.Gateway = gatewaytest.Start(t, gatewaytest.Upstream(s.link.URL(), `name = "cloud"`), strings.Join(config, "\n"))
	return s
}

func (s *site) plainLink() string { return "http://" + s.AdminAddr + "/" }

func (s *site) tokenLink() string { return strings.TrimSpace(s.Run("page")) }

type device struct {
	t      *testing.T
	client *mqtttest.Client
}

func (s *site) connect(clientID string) device {
	s.t.Helper()
	client := mqtttest.Dial(s.t, s.Addr, wire.V5)
	if answer := client.Connect(wire.Connect{Version: wire.V5, ClientID: clientID, CleanStart: true}); answer.Reason != wire.Success {
		s.t.Fatalf("connecting: %v", answer.Reason)
	}
	return device{s.t, client}
}

func (d device) publish(topic, payload string) {
	d.t.Helper()
	if reason := d.client.Publish(wire.Publish{Topic: topic, Payload: []byte(payload), QoS: 1}); reason >= wire.UnspecifiedError {
		d.t.Fatalf("publishing: %v", reason)
	}
}

func (d device) publishMany(topic string, count int) {
	d.t.Helper()
	for n := range count {
		d.publish(topic, fmt.Sprint(n))
	}
}

// park has a message rejected, between two that are accepted, so that the gateway blames the message and not the cloud.
func (s *site) park(d device, topic, payload string) {
	s.t.Helper()
	before := s.PollStatus().Parked
	d.publish("fine", "before")
	d.publish(topic, payload)
	d.publish("fine", "after")
	mqtttest.Eventually(s.t, "a message to be parked", func() bool { return s.PollStatus().Parked > before })
}

// parkMany parks count messages on a topic, which must not have "bad" in it.
func (s *site) parkMany(d device, topic string, count int) {
	s.t.Helper()
	want := s.PollStatus().Parked + uint64(count)
	for n := range count {
		d.publish(topic, "fine")
		d.publish(topic, fmt.Sprint("bad ", n))
	}
	d.publish(topic, "fine")
	s.Await("the messages to be parked", func(status api.Status) bool { return status.Parked == want })
}

// leaveSession has a client subscribe, and go away.
func (s *site) leaveSession(clientID, filter string) {
	s.t.Helper()
	client := mqtttest.Dial(s.t, s.Addr, wire.V5)
	client.Connect(wire.Connect{Version: wire.V5, ClientID: clientID, SessionExpiry: wire.NeverExpires})
	client.Subscribe(wire.Subscription{Filter: filter, QoS: 1})
	client.Disconnect()
}

func (s *site) awaitDelivery(topic, payload string) {
	s.t.Helper()
	mqtttest.Eventually(s.t, fmt.Sprintf("%.80q on %q", payload, topic), func() bool {
		for _, arrival := range s.cloud.Accepted() {
			if arrival.Topic == topic && string(arrival.Payload) == payload {
				return true
			}
		}
		return false
	})
}
