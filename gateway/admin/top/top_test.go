package top

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/admin/internal/wear"
	"layover/gateway/uplink/dial"
	"layover/internal/testrig"
	"layover/queue"
	"layover/queue/storetest"
)

// boat is a recorder on a real queue, in a bubble's time, which starts on 1 January 2000. Its upstream "sat" is billed from the 17th.
type boat struct {
	*Recorder
	t       *testing.T
	store   queue.Store
	queue   *queue.Queue
	wire    atomic.Int64
	written atomic.Int64
	// offset, unless it is zero, makes the clock wrong and untrusted.
	offset atomic.Int64
}

var satCap = dial.DataCap{Bytes: 3_000_000, Per: dial.Month, BillingDay: 17}

func onBoat(t *testing.T, play func(*boat)) {
	synctest.Test(t, func(t *testing.T) {
		b, store := &boat{t: t}, storetest.NewFaulty(queue.NewMemoryStore())
		store.BeforeSave(func(changes []queue.Change) error {
			for _, change := range changes {
				if strings.Contains(string(change.Key), "a/top") {
					b.written.Add(int64(len(change.Key) + len(change.Value)))
				}
			}
			return nil
		})
		b.store, b.queue = store, testrig.Value(queue.Open(store, queue.Options{}))
		b.start()
		defer func() { b.Close(); b.queue.Close() }()
		play(b)
	})
}

func (b *boat) open() *Recorder {
	return testrig.Value(Open(b.t.Context(), b.queue, func() (time.Time, bool) {
		return time.Now().Round(0).Add(time.Duration(b.offset.Load())), b.offset.Load() == 0
	}))
}

func (b *boat) start() {
	b.Recorder = b.open()
	b.Start(func() []Link {
		_, end := satCap.Bounds(time.Now())
		return []Link{{Name: "wifi"}, {"sat", dial.Usage{BillingDay: satCap.BillingDay, Sent: b.wire.Load(), Period: dial.Month, Cap: satCap.Bytes}, time.Until(end)}}
	})
	time.Sleep(time.Millisecond) // off the beat of the collections
}

func (b *boat) crash() {
	b.stop()
	b.running.Wait()
}

// skip stops the gateway for a while, which spares simulating each second.
func (b *boat) skip(span time.Duration) {
	b.Close()
	b.queue.Close()
	time.Sleep(span)
	b.queue = testrig.Value(queue.Open(b.store, queue.Options{}))
	b.start()
}

func (b *boat) send(topic, device string, bytes int) {
	b.Counter(api.Sent, "sat").Add(topic, device, bytes)
	b.wire.Add(int64(2 * bytes))
}

func (b *boat) sat(window api.Window) api.Flow { return b.Report(window, "sat", 1000).Flows[0] }

func (b *boat) expect(window api.Window, want string) {
	b.t.Helper()
	var rows []string
	for _, r := range b.sat(window).Topics.Rows {
		rows = append(rows, fmt.Sprintf("%s %d %d", r.Name, r.Messages, r.Bytes+r.UncountedBytes))
	}
	if got := strings.Join(rows, ", "); got != want {
		b.t.Errorf("the %s has %q, want %q", window, got, want)
	}
}

func TestEachWindowHasItsOwnTraffic(t *testing.T) {
	t.Parallel()
	onBoat(t, func(b *boat) {
		b.skip(15 * day)
		b.send("last-month", "gps", 1000)
		b.skip(2 * day)
		b.send("this-month", "gps", 500)
		b.skip(2 * day)
		b.send("today", "engine", 200)
		b.skip(2 * time.Hour)
		b.send("now", "engine", 30)
		b.send("now", "gps", 20)
		b.Counter(api.Published, "").Add("local", "panel", 7)
		b.Counter(api.Received, "sat").Add("command", "", 9)
		b.Counter(api.Received, "wifi")

		b.expect(api.WindowHour, "now 2 50")
		b.expect(api.WindowDay, "today 1 200, now 2 50")
		b.expect(api.WindowMonth, "this-month 1 500, today 1 200, now 2 50")
		var flows []string
		for _, f := range b.Report(api.WindowMonth, "", 1).Flows {
			flows = append(flows, fmt.Sprintf("%s %s %d %d %v", f.Direction, f.Upstream, f.Bytes, f.WireBytes, f.Devices))
		}
		want := []string{
			"sent wifi 0 0 {[] {0 0}}", "sent sat 750 1500 {[{gps {2 520} 0}] {2 230}}",
			"received sat 9 0 {[] {1 9}}", "published  7 0 {[{panel {1 7} 0}] {0 0}}",
		}
		if !slices.Equal(flows, want) {
			t.Errorf("the flows are %q", flows)
		}
		if from := b.sat(api.WindowMonth).From; from.Day() != 17 {
			t.Errorf("the month is from %v", from)
		}

		b.skip(40 * day)
		b.send("later", "gps", 1)
		b.skip(time.Second)
		records := 0
		err := b.queue.Records(b.t.Context(), []byte(bucketPrefix), func(queue.Record) error { records++; return nil })
		if err != nil || records != len(scales) {
			t.Errorf("%d records are left: %v", records, err)
		}
	})
}

