package monitor_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/admin/monitor"
	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/problem"
	"layover/queue"
)

func (s *site) addLink(link uplink.State, pending int) {
	s.set(func(f *monitor.GatewayState) { f.Links = append(f.Links, link) })
	m := reading
	m.Upstream = link.Name
	s.publish(pending, m)
}

func TestTheVerdictHasEveryUpstreamThatIsNotDelivering(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		s.link(false)
		s.publish(10, reading)
		s.addLink(uplink.State{Name: "b", LastError: "no route"}, 1025)
		s.expect(api.Notice, `Offline: cannot deliver to "cloud" and "b". 1,035 messages are waiting, safe on disk: 10 for "cloud" and 1,025 for "b".`)
		s.addLink(uplink.State{Name: "c", Connected: true}, 1)
		s.addLink(uplink.State{Name: "fine", Connected: true}, 0)
		s.flow(12, 0, 0)
		s.expect(api.Notice, `Offline: cannot deliver to "cloud" and "b". Stalled: "c" is connected, but nothing is getting through. 1,036 messages`)
		for n := range 40 {
			s.addLink(uplink.State{Name: fmt.Sprint(n), LastError: "no route"}, 0)
		}
		s.expect(api.Notice, `Offline: cannot deliver to "cloud", "b", "0", "1", "2" and 37 others. Stalled`)
	})
}

func TestWaitingAsConfiguredIsNoOutage(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		s.link(true)
		s.addLink(uplink.State{Name: "sat", Waiting: uplink.OnStandby, StandbyFor: "cloud", LastError: "an old one"}, 3)
		s.flow(90, 0, 0)
		if up := s.expect(api.OK, "Healthy. Connected, and nothing is waiting.").Upstreams[1]; up.State != api.Standby || up.StandbyFor != "cloud" {
			t.Errorf("the standby is %+v", up)
		}
		s.set(func(f *monitor.GatewayState) {
			f.Links[0] = uplink.State{Name: "cloud", Waiting: uplink.BetweenCalls, NextCall: time.Now().Add(time.Hour), LastError: "an old one"}
		})
		s.flow(400, 1, 0)
		if up := s.expect(api.OK, `Healthy. Between calls to "cloud". 400 messages are waiting`).Upstreams[0]; up.State != api.BetweenCalls || up.NextCall.IsZero() {
			t.Errorf("between calls it is %+v", up)
		}
		if outages := s.monitor.History().Outages; len(outages) > 0 {
			t.Errorf("the outages are %+v", outages)
		}
		s.set(func(f *monitor.GatewayState) { f.Links[0].Waiting, f.Links[1].Waiting = "", uplink.BetweenCalls })
		s.expect(api.Notice, `Offline: cannot deliver to "cloud". 400 messages are waiting, safe on disk. The standby "sat" is in use in place of "cloud".`)
	})
}

func TestTheFiguresAgreeWithTheVerdict(t *testing.T) {
	inSite(t, queue.Policy{MaxBytes: 10_000 * 100}, func(s *site) {
		idle := func(rate float64) {
			t.Helper()
			up := s.expect(api.OK, "Healthy. Connected, and nothing is waiting.").Upstreams[0]
			near(t, "the rate in", up.AcceptRate, rate)
			near(t, "the rate out", up.DeliverRate, rate)
		}
		s.link(true)
		s.flow(1, 3495, 3495)
		s.flow(1, 0, 0)
		idle(0)
		s.publish(3000, reading)
		s.flow(10, 2, 302)
		s.flow(10, 2, 2)
		idle(2)

		s.flow(1, 5, 0)
		if up := s.expect(api.OK, "Healthy. Delivering: 5 messages to go.").Upstreams[0]; !up.KeepingUp || up.DrainSeconds != nil {
			t.Errorf("with five on their way it is %+v", up)
		}
		s.link(false)
		s.publish(10_000, reading)
		status := s.expect(api.Critical, "Full", problem.QueueFull)
		if up := status.Upstreams[0]; up.DeliverRate != 0 || up.KeepingUp || *status.Disk.RoomDays != 0 || status.Disk.Fullness != 1 {
			t.Errorf("full and offline it is %+v, with %+v", up, status.Disk)
		}
	})
}

