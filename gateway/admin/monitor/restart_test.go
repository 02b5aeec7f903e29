package monitor_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/admin/internal/wear"
	"layover/gateway/admin/monitor"
	"layover/gateway/uplink"
	"layover/internal/problem"
	"layover/queue"
)

// restart stops the gateway for a while. A crash loses what the monitor would have saved on its way out.
func (s *site) restart(crash bool, after time.Duration) {
	key := []byte("a/history")
	saved, _, _ := s.queue.Record(s.t.Context(), key)
	s.stopMonitor()
	if crash {
		s.queue.Submit(queue.Write{Records: []queue.Change{{Key: key, Value: saved}}}, nil)
	}
	s.queue.Close()
	time.Sleep(after)
	s.set(func(f *monitor.GatewayState) { f.Links[0] = uplink.State{Name: "cloud", Since: time.Now()} })
	s.start(true)
}

// outage lasts so many seconds with a message in each, and is then drained at once.
func (s *site) outage(seconds int) {
	s.link(false)
	s.flow(seconds, 1, 0)
	s.link(true)
	s.flow(2, 0, seconds)
}

// peaksOf is the height of each backlog that has drained.
func peaksOf(history api.History) (peaks []uint64) {
	var peak uint64
	for _, p := range history.Points {
		peak = max(peak, p.Pending)
		if p.Pending == 0 && peak > 0 {
			peaks, peak = append(peaks, peak), 0
		}
	}
	return peaks
}

func outagesOf(history api.History) (seconds []int) {
	for _, outage := range history.Outages {
		if outage.State == api.Offline && outage.To.IsZero() {
			seconds = append(seconds, -int(history.Time.Sub(outage.From).Round(time.Second).Seconds()))
		} else if outage.State == api.Offline {
			seconds = append(seconds, int(outage.To.Sub(outage.From).Round(time.Second).Seconds()))
		}
	}
	return seconds
}

func TestHistorySurvivesARestart(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		s.link(true)
		s.flow(20, 0, 0)
		s.outage(12)
		s.flow(8, 0, 0)
		s.outage(30)
		// Both are within one step of the oldest part of the chart.
		for _, stop := range []time.Duration{time.Second, 2 * time.Hour} {
			s.restart(false, stop)
			history := s.monitor.History()
			peaks := peaksOf(history)
			for _, p := range history.Points {
				inOutage := func(o api.Outage) bool { return o.Upstream != "" && !p.Time.Before(o.From) && !p.Time.After(o.To) }
				if p.Pending > 0 && !slices.ContainsFunc(history.Outages, inOutage) {
					t.Errorf("%d messages wait at %v, outside %+v", p.Pending, p.Time, history.Outages)
				}
			}
			if !slices.Equal(peaks, []uint64{12, 30}) || !slices.Equal(outagesOf(history), []int{12, 30}) {
				t.Fatalf("the peaks are %v, and the outages %v", peaks, outagesOf(history))
			}
			stopped := history.Outages[len(history.Outages)-1]
			near(t, "the stop", stopped.To.Sub(stopped.From).Seconds(), stop.Seconds())
		}
	})
}

func TestOutagesBetweenTwoSamplesKeepTheirPeaks(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		s.link(true)
		s.flow(5, 0, 0)
		look := func() {
			time.Sleep(20 * time.Millisecond)
			s.monitor.Status(s.t.Context())
		}
		for _, backlog := range []int{30, 60} {
			look()
			s.link(false)
			s.publish(backlog, reading)
			look()
			s.link(true)
			s.answer(backlog, queue.Done)
		}
		look()
		for _, when := range []string{"before", "after"} {
			if peaks := peaksOf(s.monitor.History()); !slices.Equal(peaks, []uint64{30, 60}) {
				t.Errorf("%s a restart, the peaks are %v", when, peaks)
			}
			s.restart(false, time.Second)
		}
	})
}

