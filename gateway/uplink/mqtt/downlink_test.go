package mqtt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"layover/gateway/uplink"
	"layover/internal/linksim"
	"layover/internal/problem"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
	"layover/queue"
	"layover/queue/storetest"
)

// inbox is a receiver. Unless it is manual, it stores each message at once.
type inbox struct {
	manual bool

	mutex    sync.Mutex
	messages []uplink.Incoming
	done     []func(error)
}

func (b *inbox) downlink(filters ...string) uplink.Downlink {
	return uplink.Downlink{Filters: filters, Receive: func(_ context.Context, message uplink.Incoming, done func(error)) {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		b.messages, b.done = append(b.messages, message), append(b.done, done)
		if !b.manual {
			done(nil)
		}
	}}
}

func (b *inbox) all() []uplink.Incoming {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return slices.Clip(b.messages)
}

func (b *inbox) wait(t *testing.T, count int) []uplink.Incoming {
	t.Helper()
	mqtttest.Eventually(t, fmt.Sprint(count, " messages to come down"), func() bool { return len(b.all()) >= count })
	return b.all()
}

func (b *inbox) finish(index int, err error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.done[index](err)
}

func topics(messages []uplink.Incoming) (names []string) {
	for _, m := range messages {
		names = append(names, m.Topic)
	}
	return names
}

func others[P wire.Packet](p *mqtttest.Peer) (packets []P) {
	for _, packet := range p.Others() {
		if wanted, ok := packet.(P); ok {
			packets = append(packets, wanted)
		}
	}
	return packets
}

func acknowledgedIDs(p *mqtttest.Peer) (ids []uint16) {
	for _, ack := range others[*wire.Ack](p) {
		ids = append(ids, ack.ID)
	}
	return ids
}

// awaitSubscribed waits until the uplink has recorded that its session holds a filter.
func (s *site) awaitSubscribed(filter string) {
	s.t.Helper()
	s.await("the subscription to "+filter, func() bool {
		record, _, _ := s.queue.Record(s.t.Context(), []byte("u/"+subscriptionsRecord+"/"+upstreamName))
		return strings.Contains(string(record), filter)
	})
}

// roundTrip shows that the upstream has read all that was sent before.
func (s *site) roundTrip() {
	s.t.Helper()
	s.publish(1, 1)
	s.drain(0)
}

func TestCommandsAreAcknowledgedInOrderOnceStored(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
		box := &inbox{manual: true}
		s := newSite(t, upstream.URL)
		s.options.Protocol, s.options.Downlink = protocol, box.downlink("cmd/#")
		s.start()
		s.awaitSubscribed("cmd/#")
		peer := upstream.Peers()[0]
		if peer.CleanStart || protocol == "5" && peer.SessionExpiry == 0 {
			t.Errorf("the session is not persistent: %+v", peer.Connect)
		}
		command := func(id uint16) { peer.Send(&wire.Publish{Topic: fmt.Sprint("cmd/", id), QoS: 1, ID: id}) }
		wantAcknowledged := func(want ...uint16) {
			t.Helper()
			s.await("acknowledgements", func() bool { return len(acknowledgedIDs(peer)) >= len(want) })
			s.roundTrip() // which also shows that the reader is not blocked
			if got := acknowledgedIDs(peer); !slices.Equal(got, want) {
				t.Fatalf("%v are acknowledged, want %v", got, want)
			}
		}

		command(1)
		box.wait(t, 1)
		for id := range uint16(3) {
			command(id + 2)
		}
		peer.Send(&wire.Publish{Topic: "not/+/valid"})
		wantAcknowledged() // so all have arrived, and are offered together
		box.finish(0, nil)
		box.wait(t, 4)
		box.finish(3, nil)
		wantAcknowledged(1)
		box.finish(2, errors.New("the disk is full"))
		box.finish(1, nil)
		if got, want := topics(box.wait(t, 6)[4:]), []string{"cmd/3", "cmd/4"}; !slices.Equal(got, want) {
			t.Fatalf("%q were offered again, want %q", got, want)
		}
		wantAcknowledged(1, 2)
		box.finish(4, nil)
		box.finish(5, nil)
		wantAcknowledged(1, 2, 3, 4)
	})
}

