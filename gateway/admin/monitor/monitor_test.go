package monitor_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/admin/api"
	"layover/gateway/admin/monitor"
	"layover/gateway/uplink"
	"layover/internal/problem"
	"layover/mqtt/broker"
	"layover/queue"
	"layover/queue/storetest"
)

// site is a real queue and a monitor in a bubble's time. The test plays the devices and the upstream "cloud".
type site struct {
	t           *testing.T
	store       *storetest.Faulty
	policy      queue.Policy
	queue       *queue.Queue
	monitor     *monitor.Monitor
	stopMonitor func()

	mutex sync.Mutex
	state monitor.GatewayState
	log   bytes.Buffer
}

func inSite(t *testing.T, policy queue.Policy, play func(*site)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &site{t: t, store: storetest.NewFaulty(queue.NewMemoryStore()), policy: policy}
		s.state = monitor.GatewayState{Started: time.Now(), Links: []uplink.State{{Name: "cloud"}}}
		s.start(true)
		defer s.stop()
		play(s)
	})
}

var bubbleEpoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func (s *site) start(clockTrusted bool) {
	clock := func() queue.Reading {
		return queue.Reading{Boot: fmt.Sprint(clockTrusted), Uptime: time.Since(bubbleEpoch), Wall: time.Now(), Trusted: clockTrusted}
	}
	var err error
	if s.queue, err = queue.Open(s.store, queue.Options{Clock: clock, Upstreams: map[string]queue.Policy{"cloud": s.policy}}); err != nil {
		s.t.Fatal(err)
	}
	s.monitor = monitor.New(s.queue, func() (state monitor.GatewayState) {
		s.set(func(f *monitor.GatewayState) { state, state.Links = *f, slices.Clone(f.Links) })
		return state
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.monitor.Run(ctx, zerolog.New(s)) })
	s.stopMonitor = func() { cancel(); running.Wait() }
	// Off the beat of the samples, so that their order is certain.
	time.Sleep(time.Millisecond)
}

func (s *site) stop() {
	s.stopMonitor()
	s.queue.Close()
}

// Write takes the monitor's log.
func (s *site) Write(line []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.log.Write(line)
}

func (s *site) set(change func(*monitor.GatewayState)) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	change(&s.state)
}

func (s *site) link(up bool) {
	s.set(func(f *monitor.GatewayState) {
		f.Links[0].Connected, f.Links[0].Since, f.Links[0].LastError = up, time.Now(), "no route"
	})
}

// reading counts for 100 bytes against a share.
var reading = queue.Message{Upstream: "cloud", Lane: "pump", Topic: "pump", Payload: make([]byte, 100-queue.Overhead-len("pump"))}

func (s *site) publish(count int, m queue.Message) {
	for range count {
		s.queue.Submit(queue.Write{Messages: []queue.Message{m}}, nil)
	}
	synctest.Wait()
}

// answer settles up to count messages, if they can be had now.
func (s *site) answer(count int, verdict queue.Verdict) {
	link := s.queue.Attach("cloud", queue.LinkOptions{})
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer link.Close()
		for count > 0 && ctx.Err() == nil {
			batch, _ := link.Take(ctx, queue.Budget{Messages: count, Bytes: 1 << 20})
			for i := range batch {
				link.Settle(&batch[i], queue.Outcome{Verdict: verdict, Reason: "because"})
				count--
			}
		}
	}()
	synctest.Wait()
	cancel()
	synctest.Wait()
	if verdict == queue.Done {
		s.set(func(f *monitor.GatewayState) { f.Links[0].LastDelivery = time.Now() })
	}
}

// flow runs for so many seconds, with so many messages in and out in each.
func (s *site) flow(seconds, in, out int) {
	for range seconds {
		s.publish(in, reading)
		if out > 0 {
			s.answer(out, queue.Done)
		}
		time.Sleep(time.Second)
	}
}

func (s *site) expect(level api.Level, verdict string, codes ...problem.Code) api.Status {
	s.t.Helper()
	status := s.monitor.Status(s.t.Context())
	var got []problem.Code
	for _, p := range status.Problems {
		got = append(got, p.Code)
		if strings.Contains(p.Message, "%!") {
			s.t.Errorf("garbled: %s", p.Message)
		}
	}
	if status.Verdict.Level != level || !strings.HasPrefix(status.Verdict.Text, verdict) || !slices.Equal(got, codes) {
		s.t.Fatalf("got %+v with %v, want %s %q with %v", status.Verdict, got, level, verdict, codes)
	}
	return status
}

