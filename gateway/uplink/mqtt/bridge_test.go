package mqtt

import (
	"slices"
	"testing"

	"layover/internal/problem"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
	"layover/queue"
)

func TestABridgeGoesBothWaysOnMQTT3(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"3.1", "3.1.1"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			broker, box := mqtttest.StartMosquitto(t), &inbox{}
			cloud := broker.Subscribe("#")
			s := newSite(t, broker.URL)
			s.options.Protocol, s.options.Downlink, s.options.TryPrivate = protocol, box.downlink("both/#"), true
			s.options.Downlink.CanEcho = true
			s.start()
			s.awaitSubscribed("both/#")
			s.enqueue(queue.Message{Topic: "both/up", Payload: []byte("same")})
			s.drain(0)
			cloud.Publish("both/state", "same", true)
			cloud.Publish("both/state", "same", false)
			got := box.wait(t, 2)
			if !slices.Equal(topics(got), []string{"both/state", "both/state"}) || !got[0].Retain || got[1].Retain {
				t.Errorf("got %+v, want no echo and the retain flags as published", got)
			}
		})
	}
}

func TestAnUpstreamThatRefusesBridges(t *testing.T) {
	t.Parallel()
	for name, acceptEchoes := range map[string]bool{"brings nothing down": false, "is subscribed to if echoes are accepted": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upstream := mqtttest.StartUpstream(t, mqtttest.Script{Connect: func(p *mqtttest.Peer) {
				if p.Bridge || p.Version == wire.V5 {
					p.Refuse(wire.V311, wire.UnsupportedVersion)
				} else {
					p.Welcome()
				}
			}})
			s := newSite(t, upstream.URL)
			s.options.Downlink, s.options.TryPrivate, s.options.AcceptEchoes = (&inbox{}).downlink("both/#"), true, acceptEchoes
			s.options.Downlink.CanEcho = true
			s.enqueue(queue.Message{Topic: "both/up"})
			s.start()
			s.drain(0)
			if acceptEchoes {
				s.awaitSubscribed("both/#")
			} else {
				s.awaitProblem(problem.SubscriptionWouldEcho)
			}
		})
	}
}

func TestAStatusThatNeverChangesGoesOnceOnAConnection(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
	s := newSite(t, upstream.URL)
	s.options.Status = statusOn("state")
	s.options.Status.Once, s.options.Status.Interval = true, 1
	s.start()
	for range 3 {
		s.publish(1, 1)
		s.drain(0)
	}
	if sent := on("state", upstream.Seen()); len(sent) != 1 {
		t.Errorf("it went %d times", len(sent))
	}
}
