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
	// Err is nil if the end was meant.
	Err error
	// Useful says that the session delivered something, or lasted, which starts the backoff over.
	Useful bool
	// Explained says that the link is not at fault, so the backoff does not grow, and no problem is shown.
	Explained bool
	// NextAddress says that this address has failed.
	NextAddress bool
	// MinBackoff is the least number of failures to wait for.
	MinBackoff int
}

// Connect is the connect loop of every kind. It opens and serves one session after another, at least
// minInterval apart, until the context ends or the queue closes. While another address is in use, open is
// also called for the first now and then, and a session that it gives takes over. Its context bounds only
// the opening. With DialEvery or StandbyFor, it does so only while a connection is wanted: see ErrHangUp.
func (u *Upstream) Connect(ctx context.Context, minInterval time.Duration, open func(context.Context, *url.URL) (Session, error)) {
	connect := func(ctx context.Context) bool { return u.stayConnected(ctx, minInterval, open) }
	if u.options.DialEvery == 0 && u.options.StandbyFor == "" {
		connect(ctx)
	} else {
		u.runSchedule(ctx, connect)
	}
}

// stayConnected reports whether it has ended because the queue has closed.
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
			began = time.Now() // an attempt that hangs, in contrast, does not stretch the gap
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

// refusalsToFailOver doubles with each move, in case it is the messages that are bad.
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
	returned chan Session // with the first address
	// probing is closed when the latest try of the first address has failed, or has handed over its session.
	probing  atomic.Pointer[chan struct{}]
	failures int
	// lookedAtMain is for awaitMainProof.
	lookedAtMain bool
}

var errFlushed = errors.New("an operator asked for a new attempt")

// flushGrace lets an attempt finish although a flush has come. The upstream may already have acted on it, and
// only its answer says so: a broker tells just the first CONNECT that its session was gone.
const flushGrace = 3 * time.Second

// attempt opens a session. If it fails after a flush, or that cuts it short, the error is errFlushed.
func (c *connector) attempt(ctx context.Context, target *url.URL) (Session, error) {
	c.awaitMainProof(ctx)
	c.awaitSession(ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	began := time.Now()
	select {
	case <-c.flushed: // this is the attempt that it asked for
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

// serve also gives the session that displaced this one, if any did.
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

// takeoverGrace is how long the answer of the first address may lag behind the end of the session that it displaces.
const takeoverGrace = 5 * time.Second

// awaitProbe gives the session of a try of the first address that is under way, if that succeeds. Where both addresses lead
// to one broker, the try itself ends the session in use, and that is no loss of the link.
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

// wait gives a session if the first address returns meanwhile.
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
