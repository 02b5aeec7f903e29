package broker_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"layover/mqtt/wire"
	"layover/queue"
)

const saveDelay = 200 * time.Millisecond

func withSaveDelay(s *site) {
	s.queueOptions.Limits.SaveDelay = saveDelay
	s.policy.Route = func(clientID, topic, origin string) []queue.Message {
		copies := routeToCloud(clientID, topic, origin)
		if topic == "alarm" {
			copies[0].Priority = 1
		}
		return copies
	}
}

func timed(action func()) time.Duration {
	began := time.Now()
	action()
	return time.Since(began)
}

// startSensors starts clients that publish a burst in each period, by their own clocks, and wait for nothing. Each burst
// is held up by as much as jitter on its way.
func (s *site) startSensors(count, burst int, period, jitter, length time.Duration) {
	for n := range count {
		c, random := s.connect(fmt.Sprint("sensor", n)), rand.New(rand.NewPCG(uint64(n), 0))
		go func() { _, _ = io.Copy(io.Discard, c) }()
		go func() {
			start := time.Now().Add(period * time.Duration(n) / time.Duration(count))
			for beat := range length / period {
				time.Sleep(time.Until(start.Add(beat*period + time.Duration(random.Float64()*float64(jitter)))))
				for range burst {
					_, _ = c.Write(c.Encode(numbered(1, "a", "", 1)))
					time.Sleep(10 * time.Millisecond)
				}
			}
		}()
	}
}

func TestSteadySensorsShareSaves(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		burst          int
		period, jitter time.Duration
	}{{1, 100 * ms, 0}, {1, 200 * ms, 0}, {1, 330 * ms, 20 * ms}, {1, time.Second, 0}, {1, time.Second, 80 * ms}, {3, time.Second, 20 * ms}, {1, 7 * time.Second, time.Second}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			inSite(t, wire.V311, func(s *site) {
				const sensors, warmUp, length = 10, 15 * time.Second, 45 * time.Second
				s.startSensors(sensors, c.burst, c.period, c.jitter, warmUp+length)
				s.sleep(warmUp)
				before := s.store.Saves()
				s.sleep(length + 2*c.period)
				saves := s.store.Saves() - before
				t.Logf("%d saves for %d messages", saves, sensors*c.burst*int(length/c.period))
				equal(s, "there are at most a quarter more than the fewest saves", saves <= int(length/saveDelay*5/4), true)
			}, withSaveDelay)
		})
	}
}

// waiter is a device that waits for its acknowledgements.
type waiter struct {
	qos byte
	// Each of its workers publishes a batch, waits until that is acknowledged, and pauses.
	workers, batch int
	pause, jitter  time.Duration
	// ticks makes the pause count from the start of the batch. A tick that it misses is lost.
	ticks bool
}

// run works until ctx ends, and adds to lost the nanoseconds by which the acknowledgements have set its workers back.
func (w waiter) run(ctx context.Context, c *client, seed uint64, lost *atomic.Int64) {
	answers := make([]chan struct{}, w.workers)
	var running sync.WaitGroup
	for worker := range answers {
		answers[worker] = make(chan struct{}, w.batch)
		running.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(worker)))
			for time.Sleep(time.Duration(random.Int64N(int64(w.pause)))); ctx.Err() == nil; {
				pause := w.pause + time.Duration((2*random.Float64()-1)*float64(w.jitter))
				took := timed(func() {
					for n := range w.batch {
						_ = c.TrySend(numbered(uint16(1+worker*w.batch+n), "a", "", w.qos))
					}
					for range w.batch {
						<-answers[worker]
					}
				})
				if w.ticks {
					pause, took = pause-took, max(took-pause, 0)
				}
				lost.Add(int64(took))
				time.Sleep(pause)
			}
		})
	}
	go func() {
		for packet, err := c.Next(); err == nil; packet, err = c.Next() {
			if answer := packet.(*wire.Ack); answer.Type == wire.PUBREC {
				go func() { _ = c.TrySend(ack(wire.PUBREL, answer.ID)) }()
			} else {
				answers[int(answer.ID-1)/w.batch] <- struct{}{}
			}
		}
	}()
	running.Wait()
}

