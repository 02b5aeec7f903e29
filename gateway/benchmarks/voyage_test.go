package benchmarks

import (
	"context"
	"crypto/tls"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"layover/gateway/config"
	"layover/gateway/office"
	"layover/gateway/route"
	"layover/gateway/uplink"
	"layover/gateway/uplink/uplinktest"
	"layover/internal/linksim"
	"layover/internal/pin"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/auth"
	"layover/mqtt/broker"
	"layover/mqtt/wire"
	"layover/queue"
)

const (
	boatPrefix = "sites/boat-7/"
	// The simulated carrier bills on the high side. Each segment has TCP and IP headers with timestamps, and is acknowledged
	// by a packet of its own. Each call has two DNS queries with their answers, and seven packets to open and close.
	segmentBytes, headerBytes = 1400, 52
	bytesPerCall              = 2*(75+120) + 7*60
)

var (
	firstExample = regexp.MustCompile("(?s)```toml\n(.*?)```")
	pinInURL     = regexp.MustCompile(`pin=[\w-]+`)
)

func loadConfig(t *testing.T, text string) *config.Config {
	path := filepath.Join(t.TempDir(), "layover.toml")
	testrig.Must(t, os.WriteFile(path, []byte(text), 0o600))
	loaded, err := config.Load(config.Options{Path: path})
	testrig.Must(t, err)
	return loaded
}

// voyage is a boat's routes, queue and uplinks, and a whole office, joined by links in memory.
type voyage struct {
	*testing.T
	wifi, iridium uplinktest.Link
	billed        atomic.Int64 // on the satellite, besides bytesPerCall
	routes        *route.Table
	boat          *queue.Queue
	uplinks       map[string]uplink.Uplink
	broker        *broker.Broker
	end           func()

	mutex               sync.Mutex
	published, checksum uint64
	alarms              map[string]time.Time // those that have not arrived
	slowestAlarm        time.Duration
	alarmCount          int
	// These are by topic: the last retained payload at the boat, and the time of the retained value at the office.
	newest     map[string]string
	retainedAt map[string]int64
	backwards  int
}

func newVoyage(t *testing.T, officeConfig *config.Config, officeStore queue.Store) *voyage {
	v := &voyage{T: t, uplinks: map[string]uplink.Uplink{}, alarms: map[string]time.Time{}, newest: map[string]string{}, retainedAt: map[string]int64{}}
	v.wifi = uplinktest.NewLink(linksim.Options{RoundTrip: 40 * time.Millisecond, BytesPerSecond: 250_000}, nil)
	v.iridium = uplinktest.NewLink(linksim.Options{RoundTrip: satellite.RoundTrip, BytesPerSecond: 22_000 / 8}, func(bytes int) {
		v.billed.Add(int64(bytes + (bytes+segmentBytes-1)/segmentBytes*2*headerBytes))
	})
	lan := uplinktest.NewLink(linksim.Options{}, nil)
	clock := mqtttest.Boot(time.Now(), true).Read
	ctx, stop := context.WithCancel(context.Background())
	var running, serving sync.WaitGroup

	officeQueue := testrig.Value(queue.Open(officeStore, queue.Options{Clock: clock}))
	v.broker = testrig.Value(broker.New(t.Context(), broker.Options{
		Queue:  officeQueue,
		Office: testrig.Value(office.Open(ctx, office.Options{Queue: officeQueue, ID: 1, Upstreams: func() []string { return []string{"default"} }})),
		Policy: broker.Policy{SitePrefix: auth.DefaultSitePrefix, Route: func(client, topic, _ string) []queue.Message {
			return officeConfig.Routes.Up(route.Publish{ClientID: client, Topic: topic})
		}},
	}))
	key := mqtttest.NewCA(t).Issue(t, mqtttest.CertSpec{Name: "office", NotAfter: time.Now().AddDate(9, 0, 0)}).TLS
	secure, anybody := &tls.Config{Certificates: []tls.Certificate{key}}, broker.ListenerOptions{AllowAnonymous: true}
	serving.Go(func() { _ = v.broker.Serve(tls.NewListener(v.wifi, secure), anybody) })
	serving.Go(func() { _ = v.broker.Serve(tls.NewListener(v.iridium, secure), anybody) })
	serving.Go(func() { _ = v.broker.Serve(lan, anybody) })
	subscriber := mqtttest.NewClient(t, testrig.Value(lan.Dial(ctx, "")), wire.V5)
	subscriber.Connect(wire.Connect{ClientID: "dashboard", CleanStart: true})
	subscriber.Subscribe(wire.Subscription{Filter: boatPrefix + "#", QoS: 1, RetainAsPublished: true})
	serving.Go(func() { v.watch(subscriber) })

	guide := firstExample.FindStringSubmatch(string(testrig.Value(os.ReadFile("../../docs/guides/metered-link.md"))))[1]
	boatConfig := loadConfig(t, pinInURL.ReplaceAllString(guide, "pin="+pin.Of(key.Leaf).String()))
	policies := map[string]queue.Policy{}
	v.routes, v.boat = boatConfig.Routes, testrig.Value(queue.Open(queue.NewMemoryStore(), queue.Options{Clock: clock}))
	for _, u := range boatConfig.Upstreams {
		options := uplink.Options{
			Name: u.Name, Queue: v.boat, Clock: clock, URLs: u.URLs, Dial: u.Dial, DataCap: u.DataCap, DialEvery: u.DialEvery,
			StandbyFor: u.StandbyFor, Main: func() *uplink.History { return v.uplinks[u.StandbyFor].History() },
		}
		options.Dial.Connect = map[string]uplinktest.Link{"wlan0": v.wifi, "ppp0": v.iridium}[u.Dial.Interface].Dial
		site := uplink.Site{Downlink: uplink.Downlink{Filters: v.routes.Subscriptions(u.Name)}}
		v.uplinks[u.Name], policies[u.Name] = testrig.Value(u.Settings.Open(u, options, site)), queue.Policy{StandbyFor: u.StandbyFor}
	}
	v.boat.Reconfigure(policies, 0)
	for _, u := range v.uplinks {
		running.Go(func() { u.Run(ctx) })
	}
	v.end = func() {
		stop()
		running.Wait()
		testrig.Must(t, v.broker.Close(context.Background()))
		serving.Wait()
		for _, link := range []uplinktest.Link{v.wifi, v.iridium, lan} {
			link.Down()
			link.Wait()
		}
		testrig.Must(t, v.boat.Close())
		testrig.Must(t, officeQueue.Close())
	}
	return v
}