func near(t *testing.T, what string, got, want float64) {
	t.Helper()
	if math.Abs(got-want) > want/10 {
		t.Errorf("%s is %v, want about %v", what, got, want)
	}
}

func TestAnOutageAndItsDrain(t *testing.T) {
	inSite(t, queue.Policy{MaxBytes: 3 * 86400 * 1000}, func(s *site) {
		s.expect(api.Notice, `Connecting to "cloud"`)
		s.link(false)
		s.set(func(f *monitor.GatewayState) { f.Storage.Written = 1 << 20 })
		s.flow(600, 10, 0)
		status := s.expect(api.Notice, `Offline: cannot deliver to "cloud". 6,000 messages are waiting`)
		near(t, "the intake", status.Upstreams[0].AcceptRate, 10)
		near(t, "the oldest age", status.Upstreams[0].Oldest.Seconds, 600)
		near(t, "the days of room", *status.Disk.RoomDays, 3)
		near(t, "the bytes a day", float64(*status.Disk.WrittenPerDay), 144<<20)

		s.link(true)
		s.expect(api.Notice, `Connected to "cloud", which has acknowledged nothing yet`)
		s.flow(20, 10, 110)
		up := s.expect(api.OK, "Healthy. Catching up: 4,000 messages to go").Upstreams[0]
		near(t, "the time to drain", *up.DrainSeconds, 40)
		near(t, "the peak", float64(up.DrainFrom), 6000)
		s.flow(40, 10, 110)
		s.expect(api.OK, "Healthy. Connected, and nothing is waiting.")
	})
}

func TestConnectedIsNotHealthy(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		s.link(true)
		s.flow(5, 1, 1)
		time.Sleep(time.Hour)
		s.flow(5, 1, 0)
		s.expect(api.OK, "Healthy")
		s.flow(10, 1, 0)
		s.expect(api.Notice, "Stalled")
		s.flow(50, 1, 0)
		s.expect(api.Warning, "Stalled", problem.UpstreamNotDelivering)
		s.set(func(f *monitor.GatewayState) { f.BatchDelays = map[string]time.Duration{"cloud": time.Minute} })
		s.expect(api.OK, "Healthy")
		s.flow(301, 3, 2)
		s.expect(api.Warning, "Needs attention", problem.BacklogGrowing)
		s.flow(61, 3, 3)
		s.expect(api.OK, "Healthy")
	})
}

func TestAStuckLaneStaysAProblemWhileItIsRetried(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		s.link(true)
		s.publish(1, reading)
		for range 3 {
			time.Sleep(2 * time.Second)
			s.answer(1, queue.Retry)
		}
		s.expect(api.Warning, "Connected", problem.LaneStuck)
		time.Sleep(10 * time.Second)
		s.expect(api.Warning, "Stalled", problem.LaneStuck)
		s.answer(1, queue.Rejected)
		s.expect(api.Warning, "Needs attention", problem.MessagesParked)
	})
}

func TestFillingThenFullThenDropping(t *testing.T) {
	inSite(t, queue.Policy{MaxBytes: 1000 * 100}, func(s *site) {
		s.link(false)
		brief := reading
		brief.TTL = 20 * time.Minute
		s.publish(200, brief)
		s.expect(api.Notice, "Offline")
		s.flow(310, 1, 0)
		s.expect(api.Warning, "Offline", problem.QueueFilling)
		s.publish(1000, reading)
		s.expect(api.Critical, "Full", problem.QueueFull)
		time.Sleep(20 * time.Minute)
		s.expect(api.Critical, "Messages have been dropped", problem.MessagesDropped)
		time.Sleep(time.Hour)
		s.expect(api.Notice, "Offline")
	})
}

func TestASuddenBacklogIsAWarningWellBeforeAnyRefusal(t *testing.T) {
	inSite(t, queue.Policy{MaxBytes: 1000 * 100}, func(s *site) {
		s.link(false)
		s.publish(740, reading)
		s.expect(api.Notice, "Offline")
		s.publish(20, reading)
		s.expect(api.Warning, "Offline", problem.QueueFilling)
		s.publish(130, reading)
		s.expect(api.Warning, "Offline", problem.QueueFilling)
	})
}