func TestCommandThatWasNotStoredComesAgain(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		broker := mqtttest.StartMosquitto(t)
		cloud := broker.Subscribe()
		failing, working := &inbox{manual: true}, &inbox{}
		s := newSite(t, broker.URL)
		s.options.Protocol, s.options.Downlink = protocol, failing.downlink("cmd/#")
		s.start()
		s.awaitSubscribed("cmd/#")
		cloud.Publish("cmd/1", "open", false)
		failing.wait(t, 1)
		s.stop()
		cloud.Publish("cmd/2", "close", false)
		s.options.Downlink = working.downlink("cmd/#")
		s.start()
		if got := topics(working.wait(t, 2)); !slices.Equal(got, []string{"cmd/1", "cmd/2"}) {
			t.Errorf("got %q", got)
		}
	})
}

func TestRetainedStateConvergesWithoutBeingSentAgain(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		broker := mqtttest.StartMosquitto(t)
		cloud := broker.Subscribe()
		want := map[string]string{}
		for i := range 100 {
			want[fmt.Sprint("state/", i)] = "old"
			cloud.Publish(fmt.Sprint("state/", i), "old", true)
		}
		link := mqtttest.StartLink(t, broker.Addr, linksim.Options{})
		box := &inbox{}
		s := newSite(t, link.URL())
		s.options.Protocol, s.options.Downlink = protocol, box.downlink("state/#")
		s.options.Backoff.Max = 10 * time.Millisecond
		s.start()
		box.wait(t, 100)
		s.awaitSubscribed("state/#")
		s.stop()
		s.await("the connection to have ended", func() bool { return link.Counts().Open == 0 })

		// These attempts fail before CONNECT, as they do when a link is down.
		s.aim("mqtts://" + link.Addr())
		link.Down()
		s.start()
		cloud.Publish("state/1", "new", true)
		cloud.Publish("state/2", "", true)
		want["state/1"] = "new"
		delete(want, "state/2")
		s.await("50 failed attempts", func() bool { return link.Counts().Refused >= 50 })
		s.stop()
		link.Up()
		s.aim(link.URL())
		s.start()
		s.roundTrip()
		s.roundTrip()
		cloud.Publish("state/end", "", false)
		s.await("the last message", func() bool { return slices.Contains(topics(box.all()), "state/end") })

		retained := map[string]string{}
		for _, m := range box.all() {
			if m.Retain {
				retained[m.Topic] = string(m.Payload)
			}
		}
		maps.DeleteFunc(retained, func(_, value string) bool { return value == "" })
		if got := topics(box.all()[100:]); len(got) != 3 || !maps.Equal(retained, want) {
			t.Errorf("%q crossed, leaving %d retained", got, len(retained))
		}
	})
}

// The upstream forgets the session, and the CONNACK that says so is lost.
func TestSessionThatBeganUnseenIsSubscribedTo(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		var attempts int
		upstream := mqtttest.StartUpstream(t, mqtttest.Script{Connect: func(p *mqtttest.Peer) {
			attempts++
			if attempts == 2 {
				p.HangUp()
			} else {
				p.WelcomeWith((&wire.Connack{SessionPresent: attempts > 1}).Append(nil, p.Version))
			}
		}})
		s := newSite(t, upstream.URL)
		s.options.Protocol, s.options.Downlink = protocol, new(inbox).downlink("cmd/#")
		s.start()
		s.awaitSubscribed("cmd/#")
		upstream.Peers()[0].HangUp()
		s.await("a new subscription", func() bool {
			peers := upstream.Peers()
			return len(peers) == 3 && len(others[*wire.Subscribe](peers[2])) == 1
		})
	})
}

func TestRemovedFilterIsUnsubscribedFrom(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		broker := mqtttest.StartMosquitto(t)
		box := &inbox{}
		s := newSite(t, broker.URL)
		s.options.Protocol, s.options.Downlink = protocol, box.downlink("kept", "removed")
		s.start()
		s.awaitSubscribed("removed")
		s.stop()
		s.options.Downlink = box.downlink("kept", "added")
		s.start()
		s.awaitSubscribed("added")
		cloud := broker.Subscribe()
		for _, name := range []string{"removed", "kept", "added"} {
			cloud.Publish(name, "x", false)
		}
		if got := topics(box.wait(t, 2)); !slices.Equal(got, []string{"kept", "added"}) {
			t.Errorf("got %q", got)
		}
	})
}

