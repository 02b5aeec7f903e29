package mqtt

import (
	"bytes"
	"context"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"layover/gateway/uplink/dial"
	"layover/internal/linksim"
	"layover/internal/problem"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
	"layover/queue"
)

func TestBacklogReachesMosquittoOnceItIsUp(t *testing.T) {
	t.Parallel()
	for protocol, want := range map[string]string{"auto": "5", "5": "5", "3.1.1": "3.1.1", "3.1": "3.1"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			broker := mqtttest.StartMosquitto(t)
			subscriber := broker.Subscribe("#")
			link := mqtttest.StartLink(t, broker.Addr, linksim.Options{})
			link.Down()
			s := newSite(t, link.URL())
			s.options.Protocol = protocol
			s.publish(20, 500)
			s.start()
			s.await("failed attempts", func() bool { return link.Counts().Refused >= 8 })
			link.Up()
			s.drain(0)
			arrivals := recorded(t, subscriber)
			s.audit(arrivals, noGaps)
			if state := s.uplink.State(); state.Protocol != want || len(arrivals) != 500 {
				t.Errorf("%d arrived on MQTT %s, want 500 on %s", len(arrivals), state.Protocol, want)
			}
		})
	}
}

func TestOrderSurvivesFiftyCuts(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		broker := mqtttest.StartMosquitto(t, "max_inflight_messages 0")
		subscriber := broker.Subscribe("#")
		link := mqtttest.StartLink(t, broker.Addr, linksim.Options{RoundTrip: 4 * time.Millisecond})
		s := newSite(t, link.URL())
		s.options.Protocol = protocol
		s.start()
		random := rand.New(rand.NewPCG(7, 7))
		for range 50 {
			s.publish(20, 60)
			target := s.ledger().Delivered + 1 + random.Uint64N(50)
			s.await("progress", func() bool { ledger := s.ledger(); return ledger.Delivered >= target || ledger.Pending == 0 })
			link.Cut()
		}
		s.drain(0)
		s.audit(recorded(t, subscriber), noGaps)
	})
}

func TestPacketIDsWrap(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		const count = 66_000
		upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
		s := newSite(t, upstream.URL)
		s.options.Protocol, s.options.OmitMetadata = protocol, true
		messages := make([]queue.Message, count)
		for i := range messages {
			messages[i] = queue.Message{Topic: "n", Payload: strconv.AppendInt(nil, int64(i), 10)}
		}
		s.enqueue(messages...)
		s.start()
		mqtttest.Within(t, 5*time.Minute, "the backlog to drain", func() bool { return s.ledger().Pending == 0 })
		if got := upstream.Accepted(); !slices.EqualFunc(got, messages, func(a mqtttest.Arrival, m queue.Message) bool { return bytes.Equal(a.Payload, m.Payload) }) {
			t.Errorf("%d arrived on %d connections, want each of %d once and in order", len(got), len(upstream.Peers()), count)
		}
	})
}

// Mosquitto acknowledges a message whether or not its subscribers have room. This is the recipe in the docs.
func TestMosquittoRecipeKeepsADrainForAnAbsentSubscriber(t *testing.T) {
	t.Parallel()
	const count = 3000
	for want, config := range map[int][]string{
		1000:  {"max_queued_messages 1000"},
		count: {"max_inflight_messages 1000", "max_queued_messages 10000000", "max_queued_bytes 1073741824", "persistence true", "autosave_interval 60"},
	} {
		broker := mqtttest.StartMosquitto(t, config...)
		attend := func() *mqtttest.Client {
			subscriber := mqtttest.Dial(t, broker.Addr, wire.V311)
			subscriber.Connect(wire.Connect{ClientID: "historian"})
			return subscriber
		}
		subscriber := attend()
		subscriber.Subscribe(wire.Subscription{Filter: "#", QoS: 1})
		subscriber.Disconnect()
		s := newSite(t, broker.URL)
		s.publish(5, count)
		s.start()
		s.drain(0)
		if want == count {
			broker.Stop()
			broker.Start()
		}

		subscriber = attend()
		for range want {
			subscriber.Acknowledge(mqtttest.Receive[*wire.Publish](subscriber))
		}
		subscriber.Ping() // fails if there is one more
	}
}

