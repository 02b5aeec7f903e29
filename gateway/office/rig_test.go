package office_test

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"layover/gateway/office"
	"layover/gateway/office/commandlog"
	"layover/gateway/uplink"
	"layover/gateway/uplink/layover"
	"layover/internal/linksim"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/auth"
	"layover/mqtt/broker"
	"layover/mqtt/wire"
	"layover/queue"
)

// The destinations: the office's upstream, a site's, and where a site puts its commands.
const database, toOffice, devices = "database", "office", "devices"

// testOffice is a real queue, broker and office on loopback. Each of its upstreams gets every topic but commands.
type testOffice struct {
	machine
	upstreams []string
	policy    broker.Policy
	address   string
	accepted  chan net.Conn
	// configured gives the upstreams as the office sees them.
	configured func() []string

	office *office.Office
	broker *broker.Broker
	stop   func()
}

// newOffice does not start it.
func newOffice(t testing.TB, upstreams ...string) *testOffice {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testrig.Must(t, err)
	o := &testOffice{machine: newMachine(t), upstreams: upstreams, address: listener.Addr().String(), accepted: make(chan net.Conn), stop: func() {}}
	o.policy = broker.Policy{SitePrefix: auth.DefaultSitePrefix, Route: func(_, topic, _ string) (copies []queue.Message) {
		for _, name := range upstreams {
			if !strings.Contains(topic, "/cmd") {
				copies = append(copies, queue.Message{Upstream: name, Lane: topic, Topic: topic})
			}
		}
		return copies
	}}
	o.configured = func() []string { return o.upstreams }
	ended := make(chan struct{})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			select {
			case o.accepted <- conn:
			case <-ended:
				conn.Close()
			}
		}
	}()
	t.Cleanup(func() {
		o.stop()
		close(ended)
		listener.Close()
	})
	return o
}

func startOffice(t testing.TB, upstreams ...string) *testOffice {
	o := newOffice(t, upstreams...)
	o.start()
	return o
}

// startWithSmallDatabase has one upstream, database, with smallRoom.
func startWithSmallDatabase(t testing.TB) *testOffice {
	o := newOffice(t, database)
	o.policies = map[string]queue.Policy{database: {MaxBytes: smallRoom}}
	o.start()
	return o
}

// port is one run's hold on the office's port, which no other test can take between runs.
type port struct {
	accepted <-chan net.Conn
	closed   context.Context
	close    func()
}

func (p *port) Addr() net.Addr { return &net.TCPAddr{} }
func (p *port) Close() error   { p.close(); return nil }

func (p *port) Accept() (net.Conn, error) {
	select {
	case conn := <-p.accepted:
		return conn, nil
	case <-p.closed.Done():
		return nil, net.ErrClosed
	}
}

// start ends any earlier run first.
func (o *testOffice) start() {
	o.stop()
	o.openQueue()
	ctx, q := context.Background(), o.queue
	var err error
	o.office, err = office.Open(ctx, office.Options{Queue: q, ID: 7, Commands: commandlog.New(), RestAfter: 5 * time.Millisecond, Upstreams: o.configured})
	testrig.Must(o.t, err)
	b, err := broker.New(ctx, broker.Options{Queue: q, Office: o.office, Policy: o.policy})
	testrig.Must(o.t, err)
	p := &port{accepted: o.accepted}
	p.closed, p.close = context.WithCancel(ctx)
	go func() { _ = b.Serve(p, broker.ListenerOptions{AllowAnonymous: true}) }()
	o.broker, o.stop = b, sync.OnceFunc(func() {
		_, _ = b.Close(ctx), q.Close() // both fail after a crash
	})
}

func (o *testOffice) site(name string) office.Site {
	sites := o.office.Sites("")
	at := slices.IndexFunc(sites, func(s office.Site) bool { return s.Name == name })
	if at < 0 {
		return office.Site{}
	}
	return sites[at]
}

func (o *testOffice) awaitConnected(name string, connected bool) {
	o.t.Helper()
	mqtttest.Eventually(o.t, fmt.Sprintf("%s to have Connected = %v", name, connected), func() bool { return o.site(name).Connected == connected })
}

func messageOf(problems []problem.Problem, code problem.Code) string {
	at := slices.IndexFunc(problems, func(p problem.Problem) bool { return p.Code == code })
	if at < 0 {
		return ""
	}
	return problems[at].Message
}

func (o *testOffice) problem(code problem.Code) string {
	return messageOf(o.office.Problems(o.broker.Stats().Room), code)
}

func (o *testOffice) awaitProblem(code problem.Code, mentions string) {
	o.t.Helper()
	mqtttest.Eventually(o.t, fmt.Sprintf("%s at the office, with %q", code, mentions), func() bool { return strings.Contains(o.problem(code), mentions) })
}

// client connects an MQTT 5 client. With filters it subscribes to them at QoS 1, in a persistent session.
func (o *testOffice) client(id string, filters ...string) *mqtttest.Client {
	c := mqtttest.Dial(o.t, o.address, wire.V5)
	c.Connect(wire.Connect{ClientID: id, SessionExpiry: uint32(min(len(filters), 1)) * wire.NeverExpires})
	for _, filter := range filters {
		c.Subscribe(wire.Subscription{Filter: filter, QoS: 1})
	}
	return c
}

