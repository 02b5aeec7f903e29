package mqtt

import (
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"layover/gateway/uplink"
	"layover/internal/linksim"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
	"layover/queue"
)

// clockedSite is a site that can be killed and rebooted, with the ttl of its commands an hour.
type clockedSite struct {
	*site
	store *queue.MemoryStore
	box   *inbox
}

func bootSite(t *testing.T, store *queue.MemoryStore, clock queue.Clock, url string) clockedSite {
	s := clockedSite{siteOn(t, store, queue.Options{Clock: clock}, url), store, &inbox{}}
	s.options.Clock, s.options.Backoff = clock, queue.Backoff{First: 10 * time.Millisecond, Max: 50 * time.Millisecond}
	s.options.Downlink = s.box.downlink("cmd/#")
	s.options.Downlink.TTL = func(topic string) time.Duration {
		if topic == "cmd/lasting" {
			return 0
		}
		return time.Hour
	}
	s.timing.catchUpPing, s.timing.clockWait = 50*time.Millisecond, 300*time.Millisecond
	return s
}

// later is the same boot, some time on.
func later(clock queue.Clock, skipped *atomic.Int64) queue.Clock {
	return func() queue.Reading {
		reading, by := clock(), time.Duration(skipped.Load())
		reading.Uptime, reading.Wall = reading.Uptime+by, reading.Wall.Add(by)
		return reading
	}
}

func (s *site) dropped(reason uplink.Drop) int {
	return int(s.uplink.State().DownlinkDropped[string(reason)])
}

func (s *site) awaitDropped(reason uplink.Drop, count int) {
	s.t.Helper()
	s.await(fmt.Sprint(count, " messages to be counted as ", string(reason)), func() bool { return s.dropped(reason) == count })
}

// awaitFresh publishes until a command comes down that has not waited.
func (s clockedSite) awaitFresh(cloud *mqtttest.Recorder) {
	s.t.Helper()
	s.await("a fresh command", func() bool {
		cloud.Publish("cmd/lasting", "probe", false)
		return slices.ContainsFunc(s.box.all(), func(m uplink.Incoming) bool { return string(m.Payload) == "probe" && !m.Waited && m.Age < time.Minute })
	})
}

// The backlog is many times the broker's window, so it takes many round trips, while a live stream goes on.
func TestCommandsExpireByTheLengthOfTheOutage(t *testing.T) {
	forProtocols(t, func(t *testing.T, protocol string) {
		const backlog = 600
		broker := mqtttest.StartMosquitto(t)
		cloud := broker.Subscribe()
		link := mqtttest.StartLink(t, broker.Addr, linksim.Options{RoundTrip: 40 * time.Millisecond})
		var skipped atomic.Int64
		s := bootSite(t, queue.NewMemoryStore(), later(mqtttest.Boot(time.Now(), true).Read, &skipped), link.URL())
		s.options.Protocol = protocol
		s.start()
		s.awaitSubscribed("cmd/#")
		link.Down()
		s.await("the loss", func() bool { return link.Counts().Refused > 0 })
		cloud.Publish("cmd/lasting", "old", false)
		for range backlog {
			cloud.Publish("cmd/pump", "old", false)
		}
		skipped.Add(int64(2 * time.Hour))
		link.Up()

		s.awaitFresh(cloud)
		cloud.Publish("cmd/pump", "fresh", false)
		s.await("the fresh command", func() bool { return slices.Contains(topics(s.box.all()), "cmd/pump") })
		s.awaitDropped(uplink.DropExpired, backlog)
		for i, m := range s.box.all() {
			if i == 0 && (m.Topic != "cmd/lasting" || !m.Waited || m.Age < 2*time.Hour || m.Expiry != 0) ||
				m.Topic == "cmd/pump" && (string(m.Payload) != "fresh" || m.Expiry > time.Hour || m.Expiry < 59*time.Minute) {
				t.Errorf("message %d is %+v", i, m)
			}
		}
	})
}

func TestOutageIsMeasuredAcrossRestarts(t *testing.T) {
	t.Parallel()
	now := time.Now()
	sameBoot := func(off time.Duration) func(queue.Clock) queue.Clock {
		var skipped atomic.Int64
		skipped.Store(int64(off))
		return func(clock queue.Clock) queue.Clock { return later(clock, &skipped) }
	}
	reboot := func(wall time.Time, trusted bool) func(queue.Clock) queue.Clock {
		return func(queue.Clock) queue.Clock { return mqtttest.Boot(wall, trusted).Read }
	}
	for name, test := range map[string]struct {
		after func(before queue.Clock) queue.Clock
		// left is what remains of the ttl, or zero if the command expires.
		left time.Duration
	}{
		"short restart":      {sameBoot(10 * time.Minute), 50 * time.Minute},
		"long restart":       {sameBoot(61 * time.Minute), 0},
		"short reboot":       {reboot(now.Add(20*time.Minute), true), 40 * time.Minute},
		"long reboot":        {reboot(now.Add(48*time.Hour), true), 0},
		"clock is never set": {reboot(now, false), 0},
		"clock is set late": {func(queue.Clock) queue.Clock {
			clock := mqtttest.Boot(time.Unix(0, 0), false)
			time.AfterFunc(500*time.Millisecond, func() { clock.Set(now.Add(30*time.Minute), true) })
			return clock.Read
		}, 30 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker, clock := mqtttest.StartMosquitto(t), mqtttest.Boot(now, true).Read
			s := bootSite(t, queue.NewMemoryStore(), clock, broker.URL)
			s.start()
			s.awaitSubscribed("cmd/#")
			killed := s.kill()
			broker.Subscribe().Publish("cmd/pump", "start", false)

			s = bootSite(t, killed, test.after(clock), broker.URL)
			if test.left > 0 {
				s.timing.clockWait = 20 * time.Second
			}
			s.start()
			if test.left == 0 {
				s.awaitDropped(uplink.DropExpired, 1)
				s.stop()
				s.start()
				s.awaitDropped(uplink.DropExpired, 1) // the count is saved
			} else if got := s.box.wait(t, 1)[0]; !got.Waited || (got.Expiry-test.left).Abs() > 2*time.Minute {
				t.Errorf("got %+v, want %v left", got, test.left)
			}
		})
	}
}