func TestSwallowedMessagesStayQueued(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
		link := mqtttest.StartLink(t, upstream.Addr, linksim.Options{})
		s := newSite(t, link.URL())
		s.options.Protocol = protocol
		s.publish(2, 2)
		s.start()
		s.drain(0)
		link.Swallow()
		before := link.Counts().BytesUp
		s.publish(2, 118)
		s.await("bytes to be swallowed", func() bool { return link.Counts().BytesUp > before+1000 })
		s.stop()
		s.sync()
		if ledger := s.ledger(); ledger.Pending != 118 {
			t.Fatalf("the ledger is %+v, want 118 pending", ledger)
		}
		link.Up()
		s.start()
		s.drain(0)
		s.audit(upstream.Accepted(), noGaps)
	})
}

func TestMessageArrivesUnchangedWithMetadata(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
	s := newSite(t, upstream.URL)
	own := wire.MessageProperties{
		PayloadFormat: new(byte(0)), ContentType: "image/png", ResponseTopic: "reply", CorrelationData: []byte{0, 1},
		User: []wire.UserProperty{{Key: "b", Value: "1"}, {Key: "a", Value: "2"}, {Key: "b", Value: "3"}},
	}
	relayed := wire.MessageProperties{User: []wire.UserProperty{{Key: "layover-id", Value: "theirs"}, {Key: "layover-time", Value: "5"}}}
	message := queue.Message{Upstream: upstreamName, Lane: "l", Topic: "a/b", Payload: []byte{0, 255}, Retain: true, Properties: own.Encode(), Expiry: time.Hour}
	before := time.Now().Add(-time.Second)
	receipt, err := s.queue.Commit(context.Background(), queue.Write{Messages: []queue.Message{message}})
	if err != nil {
		t.Fatal(err)
	}
	s.enqueue(queue.Message{Lane: "l", Topic: "relayed", Properties: relayed.Encode()})
	s.start()
	s.drain(0)

	got := upstream.Accepted()
	first := got[0]
	if first.Topic != "a/b" || !bytes.Equal(first.Payload, message.Payload) || !first.Retain || first.QoS != 1 || first.Expiry < 3000 || first.Expiry > 3600 {
		t.Errorf("got %+v", first.Publish)
	}
	properties, _ := wire.DecodeMessageProperties(first.Properties)
	added := properties.User[3:]
	properties.User = properties.User[:3]
	if !reflect.DeepEqual(properties, own) {
		t.Errorf("the properties are %+v, want %+v", properties, own)
	}
	millis, _ := strconv.ParseInt(added[1].Value, 10, 64)
	if added[0] != (wire.UserProperty{Key: "layover-id", Value: receipt.ID}) || added[1].Key != "layover-time" || time.UnixMilli(millis).Before(before) {
		t.Errorf("the metadata is %v", added)
	}
	if !bytes.Equal(got[1].Properties, relayed.Encode()) {
		t.Errorf("a publisher's own id and time became %q", got[1].Properties)
	}
}

func TestUncertainTimeIsMarked(t *testing.T) {
	t.Parallel()
	user := new(scratch).withMetadata(nil, &queue.Delivery{ID: "x", Time: time.UnixMilli(7), TimeUncertain: true})
	want := []wire.UserProperty{{Key: "layover-id", Value: "x"}, {Key: "layover-time", Value: "7"}, {Key: "layover-time-uncertain", Value: "true"}}
	if !slices.Equal(user, want) {
		t.Errorf("got %v", user)
	}
}

func TestMetadataAndRetainCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
	s := newSite(t, upstream.URL)
	s.options.OmitMetadata, s.options.StripRetain = true, true
	s.enqueue(queue.Message{Topic: "a", Payload: []byte(`{"v":1}`), Retain: true, Note: []byte("ts")})
	s.start()
	s.drain(0)
	if got := upstream.Accepted()[0]; got.Retain || len(got.Properties) > 0 || !bytes.Contains(got.Payload, []byte(`"ts":`)) {
		t.Errorf("want a stamped message with neither flag nor properties, got %+v", got.Publish)
	}
}

