package mqtt

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"layover/gateway/uplink/judge"
	"layover/internal/linksim"
	"layover/internal/problem"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
	"layover/queue"
)

func TestOversizeMessageThatMosquittoHangsUpOnIsParkedAlone(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		broker := mqtttest.StartMosquitto(t, "max_packet_size 10000")
		subscriber := broker.Subscribe("#")
		s := newSite(t, broker.URL)
		s.options.Protocol = protocol
		s.publish(1, 30)
		s.enqueue(queue.Message{Lane: deviceTopic(0), Topic: "poison", Payload: make([]byte, 200_000)})
		s.publish(1, 500)
		s.start()
		s.drain(1)
		s.wantParked("poison", "upstream")
		s.audit(recorded(t, subscriber), noGaps)
	})
}

func TestPoisonIsParkedAlone(t *testing.T) {
	t.Parallel()
	ways := map[string]struct {
		refuse func(*mqtttest.Peer)
		order  order
		reason string
	}{
		"hang-up":      {(*mqtttest.Peer).HangUp, noGaps, judge.HungUpReason},
		"no reason":    {func(p *mqtttest.Peer) { p.Dismiss(wire.UnspecifiedError) }, noGaps, judge.HungUpReason},
		"by a rule":    {func(p *mqtttest.Peer) { p.Dismiss(administrativeAction) }, noGaps, judge.HungUpReason},
		"late hang-up": {func(p *mqtttest.Peer) { p.Mute(); time.AfterFunc(300*time.Millisecond, p.HangUp) }, noGaps, judge.HungUpReason},
		"silence":      {(*mqtttest.Peer).Mute, noGaps, judge.SilentReason},
		"no ack":       {func(*mqtttest.Peer) {}, gapsAllowed, judge.IgnoredReason},
	}
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			forProtocols(t, func(t *testing.T, protocol string) {
				upstream := mqtttest.StartUpstream(t, mqtttest.Script{Publish: func(p *mqtttest.Peer, m *wire.Publish) {
					if m.Topic == "poison" {
						way.refuse(p)
					} else {
						p.Accept(m)
					}
				}})
				s := newSite(t, upstream.URL)
				s.options.Protocol, s.timing.skippedAck = protocol, 300*time.Millisecond
				if name == "silence" {
					s.timing.silence, s.timing.slowestRate = time.Second, 100_000
				}
				s.publish(5, 400)
				s.enqueue(queue.Message{Lane: deviceTopic(0), Topic: "poison"})
				s.publish(5, 599)
				s.start()
				s.await("the poison to be parked", func() bool {
					if s.ledger().Pending == 1 { // it is parked only once another has been accepted after it
						s.publish(1, 1)
					}
					return s.ledger().Parked > 0
				})
				s.drain(1)
				s.wantParked("poison", way.reason)
				s.audit(upstream.Accepted(), way.order)
			})
		})
	}
}

func TestDisconnectForOneMessagesQuotaHoldsUpNoOtherLane(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{Publish: func(p *mqtttest.Peer, m *wire.Publish) {
		if m.Topic == "poison" {
			p.Dismiss(wire.QuotaExceeded)
		} else {
			p.Accept(m)
		}
	}})
	s := newSite(t, upstream.URL)
	s.enqueue(queue.Message{Topic: "poison"})
	s.publish(5, 50)
	s.start()
	s.await("the other lanes to drain", func() bool { return s.ledger().Delivered == 50 })
	if ledger := s.ledger(); ledger.Pending != 1 {
		t.Errorf("the message should still wait, and the ledger is %+v", ledger)
	}
}

// A reset can discard the acknowledgements of the messages ahead of the poison.
func TestPoisonIsFoundWhenAcknowledgementsAreLostWithIt(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{Publish: func(p *mqtttest.Peer, m *wire.Publish) {
		if strings.HasPrefix(m.Topic, "poison") {
			p.HangUp()
			return
		}
		p.Keep(m)
		time.AfterFunc(20*time.Millisecond, func() { p.Answer(m.ID, wire.Success) })
	}})
	s := newSite(t, upstream.URL)
	s.publish(2, 10)
	s.enqueue(queue.Message{Lane: deviceTopic(0), Topic: "poison/0"}, queue.Message{Lane: deviceTopic(1), Topic: "poison/1"})
	s.publish(2, 100)
	s.start()
	s.drain(2)
	s.wantParked("poison/0", judge.HungUpReason)
	s.wantParked("poison/1", judge.HungUpReason)
	s.audit(upstream.Accepted(), noGaps)
}

