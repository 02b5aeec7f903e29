package mqtt

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/mqtt/preset"
	"layover/internal/linksim"
	"layover/internal/problem"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
	"layover/queue"
)

func TestAutoFallsBackOnlyOnEvidence(t *testing.T) {
	t.Parallel()
	only3 := func(refuse func(*mqtttest.Peer)) func(*mqtttest.Peer, int) {
		return func(p *mqtttest.Peer, _ int) {
			if p.Version == wire.V5 {
				refuse(p)
			} else {
				p.Welcome()
			}
		}
	}
	type test struct {
		connect func(p *mqtttest.Peer, attempt int)
		want    string
	}
	tests := map[string]test{
		"refused as in MQTT 3": {only3(func(p *mqtttest.Peer) { p.Refuse(wire.V311, wire.UnsupportedVersion) }), "3.1.1"},
		"refused as in MQTT 5": {only3(func(p *mqtttest.Peer) { p.Refuse(wire.V5, wire.UnsupportedVersion) }), "3.1.1"},
		"always hung up on":    {only3((*mqtttest.Peer).HangUp), "3.1.1"},
		"busy for a while": {func(p *mqtttest.Peer, attempt int) {
			if attempt <= 5 {
				p.Refuse(p.Version, wire.ServerUnavailable)
			} else {
				p.Welcome()
			}
		}, "5"},
	}
	for drops := 1; drops <= 8; drops++ {
		tests[fmt.Sprint("link drops ", drops)] = test{func(p *mqtttest.Peer, attempt int) {
			if attempt <= drops {
				p.HangUp()
			} else {
				p.Welcome()
			}
		}, "5"}
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var attempts int
			upstream := mqtttest.StartUpstream(t, mqtttest.Script{Connect: func(p *mqtttest.Peer) { attempts++; test.connect(p, attempts) }})
			s := newSite(t, upstream.URL)
			s.publish(1, 3)
			s.start()
			s.drain(0)
			got := upstream.Seen()[0].Peer.Version.String()
			if got != test.want || s.uplink.State().Protocol != got || s.noted("lacks MQTT 5") != (got != "5") {
				t.Errorf("it sent on %s, want %s; the state is %+v", got, test.want, s.uplink.State())
			}
		})
	}
}

func TestPasswordFileIsReadForEachConnection(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		upstream := mqtttest.StartUpstream(t, mqtttest.Script{Connect: func(p *mqtttest.Peer) {
			if *p.Username == "site" && string(p.Password) == "new-secret" {
				p.Welcome()
			} else {
				p.Refuse(p.Version, wire.BadUserNameOrPassword)
			}
		}})
		s := newSite(t, upstream.URL)
		file := writeFile(t, "password", "old-secret\n")
		s.options.Protocol, s.options.Username, s.options.PasswordFile = protocol, "site", file
		s.publish(1, 3)
		s.start()
		if message := s.awaitProblem(problem.UpstreamLoginRefused); !strings.Contains(message, "bad user name or password") || strings.Contains(message, "secret") {
			t.Errorf("the problem is %q", message)
		}
		if err := os.WriteFile(file, []byte("new-secret\r\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		s.drain(0)
	})
}

func TestTransportsToMosquitto(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"mqtts", "ws", "wss"} {
		t.Run(scheme, func(t *testing.T) {
			forProtocols(t, func(t *testing.T, protocol string) {
				s := newSite(t)
				address := mqtttest.FreeAddr(t)
				host, port, _ := net.SplitHostPort(address)
				config := []string{"listener " + port + " " + host, "socket_domain ipv4"}
				if scheme != "mqtts" {
					config = append(config, "protocol websockets")
				}
				if scheme != "ws" {
					ca := mqtttest.NewCA(t)
					server, client := ca.Server(t), ca.Client(t, "site")
					config = append(config, "cafile "+ca.File, "certfile "+server.CertFile, "keyfile "+server.KeyFile, "require_certificate true")
					s.options.Dial = dial.Options{CAFile: ca.File, CertFile: client.CertFile, KeyFile: client.KeyFile}
				}
				subscriber := mqtttest.StartMosquitto(t, config...).Subscribe("#")
				s.aim(scheme + "://" + address)
				s.options.Protocol = protocol
				image := bytes.Repeat([]byte("0123456789"), 20_000)
				s.enqueue(queue.Message{Topic: "image", Payload: image})
				s.publish(3, 100)
				s.start()
				s.drain(0)
				arrivals := recorded(t, subscriber)
				s.audit(arrivals, noGaps)
				if got := on("image", arrivals); len(got) != 1 || !bytes.Equal(got[0].Payload, image) {
					t.Errorf("the image came %d times, or changed", len(got))
				}
			})
		})
	}
}

