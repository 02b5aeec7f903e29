package httpuplink

import (
	"sync"
	"time"
)

const (
	// Batches are measured by queue.Message.Size. The largest stays under nginx's default limit of 1 MiB
	// once it is encoded.
	minBatchBytes    = 1 << 10
	firstBatchBytes  = 2 << 10
	maxBatchBytes    = 512 << 10
	maxBatchMessages = 2500
	batchGrowth      = 8

	// Rates are bytes on the wire a second. An unknown link is taken to be a slow one.
	assumedRate = 2000
	minRate     = 100

	// A ceiling that a 413 set is forgotten in time, since the server's limit may have been raised.
	ceilingLife = time.Hour
)

// gauge is what a session has measured of its link. It sizes batches, and says how long a request may take.
type gauge struct {
	mutex    sync.Mutex
	budget   int
	ceiling  int
	lowered  time.Time     // when ceiling was set
	base     time.Duration // the quickest that a POST was accepted
	probed   time.Duration // how long the last probe took
	rate     float64       // errs on the low side
	active   int           // requests that are out
	started  int           // requests ever
	handed   int64         // bytes of those that the next hop has taken, and may still hold
	finished int64         // bytes of all requests that were answered
}

func newGauge() *gauge {
	return &gauge{budget: firstBatchBytes, rate: assumedRate}
}

// flight is one request as the gauge sees it.
type flight struct {
	*gauge
	alone          bool
	number         int
	own            int64 // its part of handed
	peak           int64 // the most that was handed over while it was out
	finishedBefore int64
}

func (g *gauge) start() *flight {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.active++
	g.started++
	return &flight{gauge: g, alone: g.active == 1, number: g.started, finishedBefore: g.finished}
}

// allowance is how long a request may now go without visible progress, patience aside. A modem may have
// acknowledged all that was handed to it, for this request and the others, and be sending it still.
func (f *flight) allowance(handed int64) time.Duration {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.handed += handed - f.own
	f.own, f.peak = handed, max(f.peak, f.handed)
	return 2 * (max(f.base, f.probed) + f.crossing(f.peak))
}

func (g *gauge) crossing(bytes int64) time.Duration {
	return time.Duration(float64(bytes) / g.rate * float64(time.Second))
}

// land ends a request, and learns the link's rate from one that was answered.
func (f *flight) land(a *answer) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.active--
	f.handed -= f.own
	a.alone = f.alone && f.number == f.started
	a.roundTrip, a.crossing = f.probed, f.crossing(a.bytes)
	switch {
	case a.silent && a.crossing > f.probed:
		f.rate = max(f.rate/4, minRate) // the link may have become slower than anyone could see
	case a.err == nil && a.status/100 == 2:
		// Only an acceptance shows that all of the bytes crossed.
		f.finished += a.bytes
		sample := float64(f.finished-f.finishedBefore) / a.took.Seconds()
		if sample > f.rate || (a.bytes > minBatchBytes && a.took > 2*f.base) {
			f.rate = max(sample, minRate)
		}
	}
}

func (g *gauge) probeTook(took time.Duration) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.probed = took
}

// accepted sizes the next batches so that sending one takes a set multiple of the round trip: enough to
// keep the link busy, and little enough that an alarm soon finds a free slot. A request that has the link
// to itself leaves it idle for each round trip, and has free slots beside it, so it may be longer.
func (g *gauge) accepted(size int, a *answer) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.base == 0 || a.took < g.base || (g.budget == minBatchBytes && size <= minBatchBytes && a.alone) {
		g.base = a.took // in the last case the server has slowed down, and smaller batches cannot help
	}
	aim := g.base * 5 / 4
	if a.alone {
		aim = 4 * g.base
	}
	aim = min(max(aim, 300*time.Millisecond), 10*time.Second)
	scale := min(float64(aim)/float64(max(a.took-g.base, 1)), batchGrowth)
	fitting := int(min(float64(size)*scale, maxBatchBytes))
	if scale >= 1 {
		g.budget = max(g.budget, fitting)
	} else {
		g.budget = min(g.budget, max(fitting, g.budget/batchGrowth, minBatchBytes))
	}
}

// cut makes the next batches smaller than one that did not get through.
func (g *gauge) cut(size int) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.budget = max(min(g.budget, size)/2, g.budget/batchGrowth, minBatchBytes)
}

// setCeiling bounds batches for a server that found one too large. Zero lifts the bound.
func (g *gauge) setCeiling(size int) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.ceiling, g.lowered = size, time.Now()
}

func (g *gauge) batchBytes() int {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.ceiling > 0 && time.Since(g.lowered) < ceilingLife {
		return min(g.budget, g.ceiling)
	}
	return g.budget
}