func TestCutsParkNothing(t *testing.T) {
	t.Parallel()
	lifetimes := map[string]func(*rand.Rand) time.Duration{
		"brief":     func(r *rand.Rand) time.Duration { return time.Duration(r.ExpFloat64() * float64(60*time.Millisecond)) },
		"random":    func(r *rand.Rand) time.Duration { return time.Duration(r.ExpFloat64() * float64(400*time.Millisecond)) },
		"clockwork": func(*rand.Rand) time.Duration { return 470 * time.Millisecond },
	}
	for name, lifetime := range lifetimes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(3, 4))
			var healed atomic.Bool
			upstream := mqtttest.StartUpstream(t, mqtttest.Script{Connect: func(p *mqtttest.Peer) {
				p.Welcome()
				if !healed.Load() {
					time.AfterFunc(lifetime(random), p.HangUp)
				}
			}})
			s := newSite(t, mqtttest.StartLink(t, upstream.Addr, linksim.Options{RoundTrip: 50 * time.Millisecond}).URL())
			s.options.LaneWindow = 1 // so that every cut finds a message alone
			s.start()
			s.await("many cuts", func() bool {
				if s.ledger().Pending < 2 {
					s.publish(1, 10)
				}
				return len(upstream.Peers()) > 15
			})
			healed.Store(true)
			s.drain(0)
			s.audit(upstream.Accepted(), noGaps)
		})
	}
}

func TestHangingUpOnEverythingParksNothing(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{Publish: func(p *mqtttest.Peer, _ *wire.Publish) { p.HangUp() }})
	s := newSite(t, upstream.URL)
	s.options.Protocol = "3.1.1"
	s.publish(1, 20)
	s.start()
	s.await("three messages to have been tried", func() bool {
		tried := map[string]bool{}
		for _, a := range upstream.Seen() {
			tried[string(a.Payload)] = true
		}
		return len(tried) >= 3
	})
	if ledger := s.ledger(); ledger.Pending != 20 {
		t.Errorf("the ledger is %+v", ledger)
	}
}

// newFlappingSite is on a link that cuts each connection at the same age, until heal is called. It must be used in
// simulated time, since on a busy machine a connection would be over before the uplink had used it.
func newFlappingSite(t *testing.T, shape linksim.Options, lifetime time.Duration) (s *site, upstream *mqtttest.Upstream, heal func()) {
	t.Helper()
	link := newSimulatedLink(t, shape)
	var healed atomic.Bool
	upstream = mqtttest.StartUpstream(t, mqtttest.Script{Listener: link, Connect: func(p *mqtttest.Peer) {
		p.Welcome()
		time.AfterFunc(lifetime, func() {
			if !healed.Load() {
				link.Down()
				link.Up()
			}
		})
	}})
	return newSimulatedSite(t, link), upstream, func() { healed.Store(true) }
}

func TestMessageThatIsAlwaysCutShortGoesBehindTheOthers(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s, upstream, heal := newFlappingSite(t, linksim.Options{RoundTrip: 20 * time.Millisecond, BytesPerSecond: 100_000}, 800*time.Millisecond)
		s.enqueue(queue.Message{Topic: "image", Payload: make([]byte, 200_000)}, queue.Message{Lane: "image", Topic: "caption"})
		s.publish(5, 100)
		s.start()
		s.await("the other lanes to drain", func() bool { return s.ledger().Pending <= 2 })
		if message := s.awaitProblem(problem.MessageTooBigForLink); !strings.Contains(message, `"image"`) {
			t.Errorf("the problem is %q", message)
		}
		if len(on("caption", upstream.Seen())) > 0 {
			t.Error("a message overtook the big one in its lane")
		}
		heal()
		s.drain(0)
		s.awaitNoProblem(problem.MessageTooBigForLink)
		s.audit(upstream.Accepted(), noGaps)
	})
}

// Each cut leaves a suspect, whose trial asks for a longer connection than this link ever gives.
func TestBigMessagesDrainOverALinkThatIsNeverSteady(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s, _, _ := newFlappingSite(t, linksim.Options{RoundTrip: 275 * time.Millisecond, BytesPerSecond: 100_000}, 800*time.Millisecond)
		for i := range 40 {
			s.enqueue(queue.Message{Topic: fmt.Sprint("images/", i%5), Payload: make([]byte, 3000)})
		}
		s.start()
		mqtttest.Within(t, 10*time.Minute, "the backlog to drain", func() bool { return s.ledger().Pending == 0 })
		s.drain(0)
	})
}

// BenchmarkLinks has the time that the healthy lane waits.
func TestTenTopicsThatMosquittoHangsUpOnHoldUpNoOther(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		broker := mqtttest.StartMosquitto(t)
		subscriber := broker.Subscribe("#")
		s := newSite(t, broker.URL)
		s.options.Protocol = protocol
		s.enqueueBadTopics(10)
		s.publish(1, 1)
		s.start()
		s.await("the first reading", func() bool { return s.ledger().Delivered > 0 })
		if parked := s.ledger().Parked; parked > 2 {
			t.Errorf("the healthy lane waited for %d to be parked", parked)
		}
		for parked := range uint64(10) {
			s.await("the next to be parked", func() bool {
				s.publish(1, 1)
				time.Sleep(50 * time.Millisecond)
				return s.ledger().Parked > parked
			})
		}
		s.drain(10)
		s.audit(recorded(t, subscriber), noGaps)
	})
}

// enqueueBadTopics queues messages with more levels than Mosquitto takes.
func (s *site) enqueueBadTopics(count int) {
	for i := range count {
		s.enqueue(queue.Message{Topic: fmt.Sprint("bad/", i, strings.Repeat("/a", 300))})
	}
}