func TestProblemsNameTheSessions(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		s.link(true)
		room := broker.SessionRoom{Used: 3 << 20, Limit: 4 << 20, Largest: []broker.SessionUse{{ClientID: "panel", Bytes: 2 << 20}}}
		expect := func(level api.Level, verdict, words string, codes ...problem.Code) {
			t.Helper()
			s.set(func(f *monitor.GatewayState) { f.Broker.Room = room })
			if got := s.expect(level, verdict, codes...).Problems[len(codes)-1].Message; !strings.Contains(got, words) {
				t.Errorf("%q lacks %q", got, words)
			}
		}
		room.Filling = true
		expect(api.Warning, "Needs attention", `takes 3.0 MiB of the 4.0 MiB that it may. Most is for "panel" (2.0 MiB, away).`, problem.SessionsFilling)
		room.Slowing = []broker.SessionUse{{ClientID: "logger", Bytes: 1 << 20, Connected: true}}
		expect(api.Warning, "Needs attention", `waiting for "logger" (1.0 MiB) to`, problem.SessionsFilling, problem.SubscriberSlow)
		room = broker.SessionRoom{Trimmed: []broker.SessionUse{{ClientID: "panel", Lost: 1200}, {ClientID: "logger", Lost: 1, Connected: true}}}
		expect(api.Critical, "Messages have been dropped", `"panel" (1,200 messages, away), "logger" (1 message).`, problem.SessionTrimmed)
	})
}

func TestCausesComeBeforeSymptoms(t *testing.T) {
	inSite(t, queue.Policy{MaxBytes: 1000}, func(s *site) {
		old, session := reading, reading
		old.Upstream, session.Upstream = "old", queue.Local
		s.publish(2, old)
		s.publish(5, session)
		s.publish(1, reading)
		s.answer(1, queue.Rejected)
		s.publish(20, reading)
		s.stop()
		s.start(false)
		s.publish(1, reading)
		s.link(false)
		s.set(func(f *monitor.GatewayState) {
			f.Links[0].Problems = []problem.Problem{{Code: problem.UpstreamCertificate}}
			f.Links[0].CertificateExpires = time.Now().Add(-time.Hour)
			f.Listeners = []api.Listener{{CertificateExpires: time.Now().AddDate(0, 0, 13)}, {CertificateExpires: time.Now().AddDate(0, 0, 15)}}
			f.Broker.Clashes = []broker.Clash{{ClientID: "pump", Peers: [2]string{"192.0.2.1:1", "192.0.2.2:2"}}}
			f.Storage.Problems = []problem.Problem{{Code: problem.DiskNearlyFull}}
		})
		status := s.expect(api.Critical, "Full", problem.DiskNearlyFull, problem.ClockUnset, problem.CertificateExpiring, problem.UpstreamRemoved,
			problem.UpstreamCertificate, problem.QueueFull, problem.CertificateExpiring, problem.ClientIDClash, problem.MessagesParked)
		if clash := status.Problems[7].Message; !strings.Contains(clash, `192.0.2.1:1 and 192.0.2.2:2 both use the client id "pump"`) {
			t.Errorf("the clash is told as %q", clash)
		}
		if status.Accepted != status.Upstreams[0].Accepted+2 || status.Sessions.Pending != 5 || status.Upstreams[1].State != api.Removed {
			t.Errorf("got %+v", status)
		}
	})
}

func TestHealthIsTheWriters(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		expect := func(want error) {
			t.Helper()
			if got := s.monitor.Health(); !errors.Is(got, want) {
				t.Fatalf("health is %v, want %v", got, want)
			}
		}
		s.link(false)
		s.publish(1, reading)
		time.Sleep(time.Hour)
		expect(nil)

		_, release := s.store.BlockSaves()
		s.publish(1, reading)
		time.Sleep(20 * time.Second)
		expect(nil)
		time.Sleep(20 * time.Second)
		expect(monitor.ErrStoreHung)
		s.expect(api.Critical, "Failing", problem.StoreHung)
		release()
		synctest.Wait()
		expect(nil)

		s.store.FailSaves(errors.New("bad card"))
		s.publish(1, reading)
		expect(monitor.ErrStoreFailing)
		s.expect(api.Critical, "Failing", problem.StoreFailing)
	})
}

func TestASiteThatWaitsForItsOfficeSaysSoOnce(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		s.link(true)
		s.flow(3, 10, 5)
		for code, verdict := range map[problem.Code]string{
			problem.OfficeFull:      `Waiting: the office behind "cloud" is full. 15 messages`,
			problem.OfficeNotTaking: `Waiting: nothing at the office behind "cloud" takes`,
		} {
			s.set(func(f *monitor.GatewayState) {
				f.Links[0].Problems = []problem.Problem{problem.New(code, "it says so.")}
			})
			s.expect(api.Warning, verdict, code)
			time.Sleep(10 * time.Minute)
			s.expect(api.Warning, verdict, code)
		}
	})
}
