package uplink

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"layover/internal/wakeup"
	"layover/queue"
)

// ErrHangUp is the cause of a session's context when the uplink disconnects on purpose and keeps running. That happens when
// a call (one scheduled connection of an upstream with DialEvery) is over, or when a standby's main upstream is back. The
// session should finish what is under way, and leave no sign of an outage.
var ErrHangUp = errors.New("hanging up")

const (
	// lookEvery is how often an upstream with DialEvery or StandbyFor considers dialling or hanging up.
	lookEvery = 250 * time.Millisecond
	// A call that has sent its messages waits for commands for as long as it took to connect, within these bounds.
	shortestQuiet, longestQuiet = 2 * time.Second, 30 * time.Second
	// quietBytes is how many bytes a call may read during that wait and still count as quiet. It is more than the answers to
	// pings add up to, and less than one part of a big command.
	quietBytes = 256
	// callStall is how long a call keeps trying to send its backlog while nothing is in flight or delivered.
	callStall = 30 * time.Second
)

// KeepCall keeps the current call open a little longer. Use it when something has just arrived from the upstream, or is
// expected.
func (u *Upstream) KeepCall() { u.keptCall.Store(true) }

// schedule decides when to connect and when to hang up, for an upstream with DialEvery or StandbyFor.
type schedule struct {
	*Upstream
	main     *mainWatch // nil unless it is a standby
	nextCall time.Time
	// raised says that a message of raised priority was waiting at the last look.
	raised bool
}

// runSchedule calls connect once for each period in which the upstream should be connected. It returns when connect reports
// that the queue has closed, or when the context ends.
func (u *Upstream) runSchedule(ctx context.Context, connect func(context.Context) (closed bool)) {
	s := &schedule{Upstream: u}
	if u.options.StandbyFor != "" {
		s.main = &mainWatch{Upstream: u, lastLook: time.Now()}
	}
	tick := time.NewTicker(lookEvery)
	defer tick.Stop()
	for closed := false; !closed && s.awaitPeriod(ctx, tick.C); {
		period, hangUp := context.WithCancelCause(ctx)
		var watcher sync.WaitGroup
		watcher.Go(func() {
			s.awaitEnd(period, tick.C)
			hangUp(ErrHangUp)
		})
		closed = connect(period)
		hangUp(nil)
		watcher.Wait()
		u.options.Queue.HoldOrdinary(u.options.Name, false)
	}
}

// look reports whether the upstream is in use, as opposed to on standby.
func (s *schedule) look(ctx context.Context) (inUse bool) {
	was := s.raised
	s.raised = false
	if s.Ledger().MayHaveRaised {
		outlook, _ := s.options.Queue.Outlook(ctx, s.options.Name) // the queue reports a failed read itself
		s.raised = outlook.Raised
	}
	s.hasRaised.Store(s.raised)
	if s.raised && !was {
		wakeup.Signal(s.urgent)
	}
	return s.main == nil || s.main.look(s.raised)
}

// awaitPeriod returns when it is time to dial, or else false when the context ends.
func (s *schedule) awaitPeriod(ctx context.Context, tick <-chan time.Time) bool {
	var shown Waiting
	for ctx.Err() == nil {
		why, nextCall := OnStandby, time.Time{}
		if s.look(ctx) {
			if s.raised || s.options.DialEvery == 0 || !time.Now().Before(s.nextCall) {
				return true
			}
			why, nextCall = BetweenCalls, s.nextCall
		}
		if why != shown {
			s.Health.Wait(why, nextCall)
			shown = why
		}
		select {
		case <-tick:
		case <-s.flushed:
			if why == BetweenCalls {
				return true
			}
		case <-ctx.Done():
		}
	}
	return false
}

// awaitEnd returns when it is time to hang up, or the context ends.
func (s *schedule) awaitEnd(ctx context.Context, tick <-chan time.Time) {
	var current *scheduledCall
	for {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		if !s.look(ctx) {
			return
		}
		if s.options.DialEvery == 0 {
			continue
		}
		connected := s.history.Connected()
		if current != nil && (!connected || current.holding && time.Since(current.began) > s.options.DialEvery+current.quiet) {
			// The connection was lost, or commands have kept it open until the next call is due. Either way, start a new
			// call.
			s.options.Queue.HoldOrdinary(s.options.Name, false)
			current = nil
		}
		if connected && current == nil {
			current = s.beginCall()
		}
		if connected && current.over(ctx, s.raised) {
			// After a long call there is still a pause.
			s.nextCall = time.Now().Add(max(s.options.DialEvery-time.Since(current.began)-current.dialTook, s.options.DialEvery/2))
			return
		}
	}
}

// scheduledCall tracks one connection of an upstream with DialEvery. The call first sends the messages that were waiting
// when it began. It then holds back newer messages of ordinary priority, so that a steady stream cannot keep it open, and it
// ends when the connection has been quiet for long enough.
type scheduledCall struct {
	*Upstream
	began           time.Time
	dialTook, quiet time.Duration
	// sendBefore is the queue's next sequence number at the start of the call. The call is to send the messages below it.
	sendBefore uint64
	holding    bool

	delivered  uint64
	progressAt time.Time
	read       int64 // bytes that the meter had counted as read at quietSince
	quietSince time.Time
}

func (u *Upstream) beginCall() *scheduledCall {
	now, took := time.Now(), time.Duration(u.dialTook.Load())
	return &scheduledCall{
		Upstream: u, began: now, dialTook: took, quiet: min(max(took, shortestQuiet), longestQuiet), progressAt: now, quietSince: now,
	}
}

// over reports whether to hang up. raised says that a message of raised priority waits.
func (c *scheduledCall) over(ctx context.Context, raised bool) bool {
	now, ledger := time.Now(), c.Ledger()
	_, read := c.Meter.Streamed()
	busy := ledger.InFlight > 0 || ledger.Delivered != c.delivered
	if busy {
		c.delivered, c.progressAt = ledger.Delivered, now
	}
	if !c.holding {
		outlook, err := c.options.Queue.Outlook(ctx, c.options.Name)
		if c.sendBefore == 0 {
			c.sendBefore = outlook.Next
		}
		drained := err == nil && outlook.Oldest >= c.sendBefore
		c.holding = drained || c.Meter.Capped() || ledger.Pause == queue.BulkPaused || now.Sub(c.progressAt) > callStall
		if c.holding {
			c.options.Queue.HoldOrdinary(c.options.Name, true)
		}
		busy = true
	}
	kept := c.keptCall.Swap(false) || c.options.KeepsCall != nil && c.options.KeepsCall()
	if kept || busy || raised || read-c.read > quietBytes {
		c.quietSince, c.read = now, read
	}
	return now.Sub(c.quietSince) >= c.quiet
}

// awaitRedial extends the usual wait after a failure, for an upstream with DialEvery. Each attempt may be billed, so the
// waits keep doubling until they reach DialEvery. A message of raised priority, a flush or the end of the context cuts the
// wait short.
func (c *connector) awaitRedial(ctx context.Context, since time.Time) {
	if c.options.DialEvery == 0 {
		return
	}
	due := since.Add(queue.Backoff{First: c.options.Backoff.First, Max: c.options.DialEvery}.Delay(c.failures, rand.Float64()))
	for time.Now().Before(due) && !c.hasRaised.Load() && len(c.flushed) == 0 {
		select {
		case <-time.After(lookEvery):
		case <-c.urgent:
		case <-ctx.Done():
			return
		}
	}
}