func TestMaximumPacketSizeIsExact(t *testing.T) {
	t.Parallel()
	const limit = 300
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{Terms: wire.Connack{MaximumPacketSize: limit, TopicAliasMaximum: 5}})
	s := newSite(t, upstream.URL)
	s.options.OmitMetadata = true
	properties := wire.MessageProperties{
		PayloadFormat: new(byte(0)), ContentType: "c", ResponseTopic: "r", CorrelationData: []byte("d"), User: []wire.UserProperty{{Key: "k", Value: strings.Repeat("v", 120)}},
	}.Encode()
	fits := &wire.Publish{Topic: "fits", QoS: 1, Properties: properties, Expiry: 1}
	payload := make([]byte, limit-fits.Size(wire.V5))
	s.enqueue(
		queue.Message{Lane: "l", Topic: "fits!", Payload: payload, Properties: properties, Expiry: time.Hour},
		queue.Message{Lane: "l", Topic: "fits", Payload: payload, Properties: properties, Expiry: time.Hour},
	)
	s.start()
	s.drain(1)
	s.wantParked("fits!", "301 bytes")
	if got := upstream.Seen(); len(got) != 1 || got[0].Size(wire.V5) != limit {
		t.Errorf("want only the message of exactly %d bytes, got %d", limit, len(got))
	}
}

func TestTopicAliasesSaveBytesAndEndWithTheConnection(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{Terms: wire.Connack{TopicAliasMaximum: 3}})
	link := mqtttest.StartLink(t, upstream.Addr, linksim.Options{})
	s := newSite(t, link.URL())
	s.start()
	for range 2 {
		s.publish(5, 5)
		s.drain(0)
		before, from := link.Counts().BytesUp, len(upstream.Seen())
		s.publish(5, 50)
		s.drain(0)
		var whole int
		for _, a := range upstream.Seen()[from:] {
			whole += a.Size(wire.V5)
		}
		if saved := whole - int(link.Counts().BytesUp-before); saved < 29*len(deviceTopic(0)) {
			t.Errorf("three aliases saved %d bytes on 30 messages", saved)
		}
		link.Cut()
	}
	s.audit(upstream.Accepted(), noGaps)
}

func TestRetainIsStrippedWhereUnavailable(t *testing.T) {
	t.Parallel()
	broker := mqtttest.StartMosquitto(t, "retain_available false")
	subscriber := broker.Subscribe("#")
	s := newSite(t, broker.URL)
	s.options.Status = statusOn("status")
	s.enqueue(queue.Message{Topic: "a", Payload: []byte("x"), Retain: true})
	s.start()
	s.drain(0)
	if got := recorded(t, subscriber); len(on("a", got)) != 1 || len(on("status", got)) != 1 || !s.noted("does not retain") {
		t.Errorf("got %d messages, and the notes %q", len(got), s.uplink.State().Notes)
	}
}

func TestUpstreamWithoutQoS1IsSentNothing(t *testing.T) {
	t.Parallel()
	broker := mqtttest.StartMosquitto(t, "max_qos 0")
	s := newSite(t, broker.URL)
	s.publish(1, 3)
	s.start()
	s.awaitProblem(problem.UpstreamLacksQoS1)
	if ledger := s.ledger(); ledger.Pending != 3 {
		t.Errorf("the ledger is %+v", ledger)
	}
}

// slowAcks acknowledges after a delay, and records the most that was ever unacknowledged under one key.
func slowAcks(key func(*mqtttest.Peer, *wire.Publish) string) (publish func(*mqtttest.Peer, *wire.Publish), most func() int) {
	state := make(chan map[string]int, 1)
	state <- map[string]int{}
	change := func(key string, by int) int {
		open := <-state
		defer func() { state <- open }()
		open[key] += by
		open["most"] = max(open["most"], open[key])
		return open["most"]
	}
	publish = func(p *mqtttest.Peer, m *wire.Publish) {
		change(key(p, m), 1)
		p.Keep(m)
		time.AfterFunc(rand.N(10*time.Millisecond), func() { change(key(p, m), -1); p.Answer(m.ID, wire.Success) })
	}
	return publish, func() int { return change("most", 0) }
}

func TestReceiveMaximumIsKept(t *testing.T) {
	t.Parallel()
	publish, most := slowAcks(func(p *mqtttest.Peer, _ *wire.Publish) string { return p.ClientID })
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{Terms: wire.Connack{ReceiveMaximum: 10}, Publish: publish})
	s := newSite(t, upstream.URL)
	s.options.Status = statusOn("status")
	s.options.Status.Interval = 10 * time.Millisecond
	s.publish(5, 500)
	s.start()
	s.drain(0)
	s.audit(upstream.Accepted(), noGaps)
	if got := most(); got > 10 || got < 2 {
		t.Errorf("%d were in flight at once", got)
	}
}

