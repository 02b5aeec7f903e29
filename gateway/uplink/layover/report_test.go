package layover

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"layover/internal/link"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/queue"
)

var costHours = flag.Int("hours", 5, "how long TestReportsCostLittle simulates; a month is 744")

// pipes is a listener in memory, which counts what reports cost on the connections that it dials.
type pipes struct {
	accepted chan net.Conn
	closed   chan struct{}
	// cost is the bytes of each Report, Backlog and digest, with the packet of any that has no other frame to leave with.
	cost, reports atomic.Int64
}

func (p *pipes) Addr() net.Addr { return &net.TCPAddr{} }
func (p *pipes) Close() error   { close(p.closed); return nil }

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.accepted:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) dial(context.Context, string) (net.Conn, error) {
	ours, theirs := net.Pipe()
	p.accepted <- theirs
	const digestBytes = 5
	p.cost.Add(digestBytes)
	return &countedConn{Conn: ours, pipes: p}, nil
}

type countedConn struct {
	net.Conn
	*pipes
	written bytes.Buffer
	frames  *link.Conn // nil until the CONNECT has gone
}

func (c *countedConn) Close() error { return c.Conn.Close() }

func (c *countedConn) Write(data []byte) (int, error) {
	if c.frames == nil {
		c.frames = link.NewConn(&c.written, nil, false)
		return c.Conn.Write(data)
	}
	c.written.Write(data)
	alone := true
	for frame, err := c.frames.Read(); err == nil; frame, err = c.frames.Read() {
		switch frame.(type) {
		case *link.Report:
			c.reports.Add(1)
			c.cost.Add(int64(link.SizeOf(frame)))
		case *link.Backlog:
			c.cost.Add(int64(link.SizeOf(frame)))
		default:
			alone = false
		}
	}
	if alone {
		c.cost.Add(packetCost)
	}
	return c.Conn.Write(data)
}

// healthyStatus changes in every figure at every look, and words its backlog as a gateway does.
func healthyStatus(u *Uplink, random *rand.Rand) link.Status {
	status := link.Status{
		Verdict: "Healthy. Connected, and nothing is waiting.", Version: "1.12.3", Pending: u.Ledger().Pending,
		MonthBytes: uint64(u.Meter.Usage().Sent) + random.Uint64N(1<<30), Room: time.Duration(random.Int64N(1000 * int64(time.Hour))), RoomKnown: true,
	}
	if status.Pending > 0 {
		status.Verdict = fmt.Sprintf("Healthy. Delivering: %d messages to go.", status.Pending)
		status.Oldest, status.UsedPercent = time.Duration(random.IntN(60))*time.Second, random.Uint64N(3)
	}
	return status
}

func TestReportsCostLittle(t *testing.T) {
	for name, c := range map[string]struct {
		// Up to burst messages are published in each period.
		burst                         int
		period, batchDelay, dialEvery time.Duration
	}{
		"idle":    {period: time.Hour},
		"busy":    {burst: 5, period: 10 * time.Second, batchDelay: time.Second},
		"bursts":  {burst: 100, period: 3 * time.Minute, batchDelay: time.Minute},
		"calling": {burst: 5, period: time.Minute, dialEvery: 15 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				network := &pipes{accepted: make(chan net.Conn), closed: make(chan struct{})}
				s := &site{T: t, office: startOffice(t, network, nil), store: queue.NewMemoryStore()}
				s.options.Name, s.options.URLs, s.options.Dial.Connect = "up", []*url.URL{{Scheme: "layover", Host: "office:1"}}, network.dial
				s.options.Login.HostName, s.options.BatchDelay, s.options.DialEvery = "boat", c.batchDelay, c.dialEvery
				var looking sync.Mutex
				figures, traffic := rand.New(rand.NewPCG(1, 1)), rand.New(rand.NewPCG(2, 2))
				s.options.Operator.Status = func(context.Context) (link.Status, bool) {
					looking.Lock()
					defer looking.Unlock()
					return healthyStatus(s.uplink, figures), true
				}
				s.open()
				defer s.queue.Close()
				s.start()
				defer s.stop()
				run := func(span time.Duration) {
					for range span / c.period {
						for range traffic.IntN(c.burst + 1) {
							s.publish("tank/level", "71.5")
						}
						time.Sleep(c.period)
						s.office.locked(func() { s.office.stored = nil })
					}
				}
				run(2 * time.Hour) // in which it spends what it starts with
				network.cost.Store(0)
				network.reports.Store(0)
				span := time.Duration(*costHours) * time.Hour
				run(span)
				monthly, apart := float64(network.cost.Load())*float64(month)/float64(span), span/time.Duration(max(1, network.reports.Load()))
				t.Logf("%.0f kB a month, with a report every %v", monthly/1000, apart.Round(time.Second))
				if monthly >= 300_000 || apart > time.Hour {
					t.Fail()
				}
			})
		})
	}
}

// watched is a reporter that has sent its first report.
type watched struct {
	reporter
	now    time.Time
	status link.Status
}

func newWatched() *watched {
	w := &watched{reporter: newReporter(), now: time.Unix(1e9, 0), status: link.Status{Version: "1"}}
	w.look(false)
	return w
}

// look reports whether a report is sent.
func (w *watched) look(shared bool) bool {
	w.now = w.now.Add(lookEvery)
	w.note(look{status: w.status})
	return w.due(w.now, shared) != nil
}

func TestWhatIsReportedAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*link.Status)
		// looks is how many it takes, or zero for never without other frames.
		looks int
	}{
		"a problem":        {func(s *link.Status) { s.Problems[0].Code = problem.QueueFull }, 2},
		"a pause":          {func(s *link.Status) { s.Verdict = "Paused: nothing goes." }, 2},
		"a new version":    {func(s *link.Status) { s.Version = "2" }, 2},
		"a large backlog":  {func(s *link.Status) { s.Pending = 500 }, 1},
		"a parked message": {func(s *link.Status) { s.Parked = 1 }, 1},
		"a few messages":   {func(s *link.Status) { s.Pending = 5 }, 0},
		"more bytes":       {func(s *link.Status) { s.MonthBytes = 1e6 }, 0},
	} {
		w, looks := newWatched(), 0
		c.change(&w.status)
		for i := 1; i <= 1000; i++ {
			if w.look(false) {
				looks += i
			}
		}
		if shared := w.look(true); looks != c.looks || shared != (c.looks == 0) {
			t.Errorf("%s was reported after %d looks, and with the next ping: %v", name, looks, shared)
		}
	}
}

func TestASiteThatFlapsReportsSeldom(t *testing.T) {
	w, reports := newWatched(), 0
	for i := range 24 * time.Hour / lookEvery {
		w.status.Severity = link.Severity(i / 3 % 2)
		if w.look(false) {
			reports++
		}
	}
	if most := stateBurst + int(24*time.Hour/stateEvery); reports > most || reports < most/2 {
		t.Errorf("%d reports in a day", reports)
	}
}

func TestOnlyAnOfficeThatLacksTheLastReportGetsAWholeOne(t *testing.T) {
	w := newWatched()
	w.connected(w.status.Digest())
	if w.look(false) {
		t.Error("it repeated what the office has")
	}
	w.connected(new(link.Status).Digest())
	w.note(look{status: w.status})
	got, err := w.due(w.now, false).Apply(&link.Status{Verdict: "from a restored store"})
	testrig.Must(t, err)
	if got != w.status {
		t.Errorf("another office has %+v", got)
	}
}