func TestWebSocketFailureKeepsTheURLSecret(t *testing.T) {
	t.Parallel()
	for name, handler := range map[string]http.HandlerFunc{
		"hang-up": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"refusal": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) },
		"redirect": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/other?"+r.URL.RawQuery, http.StatusFound)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.RequestURI() != "/mqtt?token=secret" {
					t.Errorf("it asked for %s", r.URL)
				}
				handler(w, r)
			}))
			t.Cleanup(server.Close)
			s := newSite(t, "ws://"+server.Listener.Addr().String()+"?token=secret")
			s.start()
			s.await("an error", func() bool { return s.uplink.State().LastError != "" })
			if state := fmt.Sprint(s.uplink.State()); strings.Contains(state, "secret") {
				t.Errorf("the state is %s", state)
			}
		})
	}
}

func TestFailoverAndReturn(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		first, second := mqtttest.StartMosquitto(t), mqtttest.StartMosquitto(t)
		atFirst, atSecond := first.Subscribe("#"), second.Subscribe("#")
		link := mqtttest.StartLink(t, first.Addr, linksim.Options{})
		link.Down()
		s := newSite(t, link.URL(), second.URL)
		s.options.Protocol, s.options.ReturnAfter, s.options.Status = protocol, 100*time.Millisecond, statusOn("status")
		s.publish(5, 100)
		s.start()
		s.drain(0)
		link.Up()
		s.keepPublishing("the return", func() bool { return len(atFirst.Messages()) > 50 })
		s.drain(0)
		s.await("the second to hear that the gateway has left", func() bool {
			return slices.ContainsFunc(atSecond.Messages(), func(m mqtttest.Received) bool { return string(m.Payload) == "offline" })
		})
		s.audit(append(recorded(t, atSecond), recorded(t, atFirst)...), noGaps)
		if got := s.uplink.State().Address; got != link.URL() {
			t.Errorf("it is connected to %s", got)
		}
	})
}

// Two addresses of one cluster: the return takes over the connection in use.
func TestReturnWithinAClusterIsNoClashAndNoLoss(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
	// The delay lets the old connection end before the new one has its answer.
	link := mqtttest.StartLink(t, upstream.Addr, linksim.Options{RoundTrip: 100 * time.Millisecond})
	link.Down()
	s := newSite(t, link.URL(), upstream.URL)
	s.options.ReturnAfter = 100 * time.Millisecond
	s.start()
	s.awaitConnected()
	before := s.uplink.State()
	link.Up()
	s.keepPublishing("the return", func() bool { state := s.uplink.State(); return state.Connected && state.Address == link.URL() })
	s.drain(0)
	s.audit(upstream.Accepted(), noGaps)
	if message, found := s.problem(problem.UpstreamClientIDClash); found {
		t.Error(message)
	}
	if after := s.uplink.State(); after.LastError != before.LastError {
		t.Errorf("the return counts as a loss: %s", after.LastError)
	}
}

func TestNameIsLookedUpForEachAttempt(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
	_, port, _ := net.SplitHostPort(upstream.Addr)
	s := newSite(t, "mqtt://broker.test:"+port)
	var answering atomic.Bool
	s.options.Dial.Resolver = mqtttest.Resolver(func(context.Context, string) netip.Addr {
		if answering.Load() {
			return netip.MustParseAddr("127.0.0.1")
		}
		return netip.Addr{}
	})
	s.publish(1, 3)
	s.start()
	s.await("the lookup to fail", func() bool { return strings.Contains(s.uplink.State().LastError, "broker.test") })
	answering.Store(true)
	s.drain(0)
}