func (v *voyage) publish(topic, payload string, retain bool) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	copies := v.routes.Up(route.Publish{Topic: topic})
	for i := range copies {
		copies[i].Payload, copies[i].Retain = []byte(payload), retain
	}
	v.boat.Submit(queue.Write{Messages: copies}, nil)
	v.published, v.checksum = v.published+1, v.checksum+checksum(boatPrefix+topic, payload, time.Now())
	if retain {
		v.newest[boatPrefix+topic] = payload
	} else {
		v.alarms[payload], v.alarmCount = time.Now(), v.alarmCount+1
	}
}

// watch is a subscriber at the office, until that stops.
func (v *voyage) watch(subscriber *mqtttest.Client) {
	defer subscriber.Close()
	_ = subscriber.SetDeadline(time.Time{})
	for in := wire.NewReader(subscriber, 4096); ; {
		packet, _ := in.Read(wire.V5)
		m, ok := packet.(*wire.Publish)
		if !ok {
			return
		}
		_, _ = subscriber.Write(subscriber.Encode(&wire.Ack{Type: wire.PUBACK, ID: m.ID}))
		v.see(m)
	}
}

func (v *voyage) see(m *wire.Publish) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	if raised, first := v.alarms[string(m.Payload)]; first && strings.HasPrefix(m.Topic, boatPrefix+"alarms/") {
		v.slowestAlarm = max(v.slowestAlarm, time.Since(raised))
		delete(v.alarms, string(m.Payload))
	}
	for _, property := range testrig.Value(wire.DecodeMessageProperties(m.Properties)).User {
		if m.Retain && property.Key == "layover-time" {
			at := testrig.Value(strconv.ParseInt(property.Value, 10, 64))
			if at < v.retainedAt[m.Topic] {
				v.backwards++
			}
			v.retainedAt[m.Topic] = at
		}
	}
}

// audit is for when the boat is back in port. It gives figures by their units.
func (v *voyage) audit() map[string]float64 {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	wifi, iridium := v.boat.Status().Upstreams["wifi"], v.boat.Status().Upstreams["iridium"]
	state, billed := v.uplinks["iridium"].State(), v.billed.Load()+int64(v.iridium.Dials())*bytesPerCall
	if max(billed, state.Usage.Sent+state.Usage.Received) >= 5_000_000 || state.Waiting != uplink.OnStandby {
		v.Errorf("the satellite has billed %d bytes, and is in the state %+v", billed, state)
	}
	if v.slowestAlarm > 5*time.Second || len(v.alarms) > 0 {
		v.Errorf("an alarm took %v, and %d never came", v.slowestAlarm, len(v.alarms))
	}
	if wifi.Delivered != v.published || iridium.Pending > 0 || !wifi.Balanced() || !iridium.Balanced() {
		v.Errorf("after %d messages, wifi has %+v and iridium %+v", v.published, wifi.Ledger, iridium.Ledger)
	}
	if v.backwards > 0 || len(v.retainedAt) != len(v.newest) {
		v.Errorf("%d retained values went backwards, and %d of %d topics had any", v.backwards, len(v.retainedAt), len(v.newest))
	}
	for topic, payload := range v.newest {
		if retained, _ := v.broker.Retained(topic); string(retained.Payload) != payload {
			v.Errorf("the office retains %q on %s, and not %q", retained.Payload, topic, payload)
		}
	}
	return map[string]float64{
		"readings": float64(v.published), "by-satellite": float64(iridium.Delivered), "calls": float64(v.iridium.Dials()),
		"MB-billed": float64(billed) / 1e6, "MB-counted": float64(state.Usage.Sent+state.Usage.Received) / 1e6,
		"alarms": float64(v.alarmCount), "slowest-alarm-s": v.slowestAlarm.Seconds(), "retained-backwards": float64(v.backwards),
	}
}

// deliverAll runs an upstream until its backlog is gone, and closes the queue.
func deliverAll(t *testing.T, upstream config.Upstream, q *queue.Queue) {
	defer q.Close()
	options := uplink.Options{Name: upstream.Name, Queue: q, URLs: upstream.URLs, Dial: upstream.Dial}
	opened := testrig.Value(upstream.Settings.Open(upstream, options, uplink.Site{}))
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { opened.Run(ctx) })
	defer running.Wait()
	defer stop()
	mqtttest.Within(t, 10*time.Minute, "the office's backlog to drain", func() bool {
		ledger := q.Status().Upstreams[upstream.Name]
		return ledger.Delivered > 0 && ledger.Pending == 0
	})
}
