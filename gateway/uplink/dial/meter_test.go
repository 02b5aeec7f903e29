package dial_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"

	"layover/queue"
)

var (
	noon     = time.Date(2027, 3, 10, 12, 0, 0, 0, time.UTC)
	dailyCap = uplink.Options{DataCap: dial.DataCap{Bytes: 1_000_000, Per: dial.Day}}
)

func wantCapped(t *testing.T, shared *uplink.Upstream, want bool, when string) {
	t.Helper()
	time.Sleep(10 * time.Second)
	if state := shared.State(); state.Usage.Capped != want || slices.Contains(codes(state), problem.DataCapReached) != want {
		t.Fatalf("%s: %+v", when, state)
	}
}

func TestTheCapFollowsTheCalendar(t *testing.T) {
	for period, end := range map[dial.Period]time.Duration{dial.Day: 12 * time.Hour, dial.Month: 21*24*time.Hour + 12*time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			store, options := queue.NewMemoryStore(), uplink.Options{DataCap: dial.DataCap{Bytes: 1000, Per: period}}
			_, shared, stop := openUpstream(t, store, mqtttest.Boot(noon, true), options)
			shared.Meter.Add(600, 399)
			wantCapped(t, shared, false, "a byte short")
			shared.Meter.Add(0, 1)
			wantCapped(t, shared, true, "at the cap")
			stop()
			_, shared, _ = openUpstream(t, store, mqtttest.Boot(noon.Add(end-time.Minute), true), options)
			wantCapped(t, shared, true, "a minute before the end")
			time.Sleep(time.Minute)
			wantCapped(t, shared, false, "in the next period")
		})
	}
}

func TestTheMonthAddsUpTheDaysOfADailyCap(t *testing.T) {
	for trusted, daysInMonth := range map[bool]int{true: 22, false: 31} {
		synctest.Test(t, func(t *testing.T) {
			store := queue.NewMemoryStore()
			_, shared, stop := openUpstream(t, store, mqtttest.Boot(noon, trusted), dailyCap)
			for day := range daysInMonth + 2 {
				shared.Meter.Add(60, 40)
				if usage := shared.Meter.Usage(); usage.MonthBytes != int64(100*(day%daysInMonth+1)) || usage.Sent != 60 {
					t.Fatalf("trusted %t, day %d: %+v", trusted, day, usage)
				}
				if trusted { // the count outlives a restart
					stop()
					_, shared, stop = openUpstream(t, store, mqtttest.Boot(noon.AddDate(0, 0, day+1), true), dailyCap)
				} else {
					time.Sleep(24*time.Hour + 10*time.Second)
				}
			}
		})
	}
}

func TestAWrongClockBuysNoBytesAndBlocksNoneForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, clock := queue.NewMemoryStore(), mqtttest.Boot(time.Unix(0, 0), false)
		q, shared, stop := openUpstream(t, store, clock, dailyCap)
		shared.Meter.Add(1_000_000, 0)
		clock.Set(noon.AddDate(9, 0, 0), false)
		wantCapped(t, shared, true, "after a step that nobody vouches for")
		time.Sleep(13 * time.Hour)
		putAlarm(q) // the queue stores its running time only along with something else
		stop()

		clock = mqtttest.Boot(time.Unix(0, 0), false)
		_, shared, _ = openUpstream(t, store, clock, dailyCap)
		time.Sleep(10 * time.Hour)
		wantCapped(t, shared, true, "after 23 hours over two boots")
		time.Sleep(time.Hour)
		wantCapped(t, shared, false, "after 24 hours")

		shared.Meter.Add(1_000_000, 0)
		clock.Set(noon, true)
		wantCapped(t, shared, true, "when the clock is first set")
		clock.Set(noon.AddDate(-1, 0, 0), true)
		wantCapped(t, shared, true, "a year back")
		clock.Set(noon, true)
		wantCapped(t, shared, true, "forward again")
		clock.Set(noon.AddDate(-1, 0, 0), true)
		time.Sleep(24 * time.Hour)
		wantCapped(t, shared, false, "a day after going back for good")
	})
}

// meterSaves counts the saves that hold a byte count.
type meterSaves struct {
	queue.Store
	count atomic.Int32
}

func (s *meterSaves) Save(changes []queue.Change) error {
	if slices.ContainsFunc(changes, func(c queue.Change) bool { return strings.Contains(string(c.Key), "u/meter/") }) {
		s.count.Add(1)
	}
	return s.Store.Save(changes)
}

func TestTheCountIsSavedSeldomYetACrashLosesLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, clock := &meterSaves{Store: queue.NewMemoryStore()}, mqtttest.Boot(noon, true)
		q, shared, _ := openUpstream(t, store, clock, dailyCap)
		time.Sleep(3 * time.Hour)
		if store.count.Load() > 0 {
			t.Fatalf("%d saves while idle", store.count.Load())
		}
		for range 1777 {
			shared.Meter.Add(250, 50)
			time.Sleep(time.Second)
		}
		synctest.Wait()
		// A second meter sees what a crash would leave.
		saved := testrig.Value(dial.NewMeter(q, upstream, dailyCap.DataCap, shared.Clock, zerolog.Nop())).Usage()
		if lost := 1777*300 - saved.Sent - saved.Received; lost < 0 || lost > 10_000 || store.count.Load() > 55 {
			t.Errorf("%d saves, and %d bytes not saved", store.count.Load(), lost)
		}
	})
}

func TestAWaitingTakeNoticesTheCapComingAndGoing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, shared, _ := openUpstream(t, queue.NewMemoryStore(), mqtttest.Boot(noon, true), dailyCap)
		link, began := q.Attach(upstream, queue.LinkOptions{}), time.Now()
		time.AfterFunc(time.Minute, func() {
			shared.Meter.Add(1_000_000, 0)
			time.Sleep(time.Minute)
			fill(q, 1, 1, func() int { return 1 })
			putAlarm(q)
		})
		if batch := testrig.Value(shared.Pacer.Take(context.Background(), link, plenty)); len(batch) != 1 || batch[0].Topic != "alarm" {
			t.Fatalf("past the cap it took %+v", batch)
		}
		testrig.Value(shared.Pacer.Take(context.Background(), link, plenty))
		if waited := time.Since(began); waited < 12*time.Hour || waited > 12*time.Hour+time.Minute {
			t.Errorf("bulk went after %v", waited)
		}
	})
}
