package uplink_test

import (
	"context"
	"errors"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/queue"
)

// behaviour is what the other end of a fake link does.
type behaviour int32

const (
	delivers behaviour = iota
	refusesDials
	// swallows takes messages and never answers, and takesNothing is connected and asks for none.
	swallows
	takesNothing
	// hangsUp answers the dial, and then closes, as some portals do.
	hangsUp
)

// fakeLink is an upstream whose dials and messages take a second each, in simulated time.
type fakeLink struct {
	*uplink.Upstream
	behaviour, dials atomic.Int32
}

func (f *fakeLink) set(b behaviour)     { f.behaviour.Store(int32(b)) }
func (f *fakeLink) is(b behaviour) bool { return f.behaviour.Load() == int32(b) }

func (f *fakeLink) open(ctx context.Context, _ *url.URL) (uplink.Session, error) {
	f.dials.Add(1)
	if f.is(refusesDials) {
		return nil, errors.New("no route")
	}
	return f, dial.Sleep(ctx, time.Second)
}

func (f *fakeLink) Serve(ctx context.Context) uplink.Ending {
	link := f.Attach(queue.LinkOptions{})
	defer link.Close()
	f.Health.Connected("fake://office", "fake")
	var held []queue.Delivery
	for dial.Sleep(ctx, 100*time.Millisecond) == nil {
		if f.is(refusesDials) || f.is(hangsUp) {
			return uplink.Ending{Err: errors.New("lost")}
		}
		if f.is(takesNothing) {
			continue
		}
		wait, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		batch, _ := link.Take(wait, queue.Budget{Messages: 10, Bytes: 1 << 20})
		cancel()
		held = append(held, batch...)
		if len(held) > 0 && f.is(delivers) && dial.Sleep(ctx, 500*time.Millisecond) == nil {
			for i := range held {
				link.Settle(&held[i], queue.Outcome{Verdict: queue.Done})
			}
			held = nil
			f.Health.Delivered()
		}
	}
	return uplink.Ending{}
}

// boat has a queue whose messages go to all its links.
type boat struct {
	*testing.T
	queue    *queue.Queue
	clock    queue.Clock
	policies map[string]queue.Policy
	links    map[string]*fakeLink
	running  sync.WaitGroup
}

func withBoat(t *testing.T, test func(*boat)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b := &boat{T: t, clock: mqtttest.Boot(time.Now(), true).Read, policies: map[string]queue.Policy{}, links: map[string]*fakeLink{}}
		b.queue = testrig.Value(queue.Open(queue.NewMemoryStore(), queue.Options{Clock: b.clock}))
		t.Cleanup(func() {
			b.running.Wait()
			b.queue.Close()
		})
		test(b)
	})
}

func (b *boat) start(name string, options uplink.Options) *fakeLink {
	options.Name, options.Queue, options.Clock, options.URLs = name, b.queue, b.clock, []*url.URL{{Scheme: "fake", Host: "office"}}
	if main := b.links[options.StandbyFor]; main != nil {
		options.Main = main.History
	}
	f := &fakeLink{Upstream: testrig.Value(uplink.New(options))}
	b.links[name], b.policies[name] = f, queue.Policy{StandbyFor: options.StandbyFor}
	b.queue.Reconfigure(b.policies, 0)
	b.running.Go(func() { f.Run(func() { f.Connect(b.Context(), 0, f.open) }) })
	synctest.Wait()
	return f
}

func (b *boat) publish(count, priority int) {
	lane := map[bool]string{false: "reading", true: "alarm"}[priority > 0]
	for range count {
		var copies []queue.Message
		for name := range b.links {
			copies = append(copies, queue.Message{Upstream: name, Lane: lane, Topic: lane, Priority: priority})
		}
		b.queue.Submit(queue.Write{Messages: copies}, nil)
	}
}

// after lets time pass, and then checks a link. It is connected if why is empty.
func (b *boat) after(wait time.Duration, f *fakeLink, why uplink.Waiting, dials int32, delivered uint64) {
	b.Helper()
	time.Sleep(wait)
	synctest.Wait()
	state := f.State()
	if state.Waiting != why || !state.Healthy() || len(state.Problems) > 0 || f.dials.Load() != dials || f.Ledger().Delivered != delivered {
		b.Fatalf("%d dials and %d delivered, in the state %+v", f.dials.Load(), f.Ledger().Delivered, state)
	}
}

func TestCallsComeAtIntervalsOrForARaisedPriority(t *testing.T) {
	withBoat(t, func(b *boat) {
		f := b.start("iridium", uplink.Options{DialEvery: 15 * time.Minute})
		b.after(time.Minute, f, uplink.BetweenCalls, 1, 0)
		if wait := time.Until(f.State().NextCall); wait < 14*time.Minute-time.Second || wait > 14*time.Minute+time.Second {
			b.Errorf("the next call is in %v", wait)
		}
		b.publish(300, 0)
		b.after(13*time.Minute, f, uplink.BetweenCalls, 1, 0)
		b.after(2*time.Minute, f, uplink.BetweenCalls, 2, 300)
		b.publish(1, 1)
		b.after(2*time.Second, f, "", 3, 301)
		b.after(time.Minute, f, uplink.BetweenCalls, 3, 301)
		b.publish(1, 0)
		f.Flush()
		b.after(time.Minute, f, uplink.BetweenCalls, 4, 302)
	})
}

