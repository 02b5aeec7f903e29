package office

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"layover/internal/link"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/mqtt/broker"
	"layover/queue"
)

// countingStore adds up the bytes that are saved.
type countingStore struct {
	queue.Store
	bytes, saves int
}

func (s *countingStore) Save(changes []queue.Change) error {
	s.saves++
	for _, change := range changes {
		s.bytes += len(change.Key) + len(change.Value)
	}
	return s.Store.Save(changes)
}

// timeline is an office in simulated time, whose sites have connections with no sockets.
type timeline struct {
	*Office
	t     *testing.T
	store *countingStore
	stop  func()
}

func newTimeline(t *testing.T) *timeline {
	l := &timeline{t: t, store: &countingStore{Store: queue.NewMemoryStore()}}
	l.start()
	t.Cleanup(func() { l.stop() })
	return l
}

func (l *timeline) start() {
	q := testrig.Value(queue.Open(l.store, queue.Options{Limits: queue.Limits{SaveDelay: 50 * time.Millisecond}}))
	o := testrig.Value(Open(l.t.Context(), Options{Queue: q}))
	ctx, cancel := context.WithCancel(context.Background())
	go o.Run(ctx)
	l.Office, l.stop = o, func() {
		cancel()
		o.Save()
		testrig.Must(l.t, q.Close())
	}
}

func (l *timeline) connect(name string) *connection {
	c := &connection{office: l.Office, peer: &broker.SiteConn{Name: name}, socket: &socket{}}
	testrig.Must(l.t, func() error { _, _, err := l.join(c); return err }())
	l.locked(func() { l.noteReady(c) })
	return c
}

func (l *timeline) report(c *connection, status link.Status) {
	c.socket.lastRead.Store(new(time.Now()))
	testrig.Must(l.t, c.takeReport(status.Since(&c.reported)))
}

// visit is a contact of a site that calls every so often, or that stays connected if that is zero.
func (l *timeline) visit(name string, lasts, dialEvery time.Duration) {
	c := l.connect(name)
	time.Sleep(lasts)
	l.report(c, link.Status{DialEvery: dialEvery})
	l.leave(c)
}

// silentAfter waits until the one site is a problem.
func (l *timeline) silentAfter() time.Duration {
	began := time.Now()
	for len(l.Problems(broker.SessionRoom{})) == 0 {
		time.Sleep(time.Minute)
	}
	if found := l.Problems(broker.SessionRoom{}); found[0].Code != problem.SiteSilent || !l.Sites("")[0].Silent {
		l.t.Errorf("the problems are %v", found)
	}
	return time.Since(began) - time.Minute
}

func TestSilenceIsJudgedByWhatIsUsual(t *testing.T) {
	const minute, hour = time.Minute, time.Hour
	for name, c := range map[string]struct {
		dialEvery time.Duration
		absences  []time.Duration
		want      time.Duration
	}{
		"always connected":       {0, nil, 5 * minute},
		"one long outage":        {0, []time.Duration{3 * hour}, 5 * minute},
		"often away":             {0, []time.Duration{hour, 10 * time.Second, 40 * minute, 2 * minute}, 80 * minute},
		"calling":                {15 * minute, nil, 45 * minute},
		"calling, and sometimes": {15 * minute, []time.Duration{15 * minute, 30 * minute, 15 * minute, 30 * minute}, 60 * minute},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				l := newTimeline(t)
				l.visit("boat", time.Second, c.dialEvery)
				for _, away := range c.absences {
					time.Sleep(away)
					l.visit("boat", time.Second, c.dialEvery)
				}
				if got := l.silentAfter(); got != c.want {
					t.Errorf("it was silent after %v", got)
				}
				l.connect("boat")
				if found := l.Problems(broker.SessionRoom{}); len(found) > 0 {
					t.Errorf("it is back, and the problems are %v", found)
				}
			})
		})
	}
}