// testSite is a real queue with the real uplink, behind a link of its own.
type testSite struct {
	machine
	name, upstream string
	filters        []string
	silence        time.Duration
	link           *linksim.Link

	turn   chan struct{}
	uplink *layover.Uplink
	stop   func()

	mutex sync.Mutex
	ages  []time.Duration // of the commands
}

// newSite opens its queue, and does not connect it.
func (o *testOffice) newSite(name string, filters ...string) *testSite {
	s := &testSite{machine: newMachine(o.t), name: name, upstream: toOffice, filters: filters, stop: func() {}}
	s.link = mqtttest.StartLink(o.t, o.address, linksim.Options{})
	s.open()
	o.t.Cleanup(func() {
		if o.t.Failed() && s.uplink != nil {
			o.t.Logf("%s: %+v\n%+v", name, s.uplink.State(), s.queue.Status().Upstreams[toOffice])
		}
		s.stop()
	})
	return s
}

func (o *testOffice) startSite(name string, filters ...string) *testSite {
	s := o.newSite(name, filters...)
	s.connect()
	o.awaitConnected(name, true)
	return s
}

// open ends any earlier run first.
func (s *testSite) open() {
	s.stop()
	s.openQueue()
	q := s.queue
	s.turn = make(chan struct{}, 1)
	s.stop = sync.OnceFunc(func() { _ = q.Close() }) // it fails after a crash
}

func (s *testSite) connect() {
	q, closeQueue := s.queue, s.stop
	u, err := layover.New(layover.Options{
		Options: uplink.Options{
			Name: s.upstream, Queue: q, Clock: s.clock, URLs: []*url.URL{{Scheme: "layover", Host: s.link.Addr()}},
			Backoff: queue.Backoff{First: time.Millisecond, Max: 20 * time.Millisecond},
		},
		Login: layover.Login{HostName: s.name}, SilenceTimeout: s.silence,
		Downlink: uplink.Downlink{Filters: s.filters, Turn: s.turn, Receive: func(_ context.Context, m uplink.Incoming, done func(error)) {
			s.mutex.Lock()
			s.ages = append(s.ages, m.Age)
			s.mutex.Unlock()
			q.Submit(queue.Write{Once: m.Marker, Messages: []queue.Message{
				{Upstream: devices, Lane: "commands", Topic: m.Topic, Payload: m.Payload, Properties: m.Properties, Retain: m.Retain},
			}}, func(_ queue.Receipt, err error) { done(err) })
		}},
	})
	testrig.Must(s.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { u.Run(ctx) })
	s.uplink, s.stop = u, func() {
		cancel()
		running.Wait()
		closeQueue()
	}
}

func (s *testSite) restart() {
	s.open()
	s.connect()
}

// publish queues a message in the lane of its topic. One under alarm/ has a raised priority.
func (s *testSite) publish(m queue.Message, done func(queue.Receipt, error)) {
	m.Upstream, m.Lane = s.upstream, m.Topic
	if strings.HasPrefix(m.Topic, "alarm") {
		m.Priority = 1
	}
	s.queue.Submit(queue.Write{Messages: []queue.Message{m}}, done)
}

// send publishes payloads on a topic, and waits until they are on the site's disk.
func (s *testSite) send(topic string, payloads ...string) {
	for _, payload := range payloads {
		s.publish(queue.Message{Topic: topic, Payload: []byte(payload)}, nil)
	}
	s.ledger(s.upstream)
}

func (s *testSite) pending() uint64 { return s.ledger(s.upstream).Pending }

func (s *testSite) awaitDrained() {
	s.t.Helper()
	mqtttest.Eventually(s.t, s.name+" to drain", func() bool { return s.pending() == 0 })
}

func (s *testSite) awaitProblem(code problem.Code, has bool) {
	s.t.Helper()
	mqtttest.Eventually(s.t, fmt.Sprintf("%s at %s to be %v", code, s.name, has), func() bool {
		return has == (messageOf(s.uplink.State().Problems, code) != "")
	})
}

// awaitCommands waits until the office has none left for any site, and returns those that have come since the last call.
func (s *testSite) awaitCommands(o *testOffice) []queue.Delivery {
	s.t.Helper()
	mqtttest.Eventually(s.t, "the commands to go down", func() bool { return o.ledger(queue.Local).Pending == 0 })
	return s.drain(devices)
}

// numbered gives payloads that count from first, and have at least size bytes.
func numbered(first, count, size int) (payloads []string) {
	for n := range count {
		payloads = append(payloads, fmt.Sprintf("%-*d", size, first+n))
	}
	return payloads
}

func payloadsOf(deliveries []queue.Delivery, topic string) (payloads []string) {
	for i := range deliveries {
		if deliveries[i].Topic == topic {
			payloads = append(payloads, string(deliveries[i].Payload))
		}
	}
	return payloads
}

func expectPayloads(t testing.TB, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %d payloads: %.200q\nwant %d: %.200q", len(got), strings.Fields(strings.Join(got, " ")), len(want), strings.Fields(strings.Join(want, " ")))
	}
}

// receive reads and acknowledges so many messages.
func receive(c *mqtttest.Client, count int) (payloads []string) {
	for range count {
		m := mqtttest.Receive[*wire.Publish](c)
		payloads = append(payloads, string(m.Payload))
		c.Acknowledge(m)
	}
	return payloads
}