func TestOnlyCommandsKeepACallOpen(t *testing.T) {
	withBoat(t, func(b *boat) {
		f := b.start("iridium", uplink.Options{DialEvery: time.Hour})
		for range 60 {
			f.KeepCall()
			time.Sleep(time.Second)
		}
		b.after(0, f, "", 1, 0)
		b.after(5*time.Second, f, uplink.BetweenCalls, 1, 0)

		b.publish(100, 0)
		f.Flush()
		for range 300 {
			b.publish(1, 0)
			time.Sleep(100 * time.Millisecond)
		}
		if ledger := f.Ledger(); f.State().Connected || ledger.Delivered < 100 || ledger.InFlight > 0 {
			b.Errorf("under a steady stream: %+v", ledger)
		}
		f.set(takesNothing)
		f.Flush()
		b.after(time.Minute, f, uplink.BetweenCalls, 3, f.Ledger().Delivered)
	})
}

func TestFailedCallsAreAnOutageAndAreRepeatedSparingly(t *testing.T) {
	withBoat(t, func(b *boat) {
		f := b.start("iridium", uplink.Options{DialEvery: time.Hour})
		time.Sleep(time.Minute)
		f.set(refusesDials)
		time.Sleep(5 * time.Hour)
		if state := f.State(); state.Healthy() || len(state.Problems) != 1 || f.dials.Load() > 25 {
			b.Errorf("%d dials, and the state %+v", f.dials.Load(), state)
		}
		f.set(delivers)
		b.publish(1, 1)
		b.after(2*time.Second, f, "", f.dials.Load()+1, 1)
	})
}

func TestAStandbyStepsInWheneverTheMainUpstreamCannotDeliver(t *testing.T) {
	for name, c := range map[string]struct {
		behaviour behaviour
		priority  int
		pause     queue.Pause
		spend     int
		within    time.Duration
	}{
		"it is down":               {behaviour: refusesDials, within: 8 * time.Second},
		"it hangs up at once":      {behaviour: hangsUp, within: 25 * time.Second},
		"it takes nothing":         {behaviour: takesNothing, within: 23 * time.Second},
		"an alarm gets no answer":  {behaviour: swallows, priority: 1, within: 4 * time.Second},
		"it is paused":             {pause: queue.Paused, within: 8 * time.Second},
		"its cap has been used up": {spend: 1000, within: 8 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withBoat(t, func(b *boat) {
				wifi := b.start("wifi", uplink.Options{DataCap: dial.DataCap{Bytes: 1000, Per: dial.Month}})
				iridium := b.start("iridium", uplink.Options{StandbyFor: "wifi"})
				b.publish(50, 0)
				b.after(time.Minute, iridium, uplink.OnStandby, 0, 0)

				wifi.set(c.behaviour)
				wifi.Meter.Add(c.spend, 0)
				testrig.Must(b, b.queue.SetPause(b.Context(), "wifi", c.pause))
				b.publish(1, c.priority)
				b.after(c.within, iridium, "", 1, 1)
				b.after(10*time.Minute, iridium, "", 1, 1)
				if c.spend > 0 {
					return
				}
				wifi.set(delivers)
				testrig.Must(b, b.queue.SetPause(b.Context(), "wifi", queue.Running))
				b.after(time.Minute, iridium, uplink.OnStandby, 1, 1)
			})
		})
	}
}

func TestAStandbySitsOutAReconnectAndTheMainUpstreamsCalls(t *testing.T) {
	withBoat(t, func(b *boat) {
		wifi := b.start("wifi", uplink.Options{})
		cellular := b.start("cellular", uplink.Options{StandbyFor: "wifi", DialEvery: time.Hour})
		iridium := b.start("iridium", uplink.Options{StandbyFor: "cellular"})
		time.Sleep(time.Minute)
		wifi.set(refusesDials)
		time.Sleep(300 * time.Millisecond)
		wifi.set(delivers)
		b.after(time.Minute, cellular, uplink.OnStandby, 0, 0)

		wifi.set(refusesDials)
		time.Sleep(time.Minute)
		b.publish(5, 0)
		time.Sleep(30 * time.Minute)
		b.publish(1, 1)
		b.after(time.Minute, cellular, uplink.BetweenCalls, 2, 6)
		b.after(0, iridium, uplink.OnStandby, 0, 0)

		cellular.set(refusesDials)
		b.publish(1, 1)
		b.after(4*time.Second, iridium, "", 1, 1)
		wifi.set(delivers)
		b.after(time.Minute, iridium, uplink.OnStandby, 1, 1)
	})
}

func TestACappedUpstreamLeavesItsSessionToItsStandby(t *testing.T) {
	withBoat(t, func(b *boat) {
		var taken atomic.Bool
		cellular := b.start("cellular", uplink.Options{DataCap: dial.DataCap{Bytes: 1000, Per: dial.Month}, SessionTaken: taken.Load})
		time.Sleep(time.Minute)
		cellular.Meter.Add(1000, 0)
		taken.Store(true)
		cellular.set(hangsUp)
		time.Sleep(time.Minute)
		cellular.set(delivers)
		if dials := cellular.dials.Load(); dials != 1 {
			b.Errorf("%d dials", dials)
		}
		taken.Store(false)
		time.Sleep(2 * time.Second)
		if !cellular.State().Connected {
			b.Error("with the standby gone, it has not connected for the alarms")
		}
	})
}