func TestNothingEchoes(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		broker := mqtttest.StartMosquitto(t)
		cloud := broker.Subscribe("#")
		box := &inbox{}
		s := newSite(t, broker.URL)
		s.options.Protocol, s.options.Downlink = protocol, box.downlink("both/#")
		s.options.Downlink.CanEcho = true
		s.start()
		if protocol == "5" {
			s.awaitSubscribed("both/#")
		} else {
			s.awaitProblem(problem.SubscriptionWouldEcho)
		}
		same := queue.Message{Topic: "both/up", Payload: []byte("same")}
		s.enqueue(same, same)
		s.drain(0)
		cloud.Publish("both/down", "same", false)
		cloud.Publish("both/down", "same", false)
		cloud.Wait(4)
		s.roundTrip()
		want := []string{"both/down", "both/down"}
		if protocol != "5" {
			want = nil
		}
		if got := topics(box.wait(t, len(want))); !slices.Equal(got, want) {
			t.Errorf("%q came down, want %q", got, want)
		}
	})
}

func TestCommandKeepsItsPropertiesAndExpiry(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
	box := &inbox{}
	s := newSite(t, upstream.URL)
	s.options.Downlink = box.downlink("cmd")
	s.start()
	s.awaitSubscribed("cmd")
	properties := wire.MessageProperties{ResponseTopic: "reply", CorrelationData: []byte{1}, User: []wire.UserProperty{{Key: "k", Value: "v"}}}.Encode()
	upstream.Peers()[0].Send(&wire.Publish{Topic: "cmd", Payload: []byte("x"), Retain: true, Properties: properties, Expiry: 600})
	got := box.wait(t, 1)[0]
	if !got.Retain || !slices.Equal(got.Properties, properties) || got.Expiry > 10*time.Minute || got.Expiry < 9*time.Minute {
		t.Errorf("got %+v", got)
	}
}

func TestUnusableCommandIsDroppedAndNamed(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
		box := &inbox{}
		s := newSite(t, upstream.URL)
		s.options.Protocol, s.options.Downlink = protocol, box.downlink("#")
		s.options.Downlink.MaxPayload = 1000
		s.start()
		s.awaitSubscribed("#")
		peer := upstream.Peers()[0]
		for i, m := range []wire.Publish{{Topic: "huge", Payload: make([]byte, 1<<20)}, {Topic: "wild/+"}, {Topic: "fits", Payload: make([]byte, 1000)}} {
			m.QoS, m.ID = 1, uint16(i+1)
			peer.Send(&m)
		}
		s.await("acknowledgements", func() bool { return slices.Equal(acknowledgedIDs(peer), []uint16{1, 2, 3}) })
		s.awaitProblem(problem.DownlinkDropping)
		s.awaitDropped(uplink.DropInvalid, 2)
		if got := topics(box.all()); !slices.Equal(got, []string{"fits"}) {
			t.Errorf("got %q", got)
		}
	})
}

