package mqtt

import (
	"slices"
	"time"
)

const (
	smallestWindow = 4 << 10
	firstWindow    = 12 << 10
	largestWindow  = 4 << 20
	// turnaround allows for delays that are not the link's: the save before each batch, and delayed acknowledgements.
	turnaround = 100 * time.Millisecond
	// roundsBetweenDips is the number of rounds from one dip to the next. A dip halves the window for one round, to measure
	// the round trip without our own queue. Dips are rare because each leaves the link partly idle.
	roundsBetweenDips = 24
	// staleAfter is how long a measurement outlasts the traffic that it came from.
	staleAfter = 10 * time.Second
)

// window decides how many bytes may be unacknowledged, over all connections. It allows enough to fill the link, but so few
// that an urgent message does not wait long behind them. That is one and a half times rate x round trip.
//
// The rate cannot be measured until the link is full. So the window starts with an opening phase, in which it grows quickly
// for as long as round trips stay near the shortest seen.
type window struct {
	size, out int

	// base is the shortest round trip, seen at baseAt on a message of baseSize.
	base     time.Duration
	baseAt   time.Time
	baseSize int
	// latency follows a rise in round trips at once, and a fall slowly.
	latency time.Duration
	// queued says that the latest round trip was spent partly in a queue.
	queued bool

	delivered   int64
	deliveredAt time.Time
	roundEnd    int64      // a round ends when something sent after this much was delivered is answered
	roundAt     time.Time  // when this round began
	rates       [4]float64 // the best of the latest rounds, in bytes a second

	opening   bool
	measuring bool      // the round that followed the opening is not over
	fullSince time.Time // zero when the sender has less to send than the window allows
	fullAgain bool      // in this round
	untilDip  int
	dipBase   time.Duration // the base before the last dip

	// rate is a speed that the link has lately reached. It outlives a connection. If saturated is set, the
	// link could then go no faster.
	rate      float64
	saturated bool
}

// mark is the state of the window when a message was sent.
type mark struct {
	delivered   int64
	deliveredAt time.Time
	ahead       int
}

// restart forgets the path, which may have changed.
func (w *window) restart() {
	*w = window{
		size: firstWindow, opening: true, untilDip: roundsBetweenDips, out: w.out, delivered: w.delivered, roundEnd: w.delivered, deliveredAt: w.deliveredAt,
		latency: w.latency, rate: w.rate, saturated: w.saturated,
	}
}

func (w *window) room() int { return w.size - w.out }

func (w *window) recentRate() float64 { return slices.Max(w.rates[:]) }

func (w *window) send(size int, now time.Time) mark {
	if w.out == 0 {
		if now.Sub(w.deliveredAt) > staleAfter {
			w.restart()
		}
		w.deliveredAt = now
	}
	before := mark{delivered: w.delivered, deliveredAt: w.deliveredAt, ahead: w.out}
	w.out += size
	if w.out >= w.size/4*3 {
		w.fullAgain = true
		if w.fullSince.IsZero() {
			w.fullSince = now
		}
	}
	return before
}

// forget takes back bytes that will get no answer.
func (w *window) forget(size int) { w.out -= size }

func (w *window) acknowledge(sent sentPacket, before mark, now time.Time) {
	w.out -= sent.size
	w.delivered += int64(sent.size)
	w.deliveredAt = now
	w.timeRoundTrip(sent, before, now)
	if before.delivered >= w.roundEnd {
		w.endRound()
		w.roundAt = now
	}
	span := max(now.Sub(before.deliveredAt), time.Millisecond) // clocks can be that coarse
	w.rates[0] = max(w.rates[0], float64(w.delivered-before.delivered)/span.Seconds())
	w.rate = max(w.rate, w.rates[0])

	windowLimited := !w.fullSince.IsZero() && sent.sentAt.After(w.fullSince.Add(-turnaround))
	switch {
	case !w.opening || !windowLimited:
	case w.queued:
		w.opening, w.measuring = false, true
	default:
		w.open(sent.size, now)
	}
}

// open grows the window during the opening phase. It estimates the rate from the spacing of this round's acknowledgements,
// which is known well before the rate can be measured. Acknowledgements that come in one bunch say nothing about the rate,
// so they grow the window less.
func (w *window) open(acknowledged int, now time.Time) {
	span, growth := now.Sub(w.roundAt), 11
	if span < 5*time.Millisecond {
		growth = 5
	}
	pace := float64(w.delivered-w.roundEnd+int64(acknowledged)) / max(span, time.Millisecond).Seconds()
	w.size = max(w.size, min(w.size+growth*min(acknowledged, largestWindow), w.sizeFor(pace*4/3)))
}

func (w *window) timeRoundTrip(sent sentPacket, before mark, now time.Time) {
	roundTrip := now.Sub(sent.sentAt)
	w.latency = max(roundTrip, w.latency-w.latency/8)
	// Only a message that met no queue of ours can show that the path itself has grown longer.
	longer := now.Sub(w.baseAt) > staleAfter && before.ahead <= smallestWindow && sent.size <= max(smallestWindow, 2*w.baseSize)
	if w.baseAt.IsZero() || roundTrip <= w.base || longer {
		w.base, w.baseAt, w.baseSize = roundTrip, now, sent.size
	}
	w.queued = roundTrip > w.base+(w.base+turnaround)/4
}

func (w *window) sizeFor(rate float64) int {
	return int(min(rate*(w.base*3/2+turnaround).Seconds(), largestWindow))
}

func (w *window) endRound() {
	best := w.recentRate()
	wanted := w.sizeFor(best)
	dipping := w.dipBase > 0 && w.untilDip >= roundsBetweenDips-1
	switch {
	case !w.fullAgain: // the rate was the sender's, not the link's
		w.opening, w.measuring, w.fullSince = true, false, time.Time{}
		w.size = max(min(w.size, wanted), min(w.size, firstWindow))
	case w.opening:
	case !w.queued && !dipping: // what ended the opening was a hiccup, or the link has grown
		w.opening, w.measuring = true, false
	case w.measuring:
		w.measuring = false
	default:
		w.size = max(wanted, smallestWindow)
		w.rate, w.saturated = best, true
		// The queue that our own messages form on the link would hide a round trip that has become shorter. So now and then
		// a dip lets that queue empty. If the dip finds a shorter round trip, another follows soon.
		w.untilDip--
		if w.base < w.dipBase-w.dipBase/10 {
			w.untilDip = 0
		}
		if w.untilDip <= 0 {
			w.size, w.untilDip, w.dipBase = max(wanted/2, smallestWindow), roundsBetweenDips, w.base
		}
	}
	w.roundEnd, w.fullAgain = w.delivered, w.out >= w.size/4*3
	copy(w.rates[1:], w.rates[:])
	w.rates[0] = 0
}