func TestASiteIsNotSilentForTheTimeWhenItsOfficeWasStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newTimeline(t)
		l.visit("boat", time.Second, 15*time.Minute)
		for range 2 {
			time.Sleep(10 * time.Minute)
			l.stop()
			time.Sleep(48 * time.Hour)
			l.start()
		}
		if _, _, betweenCalls := l.Count(); betweenCalls != 1 {
			t.Error("it has missed a call")
		}
		if got := l.silentAfter(); got != 25*time.Minute {
			t.Errorf("it was silent after %v more", got)
		}
		l.stop()
		l.start()
		if site := l.Sites("boat")[0]; !site.Silent || site.BetweenCalls {
			t.Error("a restart ended its silence")
		}
	})
}

func TestTheHistoryOfContact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // which starts at midnight
		l, began := newTimeline(t), time.Now().UTC()
		l.visit("boat", time.Hour, 0)
		time.Sleep(10 * time.Second)
		l.visit("boat", 30*time.Minute-10*time.Second, 0)
		time.Sleep(2 * time.Hour)
		l.visit("boat", 0, 0)
		l.stop()
		l.start()
		time.Sleep(30 * time.Minute)
		l.connect("boat")
		time.Sleep(90 * time.Minute)

		site := l.Sites("boat")[0]
		if want := [24]int{18: 100, 19: 50, 21: 1, 22: 100, 23: 100}; site.Hours != want {
			t.Errorf("the hours are %v", site.Hours)
		}
		at := func(minutes time.Duration) time.Time { return began.Add(minutes * time.Minute) }
		want := [3]Contact{{at(0), at(90), 2}, {at(210), at(210), 1}, {From: at(240), Connections: 1}}
		if len(site.Contacts) != len(want) || [3]Contact(site.Contacts) != want {
			t.Errorf("the contacts are %v", site.Contacts)
		}
	})
}

func TestAHistoryIsBoundedWhateverTheClockDoes(t *testing.T) {
	var p presence
	for i := range int64(1000) {
		now := time.Unix(1.7e9+i*300-i%7*1.6e9/6, 0)
		p.begin(now, time.Duration(i)*time.Minute)
		p.extend(now.Add(time.Duration(i%5-1) * 1000 * time.Hour))
		for _, percent := range p.percentages(now, true) {
			if percent < 0 || percent > 100 {
				t.Fatalf("an hour has %d%%", percent)
			}
		}
	}
	if len(p.Contacts) != maxContacts || len(p.Absences) > maxAbsences {
		t.Errorf("there are %d contacts and %d absences", len(p.Contacts), len(p.Absences))
	}
}

func TestReportsSpareTheDisk(t *testing.T) {
	for name, c := range map[string]struct {
		flaps               bool
		mostBytes, mostSync int
	}{"healthy": {false, 20 << 20, 3 * 24}, "flapping": {true, 200 << 20, 24 * (promptSaves + 3)}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				const sites, hours = 100, 3
				l := newTimeline(t)
				var all []*connection
				for n := range sites {
					all = append(all, l.connect(fmt.Sprint("boat-", n)))
					l.report(all[n], link.Status{})
				}
				time.Sleep(time.Minute)
				synctest.Wait()
				l.store.bytes, l.store.saves = 0, 0
				for n := range uint64(hours * 12) {
					for _, conn := range all {
						status := link.Status{Verdict: "Healthy. Connected, and nothing is waiting.", Version: "1.12.3", Pending: n, MonthBytes: n << 20}
						if c.flaps {
							status.Severity = link.Severity(n % 2)
						}
						l.report(conn, status)
					}
					time.Sleep(5 * time.Minute)
				}
				synctest.Wait()
				daily, syncs := l.store.bytes*(1000/sites)*24/hours, l.store.saves*24/hours
				t.Logf("1,000 sites would write %.1f MB of records a day; these took %d syncs a day", float64(daily)/1e6, syncs)
				if daily > c.mostBytes || syncs > c.mostSync || daily == 0 {
					t.Fail()
				}
			})
		})
	}
}
