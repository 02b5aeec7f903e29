package mqtt

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/uplinktest"
	"layover/internal/linksim"
	"layover/internal/load"
	"layover/internal/problem"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
	"layover/queue"
)

const upstreamName = "cloud"

// These tests mostly wait, so many more of them can run at once than there are cores.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "24")
	flag.Parse()
	os.Exit(m.Run())
}

// site is a real queue with an uplink on it.
type site struct {
	t       testing.TB
	queue   *queue.Queue
	options Options
	timing  timing
	uplink  *Uplink
	// stop ends the uplink, and waits for it.
	stop func()
	// published counts the readings of each device.
	published map[int]int
}

// newSite has short backoffs. The waits that judge a link keep their defaults, unless a test is about them.
func newSite(t *testing.T, urls ...string) *site {
	t.Helper()
	return newSiteWithClock(t, nil, urls...)
}

// newSimulatedLink is a link in memory, for simulated time.
func newSimulatedLink(t *testing.T, shape linksim.Options) uplinktest.Link {
	link := uplinktest.NewLink(shape, nil)
	t.Cleanup(func() { link.Down(); link.Wait() })
	return link
}

// newSimulatedSite dials through such a link.
func newSimulatedSite(t *testing.T, link uplinktest.Link) *site {
	t.Helper()
	s := newSiteWithClock(t, mqtttest.Boot(time.Now(), true).Read, "mqtt://upstream")
	s.options.Dial.Connect = link.Dial
	return s
}

// newSiteWithClock is for simulated time, which the system's clock does not follow.
func newSiteWithClock(t *testing.T, clock queue.Clock, urls ...string) *site {
	t.Helper()
	s := siteOn(t, queue.NewMemoryStore(), queue.Options{Clock: clock, Backoff: queue.Backoff{First: 20 * time.Millisecond, Max: 500 * time.Millisecond}}, urls...)
	s.options.Backoff = queue.Backoff{First: 10 * time.Millisecond, Max: 200 * time.Millisecond}
	s.options.Clock = clock
	return s
}

func siteOn(t testing.TB, store queue.Store, options queue.Options, urls ...string) *site {
	t.Helper()
	q, err := queue.Open(store, options)
	if err != nil {
		t.Fatal(err)
	}
	s := &site{t: t, queue: q, timing: defaultTiming, stop: func() {}, published: map[int]int{}}
	s.options = Options{Options: uplink.Options{Name: upstreamName, Queue: q}, ClientID: "gateway"}
	s.aim(urls...)
	t.Cleanup(func() {
		if t.Failed() && s.uplink != nil {
			t.Logf("queue: %+v\nuplink: %+v", q.Status().Upstreams[upstreamName], s.uplink.State())
		}
		s.stop()
		_ = q.Close()
	})
	return s
}

func (s *site) aim(urls ...string) {
	s.t.Helper()
	s.options.URLs = nil
	for _, text := range urls {
		parsed, err := url.Parse(text)
		if err != nil {
			s.t.Fatal(err)
		}
		s.options.URLs = append(s.options.URLs, parsed)
	}
}

// start runs a new uplink with the site's present options.
func (s *site) start() {
	s.t.Helper()
	var err error
	if s.uplink, err = New(s.options); err != nil {
		s.t.Fatal(err)
	}
	s.uplink.settings.timing = s.timing
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.uplink.Run(ctx) })
	s.stop = func() { cancel(); running.Wait() }
}

func deviceTopic(device int) string { return fmt.Sprintf("sensors/%04d/reading", device) }

// publish queues readings from the first so many devices in turn, a lane each.
func (s *site) publish(devices, count int) {
	s.t.Helper()
	messages := make([]queue.Message, count)
	for i := range messages {
		device := i % devices
		messages[i] = queue.Message{Topic: deviceTopic(device), Payload: load.Reading(device, s.published[device])}
		s.published[device]++
	}
	s.enqueue(messages...)
}

func (s *site) enqueue(messages ...queue.Message) {
	s.t.Helper()
	for _, m := range messages {
		m.Upstream, m.Lane = upstreamName, cmp.Or(m.Lane, m.Topic)
		if err := s.queue.Admit(context.Background()); err != nil {
			s.t.Fatal(err)
		}
		s.queue.Submit(queue.Write{Messages: []queue.Message{m}}, nil)
	}
	s.sync()
}

// sync waits until the queue's status shows all that was done before.
func (s *site) sync() {
	s.t.Helper()
	for range 2 {
		if _, err := s.queue.Commit(context.Background(), queue.Write{}); err != nil {
			s.t.Fatal(err)
		}
	}
}

func (s *site) ledger() queue.Ledger { return s.queue.Status().Upstreams[upstreamName].Ledger }

func (s *site) await(what string, holds func() bool) {
	s.t.Helper()
	mqtttest.Eventually(s.t, what, holds)
}

