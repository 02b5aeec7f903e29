package mqtt

import (
	"crypto/tls"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"layover/gateway/uplink/dial"
	"layover/internal/linksim"
	"layover/internal/problem"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
	"layover/queue"
)

func serverTLS(t *testing.T, s *site) *tls.Config {
	ca := mqtttest.NewCA(t)
	s.options.Dial.CAFile = ca.File
	return &tls.Config{Certificates: []tls.Certificate{ca.Server(t).TLS}}
}

func TestSilenceIsNoticedAtEveryStage(t *testing.T) {
	t.Parallel()
	for _, stage := range []string{"TLS handshake", "CONNECT", "idle", "draining", "full buffers"} {
		t.Run(stage, func(t *testing.T) {
			forProtocols(t, func(t *testing.T, protocol string) {
				s := newSite(t)
				var script mqtttest.Script
				scheme := "mqtt://"
				if stage == "TLS handshake" {
					script.TLS, scheme = serverTLS(t, s), "mqtts://"
				}
				upstream := mqtttest.StartUpstream(t, script)
				link := mqtttest.StartLink(t, upstream.Addr, linksim.Options{})
				s.aim(scheme + link.Addr())
				s.options.Protocol, s.options.Keepalive, s.options.Dial.Timeout = protocol, time.Second, 2*time.Second
				s.timing.connect, s.timing.silence, s.timing.slowestRate = 2*time.Second, 2*time.Second, 10e6

				if stage == "TLS handshake" || stage == "CONNECT" {
					link.Stall()
					s.start()
				} else {
					s.start()
					s.awaitConnected()
					link.Stall()
				}
				attempts := max(link.Counts().Connections, 1)
				switch stage {
				case "draining":
					s.publish(5, 500)
				case "full buffers":
					s.enqueue(queue.Message{Topic: "image", Payload: make([]byte, 12<<20)})
				}
				s.await("a new attempt", func() bool { return link.Counts().Connections > attempts })
				if state := s.uplink.State(); state.Connected || state.LastError == "" {
					t.Errorf("the state is %+v", state)
				}
				link.Up()
				s.publish(5, 10)
				s.drain(0)
				s.audit(upstream.Accepted(), noGaps)
			})
		})
	}
}

func TestStoppingDoesNotWaitForADeadLink(t *testing.T) {
	t.Parallel()
	for _, stage := range []string{"connecting", "sending"} {
		t.Run(stage, func(t *testing.T) {
			forProtocols(t, func(t *testing.T, protocol string) {
				link := mqtttest.StartLink(t, mqtttest.StartUpstream(t, mqtttest.Script{}).Addr, linksim.Options{})
				s := newSite(t, link.URL())
				s.options.Protocol, s.timing.connect, s.timing.silence = protocol, time.Hour, time.Hour
				if stage == "connecting" {
					link.Stall()
				}
				s.start()
				if stage == "sending" {
					s.awaitConnected()
					link.Stall()
				}
				s.enqueue(queue.Message{Topic: "image", Payload: make([]byte, 12<<20)})
				s.await("bytes to be on their way", func() bool { return link.Counts().BytesUp > 1000 || stage == "connecting" && link.Counts().BytesUp > 0 })
				stopped := make(chan struct{})
				go func() { s.stop(); close(stopped) }()
				select {
				case <-stopped:
				case <-time.After(30 * time.Second):
					t.Fatal("it did not stop")
				}
			})
		})
	}
}

func TestSlowLinkKeepsItsConnection(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
		link := mqtttest.StartLink(t, upstream.Addr, linksim.Options{RoundTrip: 300 * time.Millisecond, BytesPerSecond: 10_000})
		s := newSite(t, link.URL())
		s.options.Protocol, s.options.Keepalive, s.timing.silence = protocol, time.Second, 3*time.Second
		s.enqueue(queue.Message{Topic: "image", Payload: make([]byte, 70_000)}) // seven keepalives long
		s.publish(2, 100)
		s.start()
		s.drain(0)
		if got := link.Counts().Connections; got != 1 || len(upstream.Seen()) != 101 {
			t.Errorf("101 messages took %d connections and %d publishes", got, len(upstream.Seen()))
		}
	})
}

func TestBigMessageOnALinkThatIsAlreadyDeadIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	link := mqtttest.StartLink(t, mqtttest.StartUpstream(t, mqtttest.Script{}).Addr, linksim.Options{})
	s := newSite(t, link.URL())
	s.options.Keepalive, s.timing.silence = time.Hour, 2*time.Second
	s.start()
	s.awaitConnected()
	link.Freeze()
	s.await("the connection to have been idle", func() bool { return time.Since(s.uplink.State().Since) > 1100*time.Millisecond })
	s.enqueue(queue.Message{Topic: "image", Payload: make([]byte, 1<<20)}) // half an hour at the slowest rate
	s.drain(0)
}