func TestTheWaitLimitsNoDevicesRate(t *testing.T) {
	const ms = time.Millisecond
	for _, w := range []waiter{
		// QoS, workers, batch, pause, jitter, ticks
		{1, 1, 1, 30 * ms, 0, false}, {1, 1, 1, 80 * ms, 0, false}, {1, 1, 1, 200 * ms, 0, false}, {1, 1, 1, time.Second, 0, false},
		{1, 1, 1, 5 * time.Second, 0, false}, {1, 1, 1, 80 * ms, 70 * ms, false}, {1, 1, 1, time.Second, 900 * ms, false},
		{1, 1, 1, 80 * ms, 0, true}, {1, 1, 1, 170 * ms, 0, true}, {1, 1, 4, 300 * ms, 0, false}, {1, 1, 12, time.Second, 0, false},
		{1, 3, 1, 130 * ms, 0, false}, {1, 4, 1, time.Second, 0, false}, {1, 4, 2, 500 * ms, 400 * ms, false},
		{2, 1, 1, 80 * ms, 0, false}, {2, 3, 2, time.Second, 0, false},
	} {
		for _, c := range []struct{ devices, sensors int }{{1, 0}, {3, 5}} {
			t.Run(fmt.Sprint(w, c), func(t *testing.T) {
				t.Parallel()
				length := max(30*time.Second, 100*w.pause)
				var lost atomic.Int64
				inSite(t, wire.V311, func(s *site) {
					ctx, cancel := context.WithTimeout(s.t.Context(), length)
					defer cancel()
					s.startSensors(c.sensors, 1, time.Second, 0, length)
					var running sync.WaitGroup
					for n := range c.devices {
						device := s.connect(fmt.Sprint(n), persistent)
						running.Go(func() { w.run(ctx, device, uint64(n), &lost) })
					}
					running.Wait()
					s.sleep(2 * time.Second)
				}, withSaveDelay)
				percent := 100 * float64(lost.Load()) / float64(c.devices*w.workers) / float64(length)
				if percent > 3.5 { // the 2% that is tolerated, and what a device's own jitter can hide
					t.Errorf("it lost %.1f%% of its rate", percent)
				}
			})
		}
	}
}

// With its period equal to the wait, a device that starts to send a backlog seems to keep to its schedule.
func TestADeviceThatStartsToWaitAtItsOldRateIsFound(t *testing.T) {
	inSite(t, wire.V311, func(s *site) {
		c := s.connect("c")
		for range 50 {
			time.Sleep(saveDelay - timed(func() { c.pub("a", "", 1) }))
		}
		took := timed(func() {
			for range 1000 {
				c.pub("a", "", 1)
			}
		})
		equal(s, fmt.Sprint(took, " is under half a minute"), took < 30*time.Second, true)
	}, withSaveDelay)
}

func TestNoSaveWaitsWhereThatWouldBeFelt(t *testing.T) {
	inSite(t, wire.V311, func(s *site) {
		var c *client
		took := func(what string, want time.Duration, action func()) {
			t.Helper()
			equal(s, "the time for "+what, timed(action), want)
			s.sleep(time.Minute)
		}
		took("a new connection", 0, func() { c = s.connect("c", withWill(offline)).pub("a", "", 1) })
		took("a lone reading", saveDelay, func() { c.pub("a", "", 1) })
		took("one publish after another", saveDelay, func() {
			for range 100 {
				c.pub("a", "", 1)
			}
		})
		for window, first := range map[int]time.Duration{4: saveDelay, 64: 0} {
			took("a full window", first, func() {
				for n := range 500 + window {
					if n >= window {
						c.Expect(ack(wire.PUBACK, 1))
					}
					if n < 500 {
						c.Send(numbered(1, "a", "", 1))
					}
				}
			})
		}
		took("QoS 2", 0, func() { c.pub("a", "", 2) })
		took("a raised priority", 0, func() { c.pub("alarm", "", 1) })
		took("a subscription behind a reading", 0, func() {
			c.Send(numbered(1, "a", "", 1), &wire.Subscribe{ID: 2, Subscriptions: []wire.Subscription{{Filter: "b"}}})
			c.Expect(ack(wire.PUBACK, 1), &wire.Suback{Type: wire.SUBACK, ID: 2, Reasons: []wire.Reason{0}})
		})
	}, withSaveDelay)
}
