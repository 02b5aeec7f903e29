package uplink

import (
	"context"
	"time"

	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/judge"
	"layover/queue"
)

// How long a standby lets its main upstream fail before it steps in.
const (
	// downGrace is for a main upstream that cannot deliver. It is longer than a reconnect or a start takes.
	downGrace = 5 * time.Second
	// stallGrace is for a main upstream that is connected, and leaves its messages unsent.
	stallGrace = 20 * time.Second
	// raisedGrace is how long a message of raised priority may wait for the main upstream. It is short, because noticing
	// that a link has just died takes much longer.
	raisedGrace = 1500 * time.Millisecond
	// raisedDialGrace replaces raisedGrace if the main upstream has to dial first.
	raisedDialGrace = 10 * time.Second
)

// condition is what a standby needs to know of its main upstream.
type condition uint8

const (
	// unable: it is not connected, or is paused, capped or refusing everything.
	unable condition = iota
	// unproven: it has just connected again after a failure, and has delivered nothing since.
	unproven
	// lasting: like unproven, but the connection has lasted for FlapGrace.
	lasting
	working
	// waiting: it is between calls, or is itself on standby.
	waiting
)

func (h *Health) condition() condition {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	switch {
	case h.state.Waiting != "":
		return waiting
	case !h.state.Connected:
		return unable
	case h.troubleSince.IsZero():
		return working
	case h.steady():
		return lasting
	}
	return unproven
}

// mainCondition looks at the upstream that this one is a standby for.
func (u *Upstream) mainCondition() (condition, queue.UpstreamStatus) {
	ledger, history := u.options.Queue.Status().Upstreams[u.options.StandbyFor], u.options.Main()
	var main *Upstream
	if history != nil {
		main = history.running.Load()
	}
	if main == nil || ledger.Pause == queue.Paused {
		return unable, ledger
	}
	state, refusing := main.Health.condition(), false
	if ledger.Lanes > 0 {
		main.consult(func(j *judge.Judge, now time.Time) { _, refusing = j.Refusing(now) })
	}
	if state != waiting && refusing || main.Meter.Capped() {
		return unable, ledger
	}
	return state, ledger
}

// mainWatch decides when a standby is needed. One goroutine at a time uses it.
type mainWatch struct {
	*Upstream
	needed bool

	lastLook time.Time
	// The main upstream's count of delivered messages, and its condition, at lastLook.
	delivered uint64
	state     condition
	// How long the main upstream has been unable to deliver (down), has left messages unsent (stalled), and has left a
	// message of raised priority undelivered (overdue).
	down, stalled, overdue time.Duration
}

// look reports whether the standby is needed. raised says that the standby has a message of raised priority to send. The
// main upstream has not delivered that message either, or else the standby's copy would have been dropped.
func (w *mainWatch) look(raised bool) bool {
	state, main := w.mainCondition()
	now := time.Now()
	elapsed, progressed := now.Sub(w.lastLook), main.Delivered != w.delivered
	dialled := w.state == waiting && state > unable && state != waiting
	w.lastLook, w.delivered, w.state = now, main.Delivered, state

	if state == unable {
		w.down += elapsed
	} else if state != unproven {
		w.down = 0
	}
	switch {
	case progressed || main.Lanes == main.WaitingLanes || main.Pause != queue.Running || state == waiting:
		w.stalled = 0
	case main.InFlight == 0 || state != working: // otherwise a message may be crossing, or waiting out its batch_delay
		w.stalled += elapsed
	}
	grace := raisedGrace
	if state == waiting {
		grace = raisedDialGrace
	}
	switch {
	case progressed || main.Lanes == 0 || dialled && !w.needed:
		w.overdue = 0
	case raised:
		w.overdue += elapsed
	case !w.needed || state == waiting && w.Ledger().InFlight == 0:
		w.overdue = 0
	}
	w.needed = w.down >= downGrace || w.stalled >= stallGrace || w.overdue >= grace || w.needed && w.down > 0
	return w.needed
}

// awaitMainProof keeps a standby from dialling while its main upstream may just have come back. If the two share a
// session, they would otherwise take it from each other for ever.
func (c *connector) awaitMainProof(ctx context.Context) {
	for c.options.StandbyFor != "" {
		state, _ := c.mainCondition()
		// Give the schedule time to see that the main upstream works, and to end the context. Before the first dial, only an
		// unproven main upstream is waited for.
		if state == unproven || state != unable && c.lookedAtMain {
			_ = dial.Sleep(ctx, 2*lookEvery)
		}
		c.lookedAtMain = true
		if state != unproven || ctx.Err() != nil {
			return
		}
	}
}

// awaitSession waits while this upstream's data cap is used up and a standby is connected under the same session. Connecting
// would take the session away from the standby.
func (c *connector) awaitSession(ctx context.Context) {
	for c.options.SessionTaken != nil && c.Meter.Capped() && c.options.SessionTaken() && dial.Sleep(ctx, lookEvery) == nil {
		c.failures = 0
	}
}

// Connected reports whether the upstream is connected.
func (h *History) Connected() bool {
	state := h.health.condition()
	return state != unable && state != waiting
}
