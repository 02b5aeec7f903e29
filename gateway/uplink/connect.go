package uplink

import (
	"context"
	"errors"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"layover/gateway/uplink/dial"
	"layover/queue"
)

// Session is a period of sending to one address, which has answered.
type Session interface {
	// Serve works until the session fails or the context ends. It is always called, once.
	Serve(context.Context) Ending
}

// Ending says why a session ended, and what to do about it.
type Ending struct {
	// Err is nil if the session was ended on purpose.
	Err error
	// Useful says that the session delivered something, or lasted, which starts the backoff over.
	Useful bool
	// Explained says that the link is not at fault, so the backoff does not grow, and no problem is shown.
	Explained bool
	// NextAddress says that the session's address has failed, so the upstream's next address should be tried.
	NextAddress bool
	// MinBackoff is a floor for the next wait: it is at least as long as the backoff after this many failures in a row.
	MinBackoff int
}

// Connect is the connect loop that every kind of upstream uses. It opens and serves one session after another, at least
// minInterval apart, until the context ends or the queue closes. The context passed to open bounds only the opening.
//
// While a fallback address is in use, open is also called now and then for the first address. If that succeeds, the new
// session replaces the current one.
//
// With DialEvery or StandbyFor, the loop runs only while a connection is wanted: see ErrHangUp.
func (u *Upstream) Connect(ctx context.Context, minInterval time.Duration, open func(context.Context, *url.URL) (Session, error)) {
	connect := func(ctx context.Context) bool { return u.stayConnected(ctx, minInterval, open) }
	if u.options.DialEvery == 0 && u.options.StandbyFor == "" {
		connect(ctx)
	} else {
		u.runSchedule(ctx, connect)
	}
}

// stayConnected runs the connect loop. It returns true if the queue has closed, and false if the context has ended.
func (u *Upstream) stayConnected(ctx context.Context, minInterval time.Duration, open func(context.Context, *url.URL) (Session, error)) bool {
	ctx, stop := context.WithCancel(ctx)
	c := &connector{Upstream: u, open: open, failover: dial.NewFailover(u.options.URLs, u.options.ReturnAfter), returned: make(chan Session)}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	if len(u.options.URLs) > 1 {
		watcher.Go(func() { c.watchFirst(ctx) })
	}

	var next Session
	for ctx.Err() == nil || next != nil {
		began, target, ending := time.Now(), c.failover.Current(), Ending{NextAddress: true}
		session, opened := next, next != nil
		if opened {
			target = u.options.URLs[0]
			u.Health.log.Info().Str("address", Address(target)).Msg("moving back to the upstream's first address")
		} else {
			session, ending.Err = c.attempt(ctx, target)
			opened = ending.Err == nil
		}
		next = nil
		if opened {
			ending, next = c.serve(ctx, session)
			began = time.Now() // the backoff counts from a session's end, but from a failed attempt's start
		}
		if errors.Is(ending.Err, queue.ErrClosed) && next == nil {
			return true
		}
		if next == nil && ctx.Err() == nil {
			delay := c.delayAfter(target, ending)
			next = c.wait(ctx, max(delay-time.Since(began), minInterval))
			if next == nil && delay > 0 {
				c.awaitRedial(ctx, began)
			}
		}
	}
	return false
}

// refusalsToFailOver is how many refusals in a row cause a move to the next address. The threshold doubles with each move,
// because the messages may be at fault and not the address.
const refusalsToFailOver = 3

// Refused counts a failure that a message may explain. It reports whether there have been so many, with
// nothing accepted, that the session should end and the next address be tried.
func (u *Upstream) Refused() (failOver bool) {
	if len(u.options.URLs) == 1 || u.refusals.Add(1) < refusalsToFailOver<<min(u.failovers.Load(), 8) {
		return false
	}
	u.refusals.Store(0)
	u.failovers.Add(1)
	return true
}

type connector struct {
	*Upstream
	open     func(context.Context, *url.URL) (Session, error)
	failover *dial.Failover
	returned chan Session // delivers a new session with the first address, once that works again
	// probing is closed when the latest try of the first address has failed, or has handed over its session.
	probing  atomic.Pointer[chan struct{}]
	failures int
	// lookedAtMain says that awaitMainProof has checked the main upstream at least once.
	lookedAtMain bool
}