func TestAnOutageOutlivesACrash(t *testing.T) {
	inSite(t, queue.Policy{MaxBytes: 3 * 86400 * 100}, func(s *site) {
		s.link(true)
		s.flow(1, 1, 1)
		s.outage(40)
		s.restart(true, time.Second)
		s.expect(api.Notice, "Connecting")
		s.link(true)
		s.flow(900, 1, 1)
		s.link(false)
		s.flow(300, 1, 0)

		s.restart(true, 10*time.Second)
		for range 2 { // before the first attempt has failed, and after
			status := s.expect(api.Warning, "Offline", problem.UpstreamUnreachable)
			up := status.Upstreams[0]
			near(t, "the time offline", status.Time.Sub(up.Since).Seconds(), 310)
			near(t, "the time since a delivery", status.Time.Sub(up.LastDelivery).Seconds(), 311)
			near(t, "the days of room", *up.RoomDays, 3)
			s.link(false)
		}
		if got := outagesOf(s.monitor.History()); !slices.Equal(got, []int{40, -310}) {
			t.Errorf("the outages are %v", got)
		}

		// Days with the power off are not drawn as the link's fault.
		s.restart(false, 3*time.Hour)
		s.flow(5, 0, 0)
		s.link(true)
		status := s.expect(api.Notice, "Connected")
		if got := outagesOf(s.monitor.History()); !slices.Equal(got, []int{40, 310, 5}) || status.Time.Sub(status.Upstreams[0].Since) > 0 {
			t.Errorf("the outages are %v, and the link is up since %v", got, status.Upstreams[0].Since)
		}
	})
}

func TestAnOutageWithNoTrafficIsKeptWithoutWriting(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		s.link(false)
		s.flow(3, 1, 0)
		s.flow(10, 0, 0)
		saves := s.queue.Status().Saves
		time.Sleep(10 * time.Minute)
		if more := s.queue.Status().Saves - saves; more > 0 {
			t.Errorf("it saved %d times", more)
		}
		s.restart(true, 2*time.Second)
		if got := outagesOf(s.monitor.History()); !slices.Equal(got, []int{-615}) {
			t.Errorf("the outages are %v", got)
		}
	})
}

func TestALastDeliveryThatIsOutOfDateIsNotClaimed(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		s.link(true)
		s.outage(3)
		s.flow(600, 1, 1)
		s.restart(true, time.Second)
		if up := s.expect(api.Notice, "Connecting").Upstreams[0]; !up.LastDelivery.IsZero() {
			t.Errorf("the last delivery is given as %v", up.LastDelivery)
		}
	})
}

func TestHistoryIsBoundedAndCostsFewWrites(t *testing.T) {
	inSite(t, queue.Policy{}, func(s *site) {
		written := 0
		s.store.BeforeSave(func(changes []queue.Change) error {
			if at := slices.IndexFunc(changes, func(c queue.Change) bool { return strings.HasSuffix(string(c.Key), "history") }); at >= 0 {
				s.set(func(*monitor.GatewayState) { written += len(changes[at].Value) })
			}
			return nil
		})
		for n := range 1200 {
			s.link(n%2 == 1)
			time.Sleep(3 * time.Second)
		}
		time.Sleep(30 * time.Minute)
		s.set(func(*monitor.GatewayState) {
			if written > wear.BytesPerDay/4 {
				t.Errorf("an hour of flapping wrote %d bytes", written)
			}
			written = 0
		})
		time.Sleep(90 * time.Minute)
		history := s.monitor.History()
		near(t, "the outages", float64(len(history.Outages)), 500)
		if len(history.Points) > 2500 {
			t.Errorf("the history has %d points", len(history.Points))
		}
		s.set(func(*monitor.GatewayState) {
			if written > 0 {
				t.Errorf("a quiet gateway wrote %d bytes", written)
			}
		})
		s.restart(false, 23*time.Hour)
		history = s.monitor.History()
		if span := history.Time.Sub(history.Points[0].Time); span > 24*time.Hour || len(outagesOf(history)) > 0 {
			t.Errorf("a day later it spans %v, with %d outages", span, len(history.Outages))
		}
	})
}