func TestRowsBoundTheTruth(t *testing.T) {
	t.Parallel()
	for _, names := range []uint64{keptNames, 3000, 1 << 40} {
		onBoat(t, func(b *boat) {
			random := rand.New(rand.NewPCG(names, 1))
			skewed, truth, total := rand.NewZipf(random, 1.1, 1, names-1), map[string]uint64{}, uint64(0)
			for round := range uint64(12) {
				for range 2500 {
					// The heavy topics change now and then, so that some start as newcomers to full tables.
					topic, size := fmt.Sprint((skewed.Uint64()+round/5*77)%names), 1+random.IntN(100)
					b.send(topic, "gps", size)
					truth[topic], total = truth[topic]+uint64(size), total+uint64(size)
				}
				b.skip(25 * time.Minute)
			}
			for _, window := range []api.Window{api.WindowDay, api.WindowMonth} {
				flow, listed := b.sat(window), map[string]bool{}
				sum := flow.Topics.Other.Bytes
				for _, r := range flow.Topics.Rows {
					sum, listed[r.Name] = sum+r.Bytes, true
					if truth[r.Name] < r.Bytes || truth[r.Name] > r.Bytes+r.UncountedBytes || r.UncountedBytes > total/100 || names == keptNames && r.UncountedBytes > 0 {
						t.Errorf("%d names: %+v, and the truth is %d", names, r, truth[r.Name])
					}
				}
				for name, bytes := range truth {
					if !listed[name] && (bytes > total/100 || names == keptNames) {
						t.Errorf("%d names: %s is missing, with %d of %d bytes", names, name, bytes, total)
					}
				}
				if flow.Bytes != total || sum != total {
					t.Errorf("%d names: the total is %d and the rows make %d, want %d", names, flow.Bytes, sum, total)
				}
			}
		})
	}
}

func TestCountsOutliveAStopAndACrash(t *testing.T) {
	t.Parallel()
	onBoat(t, func(b *boat) {
		b.send("a", "gps", 10)
		b.skip(time.Second)
		b.send("a", "gps", 10)
		time.Sleep(saveEvery + collectEvery)
		b.send("a", "gps", 10)
		b.crash()
		if stopped := b.open().Report(api.WindowDay, "sat", 1).Flows[0]; stopped.Bytes != 20 || stopped.Forecast != nil {
			t.Errorf("the store alone gives %+v", stopped)
		}
		b.start()
		b.expect(api.WindowHour, "a 2 20")

		// The box boots in 1970, and learns the date later.
		b.offset.Store(int64(-30 * 365 * day))
		b.skip(time.Minute)
		b.send("a", "gps", 10)
		b.expect(api.WindowHour, "a 3 30")
		b.offset.Store(0)
		b.expect(api.WindowMonth, "a 3 30")

		b.Close()
		b.queue.Submit(queue.Write{Records: []queue.Change{{Key: headKey, Value: []byte("{")}, {Key: []byte(bucketPrefix + "x"), Value: []byte("[1")}}}, nil)
		b.start()
		b.expect(api.WindowDay, "a 3 30")
	})
}

// It is not parallel, since it measures the heap.
func TestMemoryAndWritesAreBounded(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	onBoat(t, func(b *boat) {
		before, tail := heap(), strings.Repeat("é", 2500)
		for n := range 10_000 {
			b.send(fmt.Sprint(n, tail), fmt.Sprint(n), 5000)
		}
		if grown := heap() - before; grown > 1<<20 {
			t.Errorf("50 MB of topics took %d bytes", grown)
		}
		b.written.Store(0)
		for n := range 2 * 60 {
			b.send(fmt.Sprint("sensor/", n), "hub", 100)
			time.Sleep(time.Minute)
		}
		if written := b.written.Load(); written == 0 || written > wear.BytesPerDay/3 {
			t.Errorf("two hours wrote %d bytes", written)
		}
		b.skip(time.Second)
		b.written.Store(0)
		time.Sleep(idleSaveEvery + time.Minute)
		if written := b.written.Load(); written > 0 {
			t.Errorf("with no traffic it wrote %d bytes", written)
		}
	})
}

func TestTheForecastGoesByTheLastWeek(t *testing.T) {
	t.Parallel()
	onBoat(t, func(b *boat) {
		if early := b.Forecasts()["sat"]; early != nil {
			t.Errorf("with nothing to go by, the forecast is %+v", early)
		}
		sail := func(days, wireBytesADay int) *api.Forecast {
			for range days * 4 {
				b.send("position", "gps", wireBytesADay/8)
				b.skip(day / 4)
			}
			return b.Forecasts()["sat"]
		}
		near := func(got, want int64) bool { return max(got-want, want-got) <= want/100 }
		b.skip(16 * day) // to the billing day
		if f := sail(10, 80_000); !near(f.Bytes, 31*80_000) || f.UsedBytes != 800_000 || !f.CapReached.IsZero() || f.Ends.UTC().Format(time.DateOnly) != "2000-02-17" {
			t.Errorf("within the cap, the forecast is %+v", f)
		}
		if f := sail(8, 200_000); !near(f.Bytes, 800_000+21*200_000) || !near(int64(time.Until(f.CapReached)), int64(3*day)) {
			t.Errorf("at a higher rate, the forecast is %+v", f)
		}
	})
}

// BenchmarkAdd is the cost to intake. With many topics in turn, nearly every message evicts one.
func BenchmarkAdd(b *testing.B) {
	for _, count := range []int{1, 200, 1_000_000} {
		topics := make([]string, count)
		for i := range topics {
			topics[i] = fmt.Sprintf("vessel/engine/%d/temperature", i)
		}
		b.Run(fmt.Sprint(count, " topics"), func(b *testing.B) {
			var counter Counter
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				counter.Add(topics[i%count], "hub", 50+i%7)
			}
		})
	}
}