func TestServerKeepaliveIsObeyed(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{Connect: func(p *mqtttest.Peer) {
		p.WelcomeWith([]byte{0x20, 6, 0, 0, 3, 0x13, 0, 1}) // a server keepalive of one second
	}})
	s := newSite(t, upstream.URL)
	s.options.Keepalive = time.Hour
	s.start()
	s.awaitConnected()
	s.await("pings", func() bool { return len(upstream.Peers()[0].Others()) >= 2 })
}

func TestBackoffGrowsDespiteBriefSuccesses(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		upstream := mqtttest.StartUpstream(t, mqtttest.Script{Connect: func(p *mqtttest.Peer) { p.Welcome(); p.HangUp() }})
		s := newSite(t, upstream.URL)
		s.options.Protocol, s.options.Backoff = protocol, queue.Backoff{First: 10 * time.Millisecond, Max: time.Minute}
		s.publish(1, 5)
		s.start()
		// Two of the hang-ups may be put down to the first message, and so not count.
		s.await("eleven attempts", func() bool { return len(upstream.Peers()) >= 11 })
		peers := upstream.Peers()
		var longest time.Duration
		for i, p := range peers[1:] {
			longest = max(longest, p.At.Sub(peers[i].At))
		}
		if longest < 600*time.Millisecond {
			t.Errorf("the longest wait was %v", longest)
		}
		if ledger := s.ledger(); ledger.Pending != 5 {
			t.Errorf("the ledger is %+v", ledger)
		}
	})
}

func TestMeterAgreesWithTheLink(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{TLS: serverTLS(t, s)})
	link := mqtttest.StartLink(t, upstream.Addr, linksim.Options{})
	s.aim("mqtts://" + link.Addr())
	s.options.DataCap = dial.DataCap{Bytes: 50_000, Per: dial.Month}
	s.publish(5, 2000)
	s.start()
	s.awaitProblem(problem.DataCapReached)
	s.enqueue(queue.Message{Topic: "alarm", Priority: 1})
	s.await("the alarm", func() bool { return len(on("alarm", upstream.Accepted())) == 1 })
	s.stop()
	usage, counts := s.uplink.State().Usage, link.Counts()
	written, read := s.uplink.Meter.Streamed() // the link counts no headers
	if ratio := float64(written+read) / float64(counts.BytesUp+counts.BytesDown); ratio < 0.95 || ratio > 1.05 || usage.Sent <= written {
		t.Errorf("the meter has %+v, and the link %+v", usage, counts)
	}
	if ledger := s.ledger(); ledger.Pending < 1000 {
		t.Errorf("past the cap, the ledger is %+v", ledger)
	}
}

// farUpstream allows few messages in flight, over a link long enough for that to matter.
func farUpstream(t *testing.T, script mqtttest.Script) (*site, *mqtttest.Upstream, *linksim.Link) {
	t.Parallel()
	script.Terms.ReceiveMaximum = 4
	upstream := mqtttest.StartUpstream(t, script)
	link := mqtttest.StartLink(t, upstream.Addr, linksim.Options{RoundTrip: 100 * time.Millisecond})
	return newSite(t, link.URL()), upstream, link
}

func (s *site) keepPublishing(what string, until func() bool) {
	s.t.Helper()
	s.await(what, func() bool {
		if s.ledger().Pending < 100 {
			s.publish(20, 40)
		}
		return until()
	})
}

func publishers(arrivals []mqtttest.Arrival) map[string]bool {
	ids := map[string]bool{}
	for _, a := range arrivals {
		ids[a.Peer.ClientID] = true
	}
	return ids
}

func TestReceiveMaximumBringsMoreConnections(t *testing.T) {
	s, upstream, _ := farUpstream(t, mqtttest.Script{})
	s.options.Concurrency, s.options.Status = 3, statusOn("status")
	s.start()
	s.keepPublishing("three connections to be in use", func() bool { return len(publishers(upstream.Seen())) == 3 })
	if !s.noted("max_inflight_messages") || !s.noted("Using 3 of at most 3") {
		t.Errorf("the notes are %q", s.uplink.State().Notes)
	}
	s.drain(0)
	s.audit(upstream.Accepted(), noGaps)
	for _, p := range upstream.Peers() {
		if first := p.ClientID == "gateway"; first != (p.Will != nil) || len(upstream.Peers()) != 3 {
			t.Errorf("%s, one of %d, has the will %v", p.ClientID, len(upstream.Peers()), p.Will)
		}
	}
}

