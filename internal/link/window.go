package link

import "time"

const (
	minWindow, firstWindow, maxWindow = 1 << 10, 8 << 10, 1 << 20
	maxFrameTarget                    = 32 << 10
	// queueing is how long frames may wait in the network's buffers. Some queueing keeps the link busy, but an alarm is
	// delayed by as much.
	queueing = 400 * time.Millisecond
	// roundTripLife is how long the shortest round trip is believed, since the path may change.
	roundTripLife = 30 * time.Second
)

// window is how many bytes may be unacknowledged on the wire: what the link carries in a round trip plus queueing.
type window struct {
	size, out int
	delivered int64 // bytes acknowledged on this connection

	roundTrip   time.Duration // the shortest lately
	roundTripAt time.Time
}

// departure records the state of the window when a frame was sent, for use when the frame is acknowledged.
type departure struct {
	bytes     int
	at        time.Time
	delivered int64 // window.delivered when the frame was sent
	alone     bool  // nothing was out ahead of it
	loaded    bool  // it left with the window half full or more
}

// frameTarget is the size to aim at, so that several frames are out at once.
func (w *window) frameTarget() int { return min(max(w.size/8, 2*minPiece), maxFrameTarget) }

func (w *window) send(bytes int, now time.Time) departure {
	w.out += bytes
	return departure{bytes: bytes, at: now, delivered: w.delivered, alone: w.out == bytes, loaded: w.out >= w.size/2}
}

func (w *window) acknowledge(d departure) {
	w.out, w.delivered = w.out-d.bytes, w.delivered+int64(d.bytes)
}

// measure resizes the window from a frame's round trip. The frame must not be lazy, since its acknowledgement may then be
// late.
func (w *window) measure(d departure, now time.Time) {
	took := max(now.Sub(d.at), time.Microsecond)
	stale := now.Sub(w.roundTripAt) > roundTripLife
	if w.roundTrip == 0 || took <= w.roundTrip || stale && (d.alone || w.size == minWindow) {
		w.roundTrip, w.roundTripAt = took, now
	}
	if d.loaded {
		carried := float64(w.delivered - d.delivered)
		fitting := min(carried*float64(w.roundTrip+queueing)/float64(took), float64(w.size+d.bytes), maxWindow)
		if took < w.roundTrip+queueing/2 { // nothing is queueing yet, so the link may carry much more
			fitting = float64(min(w.size+d.bytes, maxWindow))
		}
		w.size = max(int(fitting), w.size-d.bytes, minWindow)
	}
}