// kill gives the store as it stands, without what a clean stop would add.
func (s clockedSite) kill() *queue.MemoryStore {
	s.t.Helper()
	if err := s.queue.Close(); err != nil {
		s.t.Fatal(err)
	}
	s.stop()
	return s.store
}

func TestKillAfterALongConnectionIsAShortOutage(t *testing.T) {
	t.Parallel()
	broker, boot := mqtttest.StartMosquitto(t), mqtttest.Boot(time.Now(), true).Read
	var skipped atomic.Int64
	cloud, clock := broker.Subscribe(), later(boot, &skipped)
	s := bootSite(t, queue.NewMemoryStore(), clock, broker.URL)
	s.timing.saveForTTL = 20 * time.Millisecond
	s.start()
	s.awaitSubscribed("cmd/#")
	skipped.Add(int64(24 * time.Hour))
	saves := s.queue.Status().Saves
	s.await("the progress to be saved", func() bool { return s.queue.Status().Saves > saves+3 })
	killed := s.kill()
	cloud.Publish("cmd/pump", "start", false)
	s = bootSite(t, killed, clock, broker.URL)
	s.start()
	s.box.wait(t, 1)
}

func TestStatedTimeGivesACommandsAge(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{})
	s := bootSite(t, queue.NewMemoryStore(), mqtttest.Boot(time.Now(), true).Read, upstream.URL)
	s.start()
	s.awaitSubscribed("cmd/#")
	now := time.Now()
	for _, value := range []int64{now.Add(-2 * time.Hour).UnixMilli(), now.Add(-15 * time.Minute).UnixMilli(), now.Unix()} {
		stated := wire.UserProperty{Key: "layover-time", Value: strconv.FormatInt(value, 10)}
		upstream.Peers()[0].Send(&wire.Publish{Topic: "cmd/pump", Properties: wire.MessageProperties{User: []wire.UserProperty{stated}}.Encode()})
	}
	// The last time is in seconds. It is ignored, and not taken for 1970.
	if got := s.box.wait(t, 2); (got[0].Expiry-45*time.Minute).Abs() > time.Minute || (got[1].Expiry-time.Hour).Abs() > time.Minute {
		t.Errorf("got %+v", got)
	}
	s.awaitDropped(uplink.DropExpired, 1)
}

func TestASteadyStreamAtQoS0IsNoBacklog(t *testing.T) {
	b := &backlog{catchUp: &catchUp{outage: true, resumed: true, pings: 1, length: time.Hour}}
	for range 10 {
		b.received(&wire.Publish{})
	}
	if b.catchUp.continues(0, b.total, time.Second) {
		t.Error("live messages would be taken for old for as long as the outage lasted")
	}
}

func TestEndOfTheUpstreamsBacklog(t *testing.T) {
	t.Parallel()
	// Each answer is the messages in flight, and those that came since the last; all but the last continue it.
	for name, test := range map[string]struct {
		outage  time.Duration
		answers [][2]int
	}{
		"empty session":                    {time.Hour, [][2]int{{0, 0}, {0, 0}}},
		"one message":                      {time.Hour, [][2]int{{1, 1}, {0, 0}}},
		"slow start":                       {time.Hour, [][2]int{{0, 0}, {0, 5}, {0, 0}}},
		"slow live stream":                 {time.Hour, [][2]int{{1, 1}, {0, 1}}},
		"full window on a slow link":       {time.Second, [][2]int{{20, 20}, {20, 20}, {20, 1}, {20, 20}, {3, 7}}},
		"window of one":                    {time.Second, [][2]int{{1, 1}, {1, 90}, {1, 2}, {0, 40}}},
		"paced at ten a second":            {time.Hour, [][2]int{{0, 0}, {1, 10}, {0, 10}, {0, 11}, {0, 2}}},
		"live stream after a short outage": {1500 * time.Millisecond, [][2]int{{12, 12}, {0, 10}, {1, 10}}},
		"live stream after a long outage":  {time.Hour, [][2]int{{256, 256}, {256, 700}, {30, 50}}},
	} {
		c, total := &catchUp{length: test.outage, leastRate: 5}, 0
		for i, answer := range test.answers {
			total += answer[1]
			if got := c.continues(answer[0], total, time.Duration(i)*time.Second); got != (i < len(test.answers)-1) {
				t.Errorf("%s: after answer %d, continues is %v", name, i, got)
			}
		}
	}
	if c := (&catchUp{pings: 600, mostInFlight: 20}); c.continues(20, 1000, longestCatchUp) {
		t.Error("a stream that keeps the window full is old for ever")
	}
}
