package batch

import (
	"context"
	"errors"
	"net/url"
	"sync/atomic"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/queue"
)

const (
	// After pingsBeforeTrial unanswered pings in a row, a batch is sent anyway, in case the server just ignores pings.
	// trialWait is how long that try waits for a message to send.
	pingsBeforeTrial = 2
	trialWait        = time.Second
)

// session is a period of sending to one address. It ends when the whole upstream has to wait.
type session struct {
	*Uplink
	target  *url.URL
	address string
	client  Client
	gauge   *gauge
	pingErr error // set if the first ping had no answer

	ctx context.Context // ends with the session, and has the reason as its cause
	end context.CancelCauseFunc

	provisional atomic.Bool // the last session ended on a Fault, so only an accepted message counts as connected
	delivered   atomic.Bool

	fullOut       atomic.Int32 // how many batches in flight are full
	recentSharers [4]int       // the value of fullOut just after each of the last four full batches was sent
}

// dialError is a connection that could not be opened, and so says nothing about any message.
type dialError struct{ error }

func (d dialError) Unwrap() error { return d.error }

// refusing ends a session whose address refuses one message after another.
type refusing struct{ error }

// open starts a session by pinging an address. Nothing is taken from the queue while the address cannot be dialled.
func (u *Uplink) open(ctx context.Context, target *url.URL) (uplink.Session, error) {
	s := &session{Uplink: u, target: target, address: uplink.Address(target), gauge: newGauge(u.options.Compressed)}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	var err error
	if s.client, err = u.options.Open(target, s.dial); err != nil {
		s.end(nil)
		return nil, err
	}
	detach := context.AfterFunc(ctx, func() { s.end(nil) })
	s.pingErr = s.ping()
	cancelled := !detach()
	switch {
	case cancelled: // the session has ended, and its ping says nothing about the upstream
		s.client.Close()
		return nil, ctx.Err()
	case s.pingErr == nil:
		u.failedPings.Store(0)
	case !isUnanswered(s.pingErr) || u.serving.Load() || u.failedPings.Add(1) <= pingsBeforeTrial:
		s.end(nil)
		s.client.Close()
		return nil, s.pingErr
	}
	return s, nil
}

func (s *session) dial() (*dial.Conn, error) {
	conn, err := s.Dialer.Dial(s.ctx, s.target)
	if err != nil {
		return nil, dialError{err}
	}
	return conn, nil
}

// isUnanswered reports whether an error came on a connection that had opened, and does not say whose fault it is.
func isUnanswered(err error) bool {
	return !errors.As(err, new(dialError)) && !errors.As(err, new(*uplink.Fault))
}

// ping proves more than connecting does, since a modem or a proxy may accept a connection that goes nowhere.
func (s *session) ping() error {
	a := s.exchange(s.ctx, 0, 0, s.client.Ping)
	if a.err == nil {
		s.gauge.pingTook(a.took)
	}
	return a.err
}

// Serve implements uplink.Session.
func (s *session) Serve(ctx context.Context) uplink.Ending {
	defer s.client.Close()
	defer context.AfterFunc(ctx, func() { s.end(nil) })()
	s.serving.Store(true)
	defer s.serving.Store(false)
	// One link stays attached throughout, so that the queue sees no outage between two batches.
	defer s.Attach(queue.LinkOptions{}).Close()
	s.provisional.Store(s.refused.Load())
	if s.pingErr == nil {
		s.answered()
	} else if !s.try() {
		s.end(s.pingErr)
	}
	for s.ctx.Err() == nil {
		s.dispatch(s.ctx)
	}
	err := context.Cause(s.ctx)
	s.refused.Store(errors.As(err, new(*uplink.Fault)))
	return uplink.Ending{Err: err, Useful: s.delivered.Load(), Explained: errors.As(err, new(refusing)), NextAddress: true}
}

// try sends one batch, and reports whether any of it was accepted.
func (s *session) try() bool {
	wait, cancel := context.WithTimeout(s.ctx, trialWait)
	defer cancel()
	select {
	case <-s.dispatch(wait):
	case <-s.ctx.Done():
	}
	return s.delivered.Load()
}

// dispatch waits for a free slot and a batch, and starts delivering it. The channel closes when that is over.
// Only one batch is gathered at a time, so live traffic is not spread thin over all the slots.
func (s *session) dispatch(ctx context.Context) <-chan struct{} {
	over := make(chan struct{})
	select {
	case s.slots <- struct{}{}:
	case <-ctx.Done():
		close(over)
		return over
	}
	b := s.gather(ctx)
	if b.full {
		copy(s.recentSharers[1:], s.recentSharers[:])
		s.recentSharers[0] = int(s.fullOut.Add(1))
	}
	s.batches.Go(func() {
		b.deliver()
		if b.full {
			s.fullOut.Add(-1)
		}
		b.link.Close()
		if s.ctx.Err() != nil {
			s.client.Close()
		}
		<-s.slots
		close(over)
	})
	return over
}

// answered records that the server is there.
func (s *session) answered() {
	if s.ctx.Err() == nil && !s.provisional.Load() {
		s.Health.Connected(s.address, s.options.Protocol)
	}
}

// accepted records that the server has taken a batch.
func (s *session) accepted() {
	s.delivered.Store(true)
	s.provisional.Store(false)
	s.answered()
	s.Health.Delivered()
}