func TestStatusGoesAheadOfTheBacklogAndEndsOffline(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		broker := mqtttest.StartMosquitto(t)
		subscriber := broker.Subscribe("#")
		link := mqtttest.StartLink(t, broker.Addr, linksim.Options{})
		s := newSite(t, link.URL())
		s.options.Protocol, s.options.Status = protocol, statusOn("status")
		s.publish(2, 20)
		s.start()
		s.drain(0)
		link.Down()
		subscriber.Wait(22)
		link.Up()
		subscriber.Wait(23)
		s.stop()
		var got []string
		for i, m := range subscriber.Wait(24) {
			if m.Topic == "status" && m.Retain {
				got = append(got, fmt.Sprint(i, " ", string(m.Payload)))
			}
		}
		if want := []string{"0 online", "21 offline", "22 online", "23 offline"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestForbiddenStatusTopicDoesNotHoldUpTheBacklog(t *testing.T) {
	t.Parallel()
	for name, refuse := range map[string]func(*mqtttest.Peer, *wire.Publish){
		"code":    func(p *mqtttest.Peer, m *wire.Publish) { p.Answer(m.ID, wire.NotAuthorized) },
		"hang-up": func(p *mqtttest.Peer, _ *wire.Publish) { p.HangUp() },
		"no ack":  func(*mqtttest.Peer, *wire.Publish) {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upstream := mqtttest.StartUpstream(t, mqtttest.Script{Publish: func(p *mqtttest.Peer, m *wire.Publish) {
				if m.Topic == "status" {
					refuse(p, m)
				} else {
					p.Accept(m)
				}
			}})
			s := newSite(t, upstream.URL)
			s.options.Status, s.timing.skippedAck, s.timing.slowAck, s.timing.silence = statusOn("status"), 100*time.Millisecond, 300*time.Millisecond, 3*time.Second
			s.publish(2, 20)
			s.start()
			s.drain(0)
			s.awaitProblem(problem.StatusTopicRefused)
		})
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*Options){
		"needs a url":      func(o *Options) { o.URLs = nil },
		"not an mqtt":      func(o *Options) { o.URLs = []*url.URL{{Scheme: "https", Host: "example.com"}} },
		"client id":        func(o *Options) { o.ClientID = "" },
		"longer than":      func(o *Options) { o.Password = strings.Repeat("x", 70_000) },
		"no protocol":      func(o *Options) { o.Protocol = "4" },
		"no preset":        func(o *Options) { o.Preset = "aws" },
		"negative":         func(o *Options) { o.Keepalive = -1 },
		"wildcard":         func(o *Options) { o.Status = statusOn("a/#") },
		"needs a payload":  func(o *Options) { o.Status.Topic = "a" },
		"need a receiver":  func(o *Options) { o.Downlink.Filters = []string{"a"} },
		"must stand alone": func(o *Options) { o.Downlink = new(inbox).downlink("a#") },
		"name and a queue": func(o *Options) { o.Name = "" },
	} {
		options := newSite(t, "mqtt://127.0.0.1:1").options
		spoil(&options)
		if _, err := New(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

// A CONNECT that overtakes the last connection's DISCONNECT is a takeover, and has the will published. Here the
// upstream is slow to read the old connection, and keeps sending on it meanwhile.
func TestNewConnectionWaitsUntilTheOldDisconnectIsRead(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		var connections atomic.Int32
		upstream := mqtttest.StartUpstream(t, mqtttest.Script{Connect: func(p *mqtttest.Peer) {
			if connections.Add(1) == 1 {
				p.PauseReading(1500 * time.Millisecond)
				time.AfterFunc(time.Second, func() { p.Send(&wire.Publish{Topic: "late"}) })
			}
			p.Welcome()
		}})
		s := newSite(t, upstream.URL)
		key := "DeviceId=pump;SharedAccessKey=a2V5" // whose tokens are renewed
		s.options.Protocol, s.options.Preset, s.options.Password = protocol, preset.AzureIoTHub, key
		s.timing.longestLogin = 50 * time.Millisecond
		s.start()
		s.await("a second connection", func() bool { return len(upstream.Peers()) > 1 })
		if len(others[*wire.Disconnect](upstream.Peers()[0])) != 1 {
			t.Error("the second CONNECT came before the first DISCONNECT was read")
		}
	})
}