var errFlushed = errors.New("an operator asked for a new attempt")

// flushGrace is how long an attempt to connect may go on after a flush has asked for a new one. The upstream may already
// have acted on the attempt, and only its answer would show that. For example, a broker that has lost a session says so only
// in its first CONNACK.
const flushGrace = 3 * time.Second

// attempt opens a session. It returns errFlushed if a flush came during the attempt, and the attempt then failed or was cut
// short.
func (c *connector) attempt(ctx context.Context, target *url.URL) (Session, error) {
	c.awaitMainProof(ctx)
	c.awaitSession(ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	began := time.Now()
	select {
	case <-c.flushed: // an earlier flush asked for a new attempt, and this is it
	default:
	}
	ctx, cancel := context.WithCancel(ctx)
	var flushed bool
	var watcher sync.WaitGroup
	watcher.Go(func() {
		select {
		case <-c.flushed:
			flushed = true
			_ = dial.Sleep(ctx, flushGrace)
			cancel()
		case <-ctx.Done():
		}
	})
	session, err := c.open(ctx, target)
	cancel()
	watcher.Wait()
	if err != nil && flushed {
		return nil, errFlushed
	}
	c.dialTook.Store(int64(time.Since(began)))
	return session, err
}

// serve runs a session until it ends. If a new session with the first address replaced it, that session is returned as next.
func (c *connector) serve(ctx context.Context, session Session) (ending Ending, next Session) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan Ending)
	go func() { ended <- session.Serve(ctx) }()
	for {
		select {
		case ending = <-ended:
			if ending.Err != nil {
				next = c.awaitProbe(ctx)
			}
			return ending, next
		case <-c.flushed:
			c.failures = 0
		case next = <-c.returned:
			cancel()
			return <-ended, next
		}
	}
}

// takeoverGrace is how long awaitProbe waits for the first address to answer, after the current session has ended.
const takeoverGrace = 5 * time.Second

// awaitProbe waits for a try of the first address, if one is under way, and returns its session if it succeeds. When both
// addresses lead to the same broker, the try itself makes the broker end the current session. That must not count as a loss
// of the link.
func (c *connector) awaitProbe(ctx context.Context) Session {
	probing := c.probing.Load()
	if probing == nil {
		return nil
	}
	select {
	case session := <-c.returned:
		return session
	case <-*probing:
	case <-time.After(takeoverGrace):
	case <-ctx.Done():
	}
	return nil
}

// delayAfter records how an attempt or a session ended, and gives the wait before the next.
func (c *connector) delayAfter(target *url.URL, ending Ending) time.Duration {
	switch {
	case errors.Is(ending.Err, errFlushed):
		c.failures = 0
		return 0
	case ending.Err == nil:
	case ending.Explained:
		c.Health.Interrupted(ending.Err)
	default:
		c.Health.Failed(Address(target), ending.Err)
	}
	if ending.Useful {
		c.failures = 0
	}
	if ending.NextAddress && !c.failover.Failed(target) {
		return 0
	}
	if ending.Err == nil || ending.Explained {
		return c.Delay(max(ending.MinBackoff, 1))
	}
	c.failures++
	return c.Delay(max(ending.MinBackoff, c.failures))
}

// wait sleeps until the next attempt is due. If the first address starts to work meanwhile, it returns the new session.
func (c *connector) wait(ctx context.Context, delay time.Duration) Session {
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	case <-c.flushed:
		c.failures = 0
	case <-c.urgent:
	case session := <-c.returned:
		return session
	}
	return nil
}

func (c *connector) watchFirst(ctx context.Context) {
	for {
		var session Session
		err := c.failover.AwaitFirst(ctx, func(ctx context.Context, first *url.URL) (err error) {
			c.probing.Store(new(make(chan struct{})))
			session, err = c.open(ctx, first)
			if err != nil {
				close(*c.probing.Load())
			}
			return err
		})
		if err != nil {
			return
		}
		select {
		case c.returned <- session:
		case <-ctx.Done():
			session.Serve(ctx) // which closes it
		}
		close(*c.probing.Load())
	}
}
