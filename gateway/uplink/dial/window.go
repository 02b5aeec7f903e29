package dial

import (
	"time"

	"layover/internal/wakeup"
)

const (
	// windowSlots bounds a window's memory: what expires close together is kept as one sum.
	windowSlots = 256
	// A window longer than longWindow keeps a tenth of its amount in reserve, and releases that gradually over its whole
	// length. Otherwise a backlog would use up an hour's allowance in a minute, and an urgent message would have to wait.
	longWindow = 10 * time.Second
)

// load is an amount of traffic.
type load struct{ messages, bytes int64 }

// framingBytes is about the most that a protocol adds to a message in a batch.
const framingBytes = 128

// onTheWire estimates the bytes that a load takes on the wire. It errs high, so that batches shrink as a data cap comes
// near.
func (l load) onTheWire() int64 { return l.bytes*3/2 + l.messages*framingBytes }

// window enforces one RateLimit. The upstream may see a message at any time between its sending and its answer. So a message
// counts against the limit from when it is sent until a whole window after its answer. In the methods, out is the load that
// is still in flight.
type window struct {
	RateLimit
	answered    []expiring
	sum         int64
	nextTrickle time.Time
	unsaved     int64 // sent since the window was saved
}

type expiring struct {
	at     time.Time
	amount int64
}

func (w *window) cost(l load) int64 {
	if w.Bytes {
		return l.bytes
	}
	return l.messages
}

func (w *window) reserve() int64 {
	if w.Per <= longWindow {
		return 0
	}
	return w.Amount / 10
}

func (w *window) expire(now time.Time) {
	for len(w.answered) > 0 && !w.answered[0].at.After(now) {
		w.sum -= w.answered[0].amount
		w.answered = w.answered[1:]
	}
}

func (w *window) used(now time.Time, out load) int64 {
	w.expire(now)
	return w.sum + w.cost(out)
}

// room is how much it is worth taking now.
func (w *window) room(now time.Time, out load) int64 {
	free := w.Amount - w.used(now, out)
	switch {
	case free > w.reserve():
		// A quarter at most, since several links may be waiting on the same room.
		return min(free-w.reserve(), max(w.Amount/4, 1))
	case free > 0 && !now.Before(w.nextTrickle):
		return 1
	}
	return 0
}

// fits says whether a batch may go now. A message that is over the limit by itself has a window to itself.
func (w *window) fits(now time.Time, out, batch load) bool {
	used := w.used(now, out)
	return used == 0 || used+w.cost(batch) <= w.Amount
}

func (w *window) send(now time.Time, out, batch load) {
	if reserve := w.reserve(); reserve > 0 {
		dipped := min(w.used(now, out)+w.cost(batch)-(w.Amount-reserve), w.cost(batch), reserve)
		if dipped > 0 {
			w.nextTrickle = now.Add(time.Duration(float64(w.Per) * float64(dipped) / float64(reserve)))
		}
	}
}

func (w *window) answer(now time.Time, l load) {
	at := now.Add(w.Per)
	if last := len(w.answered) - 1; last >= 0 && !w.answered[last].at.Before(at) {
		w.answered[last].amount += w.cost(l)
	} else {
		w.answered = append(w.answered, expiring{at.Add(w.Per / windowSlots), w.cost(l)})
	}
	w.sum += w.cost(l)
}

// nextChange is when time alone next makes room; zero if it never will.
func (w *window) nextChange(now time.Time) time.Time {
	var next time.Time
	w.expire(now)
	if len(w.answered) > 0 {
		next = w.answered[0].at
	}
	if w.nextTrickle.After(now) {
		next = wakeup.Earlier(next, w.nextTrickle)
	}
	return next
}