func (s *site) awaitConnected() {
	s.t.Helper()
	s.await("a connection", func() bool { return s.uplink.State().Connected })
}

// drain waits for an empty queue, and checks how many messages were parked.
func (s *site) drain(parked int) {
	s.t.Helper()
	s.await("the backlog to drain", func() bool { return s.ledger().Pending == 0 })
	if ledger := s.ledger(); ledger.Parked != uint64(parked) || !ledger.Balanced() {
		s.t.Fatalf("want %d parked; the ledger is %+v, with %q", parked, ledger, s.parked())
	}
}

// parked gives the reason for each parked topic.
func (s *site) parked() map[string]string {
	s.t.Helper()
	reasons := map[string]string{}
	err := s.queue.Parked(context.Background(), upstreamName, func(p queue.Parked) error {
		reasons[p.Topic] = p.LastError
		return nil
	})
	if err != nil {
		s.t.Fatal(err)
	}
	return reasons
}

func (s *site) wantParked(topic, reason string) {
	s.t.Helper()
	if got := s.parked(); !strings.Contains(got[topic], reason) {
		s.t.Errorf("want %q parked for %q, got %q", topic, reason, got)
	}
}

func (s *site) problem(code problem.Code) (message string, found bool) {
	for _, p := range s.uplink.State().Problems {
		if p.Code == code {
			return p.Message, true
		}
	}
	return "", false
}

func (s *site) awaitProblem(code problem.Code) (message string) {
	s.t.Helper()
	s.await("the problem "+string(code), func() (found bool) { message, found = s.problem(code); return found })
	return message
}

func (s *site) awaitNoProblem(code problem.Code) {
	s.t.Helper()
	s.await("the end of "+string(code), func() bool { _, found := s.problem(code); return !found })
}

func (s *site) noted(text string) bool {
	return slices.ContainsFunc(s.uplink.State().Notes, func(note string) bool { return strings.Contains(note, text) })
}

type order bool

const (
	// noGaps: a reading never comes before all the earlier ones of its lane have.
	noGaps order = true
	// gapsAllowed is for an upstream that refuses a message amid others.
	gapsAllowed order = false
)

// audit checks that every reading arrived, and that each lane ended on its newest.
func (s *site) audit(arrivals []mqtttest.Arrival, want order) {
	s.t.Helper()
	seen, last := map[string]map[int]bool{}, map[string]int{}
	for _, a := range arrivals {
		if !strings.HasPrefix(a.Topic, "sensors/") {
			continue
		}
		var reading struct{ Seq int }
		if err := json.Unmarshal(a.Payload, &reading); err != nil {
			s.t.Fatalf("%s carried %q", a.Topic, a.Payload)
		}
		if seen[a.Topic] == nil {
			seen[a.Topic] = map[int]bool{}
		}
		if want == noGaps && reading.Seq > len(seen[a.Topic]) {
			s.t.Fatalf("%s: reading %d came before reading %d", a.Topic, reading.Seq, len(seen[a.Topic]))
		}
		seen[a.Topic][reading.Seq], last[a.Topic] = true, reading.Seq
	}
	for device, count := range s.published {
		if name := deviceTopic(device); len(seen[name]) != count || last[name] != count-1 {
			s.t.Fatalf("%s: %d of %d readings arrived, ending on number %d", name, len(seen[name]), count, last[name])
		}
	}
}

// recorded waits until a subscriber has all that a broker accepted so far.
func recorded(t testing.TB, subscriber *mqtttest.Recorder) (arrivals []mqtttest.Arrival) {
	t.Helper()
	subscriber.Publish("sensors-end", "", false)
	mqtttest.Eventually(t, "the subscriber to catch up", func() bool {
		got := subscriber.Messages()
		return len(got) > 0 && got[len(got)-1].Topic == "sensors-end"
	})
	for _, m := range subscriber.Messages() {
		arrivals = append(arrivals, mqtttest.Arrival{Publish: &wire.Publish{Topic: m.Topic, Payload: m.Payload, Retain: m.Retain}})
	}
	return arrivals[:len(arrivals)-1]
}

func on(topic string, arrivals []mqtttest.Arrival) []mqtttest.Arrival {
	return slices.DeleteFunc(slices.Clone(arrivals), func(a mqtttest.Arrival) bool { return a.Topic != topic })
}

// forProtocols runs a test with each client.
func forProtocols(t *testing.T, test func(t *testing.T, protocol string)) {
	t.Parallel()
	for _, protocol := range []string{"3.1.1", "5"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			test(t, protocol)
		})
	}
}

func statusOn(topic string) Status {
	return Status{Topic: topic, Payload: func(online bool) []byte {
		if online {
			return []byte("online")
		}
		return []byte("offline")
	}}
}
