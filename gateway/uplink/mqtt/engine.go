package mqtt

import (
	"context"
	"net/url"
	"slices"
	"sync"
	"time"

	"layover/gateway/uplink"
	"layover/mqtt/wire"
)

// The bounds of the wait, when stopping, for acknowledgements that are on their way.
const (
	shortestLinger = time.Second
	longestLinger  = 3 * time.Second
)

// engine is the one goroutine that owns an uplink's state. Each turn it takes in what has happened, and
// then does whatever that state and the time call for.
type engine struct {
	*settings
	upstream  *uplink.Upstream
	health    *uplink.Health
	connector *connector

	ctx     context.Context // ends when the uplink is to stop
	events  chan func()
	stopped chan struct{} // closed when events are no longer taken in
	helpers sync.WaitGroup

	now, next time.Time // the time of this turn, and the latest time for the next
	stopBy    time.Time // zero until stopping

	slots       []*slot // the first is always wanted
	connections []*connection

	window        window
	typicalSize   int
	silences      int    // connections in a row that were dropped for silence, with no answer in between
	slowAcks      int    // the same, for acknowledgements that never came although pings were answered
	skipped       string // the id of the last message that the upstream passed over while it answered later ones
	noAliases     bool
	limit         int // the judge's limit on a connection's messages in flight, as of this turn
	clash         clash
	parallel      parallel
	heartbeat     heartbeat
	subscriptions subscriptions
	retainLimit   retainLimit
	linkHint      linkHint
	downlink      *downlink
	scratch       scratch
}

func newEngine(settings *settings, upstream *uplink.Upstream) *engine {
	e := &engine{
		settings: settings, upstream: upstream, health: upstream.Health,
		events: make(chan func(), 1024), stopped: make(chan struct{}),
		slots: []*slot{{}}, typicalSize: 256,
	}
	e.retainLimit = retainLimit{interval: settings.preset.RetainInterval, last: map[string]time.Time{}}
	sessions := newSessions(settings, upstream.Health)
	e.downlink = newDownlink(settings, upstream, sessions)
	e.connector = &connector{
		settings: settings, upstream: upstream, listen: e.listen, sessions: sessions, fallbacks: map[*url.URL]fallback{}, latest: map[int]*connection{},
		onStraySession: func() { e.post(e.markSessionUnknown) },
	}
	e.window.restart()
	return e
}

func (e *engine) run(ctx context.Context) {
	e.ctx, e.now = ctx, time.Now()
	e.connector.sessions.load(ctx)
	e.loadSubscriptions()
	e.loadParallel()
	storing, stopStoring := context.WithCancel(context.WithoutCancel(ctx))
	e.helpers.Go(func() { e.downlink.run(storing) })
	e.helpers.Go(func() { e.upstream.Connect(ctx, e.preset.ConnectInterval, e.openFirst) })

	timer := time.NewTimer(0)
	defer timer.Stop()
	for stop := ctx.Done(); e.stopBy.IsZero() || len(e.connections) > 0; e.turn() {
		timer.Reset(time.Until(e.next))
		select {
		case event := <-e.events:
			e.now = time.Now()
			event()
		case <-timer.C:
		case <-stop:
			stop = nil
			e.stopBy = e.lingerUntil()
		}
		// Answers that are already here come before any judgement that they are overdue.
		e.now = time.Now()
		for range len(e.events) {
			(<-e.events)()
		}
	}
	close(e.stopped)
	stopStoring()
	e.helpers.Wait()
}

func (e *engine) turn() {
	e.now = time.Now()
	e.next = e.now.Add(time.Minute)
	stopping := !e.stopBy.IsZero()
	for _, c := range slices.Clone(e.connections) {
		if c.ended { // along with another, earlier in this turn
			continue
		}
		if stopping {
			c.retire(publishWill)
			c.closeBy = e.stopBy
		}
		if !c.retiring {
			e.feed(c)
		}
		e.watch(c) // after feeding, so that what was just sent has its deadline
		switch last := !c.closeBy.IsZero(); {
		case c.ended, !c.retiring:
		case len(c.byID) == 0 && (!last || e.downlink.idle()), last && e.reached(c.closeBy):
			e.closeRetired(c)
		case last:
			e.wakeBy(e.now.Add(10 * time.Millisecond)) // poll, because the downlink does not signal when it is idle
		}
	}
	if !stopping {
		e.keepConnected()
	}
}

// post has the engine run an event. It reports false if the engine has stopped.
func (e *engine) post(event func()) bool {
	select {
	case e.events <- event:
		return true
	case <-e.stopped:
		return false
	}
}

// reached reports whether a time has come, and otherwise arranges a turn for then.
func (e *engine) reached(moment time.Time) bool {
	if !moment.After(e.now) {
		return true
	}
	e.wakeBy(moment)
	return false
}

func (e *engine) wakeBy(moment time.Time) {
	if moment.Before(e.next) {
		e.next = moment
	}
}

func (e *engine) listen(c *connection) listener {
	return listener{
		acknowledged: func(acks []wire.Ack, at time.Time) { e.post(func() { e.acknowledged(c, acks, at) }) },
		ponged: func() {
			e.post(func() {
				if c.slot != nil {
					c.ponged()
				}
			})
		},
		received: func(message *wire.Publish, fault error) {
			e.upstream.KeepCall()
			e.downlink.offer(c, message, fault)
		},
	}
}

func latest(moments ...time.Time) time.Time { return slices.MaxFunc(moments, time.Time.Compare) }

// doubled is first, doubled so many times, up to most.
func doubled(first time.Duration, times int, most time.Duration) time.Duration {
	for ; times > 0 && first < most; times-- {
		first *= 2
	}
	return min(first, most)
}