func TestLaneWindowIsKept(t *testing.T) {
	t.Parallel()
	publish, most := slowAcks(func(_ *mqtttest.Peer, m *wire.Publish) string { return m.Topic })
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{Publish: publish})
	s := newSite(t, upstream.URL)
	s.options.LaneWindow = 1
	s.publish(5, 100)
	s.start()
	s.drain(0)
	if got := most(); got != 1 {
		t.Errorf("%d of one lane were in flight at once", got)
	}
}

func TestRateLimitsHoldAcrossAReconnect(t *testing.T) {
	t.Parallel()
	limits := []dial.RateLimit{{Amount: 10, Per: 100 * time.Millisecond}, {Amount: 50, Per: time.Second}}
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
	s := newSite(t, upstream.URL)
	s.options.RateLimits = limits
	s.publish(5, 150)
	s.start()
	s.await("half to arrive", func() bool { return len(upstream.Seen()) > 75 })
	upstream.Peers()[0].HangUp()
	s.drain(0)
	s.audit(upstream.Accepted(), noGaps)
	for _, limit := range limits {
		wantWithin(t, limit, upstream.Seen())
	}
}

func wantWithin(t *testing.T, limit dial.RateLimit, arrivals []mqtttest.Arrival) {
	t.Helper()
	for i := int(limit.Amount); i < len(arrivals); i++ {
		if span := arrivals[i].At.Sub(arrivals[i-int(limit.Amount)].At); span < limit.Per {
			t.Fatalf("%d messages came within %v, past the limit %+v", limit.Amount+1, span, limit)
		}
	}
}

// A fast drain takes a batch early, and uses the memory of earlier ones. A message that cannot be sent sends the early batch back.
func TestFastDrainPastMessagesThatCannotBeSent(t *testing.T) {
	t.Parallel()
	const unsendable = 12
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
	s := newSite(t, upstream.URL)
	for range unsendable {
		s.publish(3, largestBatch*3/2)
		s.enqueue(queue.Message{Lane: deviceTopic(0), Topic: "not/#/valid"})
	}
	s.start()
	s.drain(unsendable)
	s.audit(upstream.Accepted(), noGaps)
	if sent, delivered := len(upstream.Seen()), s.ledger().Delivered; uint64(sent) != delivered {
		t.Errorf("%d messages were sent to deliver %d", sent, delivered)
	}
}

func TestAlarmOvertakesABacklog(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
	s := newSite(t, mqtttest.StartLink(t, upstream.Addr, linksim.Options{RoundTrip: 200 * time.Millisecond, BytesPerSecond: 32_000}).URL())
	s.publish(1, 3000)
	s.start()
	s.await("the drain to settle", func() bool { return len(upstream.Seen()) > 400 })
	s.enqueue(queue.Message{Topic: "alarm", Payload: []byte("smoke")})
	before := len(upstream.Seen())
	s.await("the alarm", func() bool { return len(on("alarm", upstream.Seen())) > 0 })
	// The link carries about 125 readings a second.
	if ahead := slices.IndexFunc(upstream.Seen(), func(a mqtttest.Arrival) bool { return a.Topic == "alarm" }) - before; ahead > 1200 {
		t.Errorf("%d readings went ahead of the alarm", ahead)
	}
}

func TestStoppingCollectsAcknowledgementsOnTheirWay(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		var held []uint16
		upstream := mqtttest.StartUpstream(t, mqtttest.Script{Publish: func(p *mqtttest.Peer, m *wire.Publish) { held = append(held, m.ID); p.Keep(m) }})
		s := newSite(t, upstream.URL)
		s.options.Protocol = protocol
		s.publish(2, 10)
		s.start()
		s.await("all to be in flight", func() bool { return len(upstream.Accepted()) == 10 })
		time.AfterFunc(50*time.Millisecond, func() {
			for _, id := range held {
				upstream.Peers()[0].Answer(id, wire.Success)
			}
		})
		s.stop()
		s.sync()
		if ledger := s.ledger(); ledger.Delivered != 10 {
			t.Errorf("the ledger is %+v", ledger)
		}
	})
}