func TestARateLimitIsNoStall(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		s.link(true)
		s.flow(1, 100, 20)
		s.set(func(f *monitor.GatewayState) { f.Links[0].LimitedBy = dial.RateLimit{Amount: 20, Per: time.Hour} })
		s.flow(30, 0, 0)
		up := s.expect(api.OK, `Healthy. Delivering: 80 messages to go. The pace is set by the rate_limit of "cloud".`).Upstreams[0]
		if up.State != api.Limited || up.DrainSeconds != nil || !strings.Contains(up.Notes[0], "20/h") {
			t.Errorf("it is %+v", up)
		}
		s.flow(600, 0, 0)
		s.set(func(f *monitor.GatewayState) { f.Links[0].LimitedBy = dial.RateLimit{} })
		s.expect(api.OK, "Healthy")
		s.flow(11, 0, 0)
		s.expect(api.Notice, "Stalled")
	})
}

func TestACapThatWillBeReachedEarlyIsAProblem(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		s.link(true)
		forecast := func(used int64, basis time.Duration) {
			const limit, left = 5 << 20, 20 * 24 * time.Hour
			f := &api.Forecast{Period: "month", Ends: time.Now().Add(left), CapBytes: limit, UsedBytes: used, BasisSeconds: basis.Seconds()}
			f.Bytes, f.CapReached = used+used*int64(left/basis), time.Now().Add(basis*time.Duration(limit/used-1))
			s.set(func(state *monitor.GatewayState) { state.Forecasts = map[string]*api.Forecast{"cloud": f} })
		}
		forecast(5<<10, time.Minute) // a handshake
		s.expect(api.OK, "Healthy")
		forecast(1<<20, time.Minute)
		s.expect(api.Warning, "Needs attention", problem.DataCapForecast)
		forecast(1<<20, 48*time.Hour)
		message := s.expect(api.Warning, "Needs attention", problem.DataCapForecast).Problems[0].Message
		if !strings.Contains(message, "its data cap of 5.0 MiB will be used up in 8d 0h, which is 12d 0h before the month ends") {
			t.Errorf("it reads %q", message)
		}
	})
}

func TestEveryProblemIsLoggedAsItStartsAndEnds(t *testing.T) {
	inSite(t, queue.Policy{MaxBytes: 100 * 100}, func(s *site) {
		expect := func(want ...string) {
			t.Helper()
			time.Sleep(11 * time.Second)
			var got []string
			s.set(func(*monitor.GatewayState) {
				for decoder := json.NewDecoder(&s.log); decoder.More(); {
					var line struct{ Level, Message, Upstream, Detail string }
					if err := decoder.Decode(&line); err != nil || line.Detail == "" {
						t.Fatalf("%+v: %v", line, err)
					}
					got = append(got, strings.TrimSpace(line.Level+" "+line.Message+" "+line.Upstream))
				}
			})
			if !slices.Equal(got, want) {
				t.Errorf("the log has %q, want %q", got, want)
			}
		}
		s.link(true)
		s.publish(200, reading)
		expect("error problem started: queue-full cloud")
		s.publish(5, reading) // which changes its figures
		expect()
		s.answer(100, queue.Done)
		expect("info problem ended: queue-full cloud")

		s.publish(1, reading)
		for range 3 {
			time.Sleep(2 * time.Second)
			s.answer(1, queue.Retry)
		}
		time.Sleep(20 * time.Second)
		expect("warn problem started: lane-stuck cloud")
		s.answer(1, queue.Done)
		expect("info problem ended: lane-stuck cloud")

		listeners := []api.Listener{{URL: "mqtts://:1", CertificateExpires: time.Now().Add(time.Hour)}, {URL: "mqtts://:2", CertificateExpires: time.Now().Add(time.Hour)}}
		s.set(func(f *monitor.GatewayState) { f.Listeners = listeners })
		expect("warn problem started: certificate-expiring", "warn problem started: certificate-expiring")
		s.set(func(f *monitor.GatewayState) { f.Listeners = listeners[1:] })
		expect("info problem ended: certificate-expiring")
	})
}