func TestConfiguredClientIDKeepsToOneConnection(t *testing.T) {
	s, upstream, _ := farUpstream(t, mqtttest.Script{})
	s.options.ClientIDConfigured = true
	s.start()
	s.keepPublishing("a note", func() bool { return s.noted("client_id is set") })
	s.drain(0)
	if got := len(upstream.Peers()); got != 1 {
		t.Errorf("it made %d connections", got)
	}
}

func TestFurtherConnectionsThatAreRefusedDoNoHarm(t *testing.T) {
	s, upstream, _ := farUpstream(t, mqtttest.Script{Connect: func(p *mqtttest.Peer) {
		if strings.Contains(p.ClientID, "-") {
			p.Refuse(wire.V5, wire.NotAuthorized)
		} else {
			p.Welcome()
		}
	}})
	s.start()
	s.keepPublishing("further connections", func() bool { return len(upstream.Peers()) > 1 })
	s.drain(0)
	s.audit(upstream.Accepted(), noGaps)
	if state := s.uplink.State(); len(state.Problems) > 0 || len(upstream.Peers()) > 7 {
		t.Errorf("after %d connections the state is %+v", len(upstream.Peers()), state)
	}
}

// Frozen connections deliver what they held when they thaw, long after it was sent again on others.
func TestLateBytesCannotLandBehindARepeat(t *testing.T) {
	t.Parallel()
	for _, restart := range []bool{false, true} {
		t.Run(map[bool]string{false: "reconnect", true: "restart"}[restart], func(t *testing.T) {
			var barred atomic.Bool // so that the old connections cannot be displaced
			var turnedAway atomic.Int32
			s, upstream, link := farUpstream(t, mqtttest.Script{Connect: func(p *mqtttest.Peer) {
				if barred.Load() && p.ClientID != "gateway" {
					turnedAway.Add(1)
					p.HangUp()
				} else {
					p.Welcome()
				}
			}})
			s.timing.silence, s.timing.slowestRate = 2*time.Second, 100_000
			s.start()
			s.keepPublishing("four connections to be in use", func() bool { return len(publishers(upstream.Seen())) == 4 })
			s.drain(0)
			barred.Store(true)
			thaw, old := link.Freeze(), upstream.Peers()
			link.Reshape(linksim.Options{})
			before := link.Counts().BytesUp
			s.publish(20, 20)
			s.await("more than one connection to send", func() bool { return link.Counts().BytesUp > before+8*200 })
			if restart {
				s.stop()
				s.start()
			}
			s.publish(20, 20)
			s.await("the backlog to wait, or drain", func() bool { return turnedAway.Load() > 24 || s.ledger().Pending == 0 })
			thaw()
			for _, p := range old {
				s.await("the old connections to end", p.Gone)
			}
			barred.Store(false)
			s.drain(0)
			s.audit(upstream.Accepted(), noGaps)
		})
	}
}

// On the slow link each clone is evicted so soon after sending that a message gets the blame at first.
func TestClientIDClashIsNamedAndBackedOffFrom(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		for _, roundTrip := range []time.Duration{20 * time.Millisecond, 600 * time.Millisecond} {
			synctest.Test(t, func(t *testing.T) { clashOnLink(t, protocol, roundTrip) })
		}
	})
}

func clashOnLink(t *testing.T, protocol string, roundTrip time.Duration) {
	link := newSimulatedLink(t, linksim.Options{RoundTrip: roundTrip})
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{Listener: link})
	var clones []*site
	for range 2 {
		s := newSimulatedSite(t, link)
		s.options.Protocol, s.options.Backoff = protocol, queue.Backoff{First: time.Second, Max: 30 * time.Second}
		s.start()
		clones = append(clones, s)
	}
	mqtttest.Within(t, 10*time.Minute, "the clash to be named", func() bool {
		time.Sleep(100 * time.Millisecond)
		for _, s := range clones {
			s.publish(1, 1) // so that every connection delivers, which would otherwise reset the backoff
		}
		message, _ := clones[0].problem(problem.UpstreamClientIDClash)
		return strings.Contains(message, `"gateway"`)
	})
	clones[1].stop()
	clones[0].publish(1, 1)
	clones[0].drain(0)
	peers := upstream.Peers()
	if last := len(peers) - 1; protocol == "5" && peers[last].At.Sub(peers[last-2].At) < 2*time.Second {
		t.Errorf("it came back within %v", peers[last].At.Sub(peers[last-2].At))
	}
}
