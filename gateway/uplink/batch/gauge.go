package batch

import (
	"cmp"
	"sync"
	"time"
)

const (
	// Batches are measured by queue.Message.Size. The largest stays under nginx's default limit of 1 MiB
	// once it is encoded.
	minBatchBytes    = 1 << 10
	maxBatchBytes    = 512 << 10
	maxBatchMessages = 2500

	// Rates are bytes on the wire a second. An unknown link is taken to be a slow one.
	assumedRate = 2000
	minRate     = 100
	maxSlowdown = 64
	rateSamples = 24
)

// gauge is what a session has measured of its link. It sizes batches, and says how long a request may take.
type gauge struct {
	mutex    sync.Mutex
	pinged   time.Duration // how long the last ping took
	base     time.Duration // the quickest that a batch was accepted, which includes the server's own time
	rate     float64       // bytes a second over the whole link; errs on the low side
	slowdown float64       // how many times slower the link may have become, as a silence suggests
	yield    float64       // bytes of messages for each byte on the wire
	recent   []crossed
	handed   int64 // bytes of the requests in flight that the next hop has acknowledged, and may still hold

	atMinimum    bool // the last batch was bigger than the rate called for
	cutLimit     int  // the largest batch to send, lowered when one gets no answer
	refusalLimit int  // the same, lowered when the server refuses a batch, perhaps for its size
	largest      int  // the largest batch that the server has accepted lately
}

// crossed records an accepted request, for measuring the rate. Only an acceptance shows that all of a request's bytes
// arrived.
type crossed struct {
	began time.Time
	bytes int64
}

func newGauge(compressed bool) *gauge {
	g := &gauge{rate: assumedRate, slowdown: 1, yield: 0.5, cutLimit: maxBatchBytes, refusalLimit: maxBatchBytes}
	if compressed {
		g.yield = 4 // about what readings give
	}
	return g
}

// flight is one request as the watchdog sees it.
type flight struct {
	*gauge
	slowdownAtStart float64
	own             int64 // its part of handed
	peak            int64 // the most that was handed over while it was out
}

func (g *gauge) start() *flight {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return &flight{gauge: g, slowdownAtStart: g.slowdown}
}

// expect returns how long a request may go without visible progress: a round trip, and the time for the bytes to cross.
// handed is how many of the request's bytes the next hop has acknowledged. That hop may be a modem which is still sending
// those bytes, and those of the other requests too.
func (f *flight) expect(handed int64) (roundTrip, crossing time.Duration) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.handed += handed - f.own
	f.own, f.peak = handed, max(f.peak, f.handed)
	return max(f.base, f.pinged), f.crossing(f.peak)
}

func (f *flight) crossing(bytes int64) time.Duration {
	return time.Duration(float64(bytes) / max(f.rate/f.slowdownAtStart, minRate) * float64(time.Second))
}

// finish ends a request.
func (f *flight) finish(size int, a *answer) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.handed -= f.own
	a.roundTrip, a.crossing = f.pinged, f.crossing(max(a.bytes, int64(float64(size)/max(f.yield, 1))))
	if a.silent && a.crossing > f.pinged {
		f.slowdown = min(max(f.slowdown, 4*f.slowdownAtStart), maxSlowdown)
	}
}

func (g *gauge) pingTook(took time.Duration) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.pinged = took
}

func (g *gauge) roundTrip() time.Duration {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.pinged
}

// accepted learns from a request that carried so many bytes of messages.
func (g *gauge) accepted(size int, a *answer) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.base == 0 || a.took < g.base || (g.atMinimum && size <= minBatchBytes) {
		g.base = a.took // in the last case the server may have slowed down, which smaller batches cannot help
	}
	if size >= minBatchBytes/2 {
		g.yield = float64(size) / float64(a.bytes)
	}
	g.cutLimit, g.largest = min(max(g.cutLimit, 2*size), maxBatchBytes), max(g.largest, size)
	if size > g.refusalLimit/2 { // the limit may be higher, or have been raised, or the refusal been chance
		g.refusalLimit = min(g.refusalLimit+g.refusalLimit/16+1, maxBatchBytes)
	}

	// Take the start of any recent request. All the accepted requests that began since then have crossed the link in the
	// time since then, less one round trip. That gives a lower bound on the link's rate, however the requests shared it. The
	// sample is the best of these bounds.
	g.recent = append(g.recent[max(len(g.recent)-rateSamples+1, 0):], crossed{a.began, a.bytes})
	var sample float64
	for _, first := range g.recent {
		var bytes int64
		for _, other := range g.recent {
			if !other.began.Before(first.began) {
				bytes += other.bytes
			}
		}
		span := max(a.began.Add(a.took).Sub(first.began), a.took)
		sample = max(sample, float64(bytes)/max(span-g.pinged, span/4).Seconds())
	}
	// A small or quick request says little about how much more the link could carry.
	if sample > g.rate || (a.bytes > minBatchBytes && a.took > 2*g.pinged) {
		g.rate, g.slowdown = sample, 1
	}
}

// batchBytes returns the size of a batch, when sharers requests share the link. Together they hold a little over two round
// trips' worth of bytes. That keeps the link busy, and still lets an urgent message find a free slot soon.
//
// A request on its own may be larger, because the link is idle for a round trip after each one, and the other slots are
// free. An urgent message can still be stuck behind it in a modem's buffer, so its size is also bounded in seconds.
func (g *gauge) batchBytes(sharers int) int {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	span := cmp.Or(g.base, g.pinged).Seconds()
	if sharers == 1 {
		span = max(min(5*span, 2.4), 3*span)
	} else {
		span *= 2.2
	}
	size := g.rate * g.yield * min(max(span, 0.5), 15) / float64(sharers)
	g.atMinimum = size < minBatchBytes
	return min(int(max(min(size, float64(g.cutLimit)), minBatchBytes)), g.refusalLimit)
}

// cut makes the next batches smaller than one that did not get through.
func (g *gauge) cut(size int) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.cutLimit = min(g.cutLimit, max(size/2, g.cutLimit/8))
}

// refused makes the next batches smaller than one that may have been too large for the server.
func (g *gauge) refused(size, messages int, tooLarge bool) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	switch {
	case messages == 1: // it was this message, and perhaps not the size of the batches
		g.refusalLimit = maxBatchBytes
	case tooLarge || size > g.largest:
		g.refusalLimit = max(min(g.refusalLimit, size/2), 1)
	default:
		g.largest /= 2
	}
}

// serverLimit is the most that the server is thought to take.
func (g *gauge) serverLimit() int {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.refusalLimit
}