func TestForbiddenSubscriptionDoesNotHoldUpTheBacklog(t *testing.T) {
	t.Parallel()
	for name, refuse := range map[string]func(*mqtttest.Peer, *wire.Subscribe){
		"hang-up": func(p *mqtttest.Peer, _ *wire.Subscribe) { p.HangUp() },
		"code": func(p *mqtttest.Peer, request *wire.Subscribe) {
			p.Send(&wire.Suback{Type: wire.SUBACK, ID: request.ID, Reasons: []wire.Reason{wire.NotAuthorized}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			forProtocols(t, func(t *testing.T, protocol string) {
				s := newSite(t, mqtttest.StartUpstream(t, mqtttest.Script{Subscribe: refuse}).URL)
				s.options.Protocol, s.options.Downlink = protocol, new(inbox).downlink("secret/#")
				s.publish(2, 20)
				s.start()
				s.drain(0)
				s.awaitProblem(problem.SubscriptionRefused)
			})
		})
	}
}

func TestAFailingDiskRepeatsNoCommand(t *testing.T) {
	t.Parallel()
	upstream, store := mqtttest.StartUpstream(t, mqtttest.Script{}), storetest.NewFaulty(queue.NewMemoryStore())
	s := siteOn(t, store, queue.Options{}, upstream.URL)
	var offers, failures atomic.Int32
	s.options.Downlink = uplink.Downlink{Filters: []string{"cmd"}, Receive: func(_ context.Context, _ uplink.Incoming, done func(error)) {
		offers.Add(1)
		s.queue.Submit(queue.Write{Records: []queue.Change{{Key: []byte("cmd"), Value: []byte("x")}}}, func(_ queue.Receipt, err error) { done(err) })
	}}
	s.start()
	s.awaitSubscribed("cmd")
	store.BeforeSave(func(changes []queue.Change) error {
		hasCommand := slices.ContainsFunc(changes, func(c queue.Change) bool { return string(c.Value) == "x" })
		if hasCommand && failures.Add(1) <= 3 {
			return errors.New("the disk is failing")
		}
		return nil
	})
	peer := upstream.Peers()[0]
	peer.Send(&wire.Publish{Topic: "cmd", QoS: 1, ID: 1})
	s.await("the acknowledgement", func() bool { return len(acknowledgedIDs(peer)) > 0 })
	if offers.Load() != 1 || failures.Load() <= 3 {
		t.Fatalf("it was offered %d times, and acknowledged after %d saves", offers.Load(), failures.Load())
	}
}

// The receiver blocks for many times the waits that judge a link, and the answers to what goes up are stuck behind
// the burst meanwhile.
func TestBlockedDownlinkKeepsItsLinkAndBlamesNothing(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		const count, size = 24, 1 << 20
		broker := mqtttest.StartMosquitto(t, "max_inflight_messages 0")
		link := mqtttest.StartLink(t, broker.Addr, linksim.Options{})
		cloud, unblock := broker.Subscribe("sensors/#"), make(chan struct{})
		var received atomic.Int32
		s := newSite(t, link.URL())
		s.options.Protocol, s.options.Keepalive = protocol, 2*time.Second
		s.options.Downlink = uplink.Downlink{Filters: []string{"cmd"}, Receive: func(ctx context.Context, _ uplink.Incoming, done func(error)) {
			if received.Add(1) == 2 {
				select {
				case <-unblock:
				case <-ctx.Done():
				}
			}
			done(nil)
		}}
		s.timing.silence, s.timing.slowAck, s.timing.skippedAck = time.Second, 200*time.Millisecond, 200*time.Millisecond
		s.start()
		s.awaitSubscribed("cmd")
		for range count {
			cloud.Publish("cmd", strings.Repeat("x", size), false)
		}
		bytesRead := func() int64 {
			_, read := s.uplink.Meter.Streamed()
			return read
		}
		s.await("the buffer to fill", func() bool { return bytesRead() > downlinkBytes })
		s.publish(2, 10)
		time.Sleep(4 * time.Second) // past the broker's keepalive too
		if read := bytesRead(); read > downlinkBytes+3*size {
			t.Errorf("%d bytes were read while nothing could be stored", read)
		}
		close(unblock)
		s.await("the whole burst", func() bool { return received.Load() >= count })
		s.drain(0)
		state := s.uplink.State()
		if received.Load() != count || bytesRead() > count*size*101/100 || state.LastError != "" || len(cloud.Messages()) != 10 {
			t.Errorf("%d came down and %d went up; the state is %+v", received.Load(), len(cloud.Messages()), state)
		}
	})
}

func TestStopEndsABlockedReceiver(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
	blocked := make(chan struct{})
	s := newSite(t, upstream.URL)
	s.options.Downlink = uplink.Downlink{Filters: []string{"cmd/#"}, Receive: func(ctx context.Context, m uplink.Incoming, done func(error)) {
		if m.Topic == "cmd/blocks" {
			close(blocked)
			<-ctx.Done()
		}
		done(ctx.Err())
	}}
	s.start()
	s.awaitSubscribed("cmd/#")
	peer := upstream.Peers()[0]
	peer.SendRaw((&wire.Publish{Topic: "cmd/blocks", QoS: 1, ID: 2}).Append((&wire.Publish{Topic: "cmd/stored", QoS: 1, ID: 1}).Append(nil, wire.V5), wire.V5))
	<-blocked
	s.stop()
	s.await("the DISCONNECT", func() bool { return len(others[*wire.Disconnect](peer)) == 1 })
	if got := acknowledgedIDs(peer); !slices.Equal(got, []uint16{1}) {
		t.Errorf("%v are acknowledged", got)
	}
}
