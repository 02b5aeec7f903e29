package layover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"sync"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/link"
	"layover/internal/problem"
	"layover/internal/wakeup"
	"layover/queue"
)

const (
	// stopGrace bounds the wait for acknowledgements when the uplink stops.
	stopGrace = 2 * time.Second
	// lasting is how long a connection must stay up to count as useful when it has delivered nothing.
	lasting = 30 * time.Second
	// clashBackoff is the least backoff after another site with the same name has displaced this one. It is given as a
	// number of failures.
	clashBackoff = 4
	// restoredFor is how long the site shows the problem that its office was restored from a backup.
	restoredFor = 24 * time.Hour
)

// session is one connection to an office.
type session struct {
	*Uplink
	*greeting
	target *url.URL
	socket *dial.Conn
	// login is this session's number in Uplink.logins. streamsBefore is the value of Uplink.streams at that login.
	login, streamsBefore int64

	// alive ends with the connection, and its cause says why.
	alive   context.Context
	fail    context.CancelCauseFunc
	over    chan struct{} // closed when the outbox has its last frame
	helpers sync.WaitGroup
	frames  chan link.Frame // from the reader
	outbox  outbox
	inbox   *inbox

	journal  *journal
	sender   *link.Sender[*queue.Delivery]
	feed     feed
	liveness liveness
	// looks carries the status readings from watchStatus. A signal on changed makes watchStatus take one at once.
	looks   chan look
	changed chan struct{}
	// deferring says that some lanes may be backing off because the office deferred their messages.
	deferring bool
	lastAck   time.Time
	// spent is how many of the connection's bytes have been counted against the rate limits.
	spent int64
}

// Serve implements uplink.Session.
func (s *session) Serve(ctx context.Context) uplink.Ending {
	s.alive, s.fail = context.WithCancelCause(context.Background())
	defer s.fail(nil)
	// If another session has started a stream since this one logged in, this Welcome lacks the receipt for that stream.
	if ctx.Err() != nil || s.streams.Load() != s.streamsBefore {
		s.socket.Abort()
		return uplink.Ending{}
	}
	err := s.begin(ctx)
	if err == nil {
		err = s.run(ctx)
		s.finish(err)
	}
	s.socket.Abort()
	if ctx.Err() != nil {
		return uplink.Ending{}
	}
	return s.ending(err)
}

// begin settles the last stream, and answers the Welcome.
func (s *session) begin(ctx context.Context) error {
	s.streams.Add(1)
	address := uplink.Address(s.target)
	var found resumption
	var err error
	s.journal, found, err = s.startJournal(ctx, address, s.site, s.welcome)
	if err == nil {
		s.inbox, err = s.commands.open(ctx, s)
	}
	if err != nil {
		return fmt.Errorf("using the store: %w", err)
	}
	s.Health.Connected(address, fmt.Sprint("layover link ", link.Version))
	if found.missing > 0 {
		s.restoredUntil = time.Now().Add(restoredFor)
		s.Health.Raise(problem.New(problem.OfficeRestored, "the office at %s lacks %d messages that it had acknowledged.", address, found.missing))
	}
	if (found.missing > 0 || found.wiped) && s.options.OnStateLost != nil {
		s.options.OnStateLost()
	}

	s.sender = link.NewSender[*queue.Delivery](link.SenderOptions{Intake: s.welcome.Intake, CutAfter: s.cutAfter})
	s.feed = feed{link: s.Attach(queue.LinkOptions{}), taken: make(chan taken, 1), latest: map[latestKey]replaceable{}}
	s.liveness = newLiveness(s.greeting)
	s.frames, s.outbox.wake, s.deferring = make(chan link.Frame, 64), make(chan struct{}, 1), true
	s.over, s.liveness.backlog = make(chan struct{}), s.backlog()
	s.outbox.add(&link.Hello{
		Stream: s.journal.head.Stream, Replaces: found.replaces, Instance: s.options.Queue.Nonce(), Missing: found.missing,
		Filters: s.options.Downlink.Filters, Intake: s.inbox.intake,
	}, &link.Credit{Level: link.TakeAll}, new(s.liveness.backlog))
	s.commands.start(s.inbox)
	s.reporter.connected(s.welcome.Reported)
	s.looks, s.changed = make(chan look), make(chan struct{}, 1)
	s.helpers.Go(s.watchStatus)
	s.helpers.Go(s.read)
	s.helpers.Go(s.write)
	return nil
}

// run gives nil if the context ended.
func (s *session) run(ctx context.Context) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	// A stop lets the save that is under way finish, so that the session can end in good order.
	saving, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, giveUp) })()
	for ctx.Err() == nil {
		due, err := s.send(saving)
		if err != nil {
			return err
		}
		timer.Reset(time.Until(due))
		select {
		case frame, open := <-s.frames:
			if !open {
				return context.Cause(s.alive)
			}
			err = s.handle(ctx, frame)
		case result := <-s.feed.taken:
			err = s.add(result)
		case look := <-s.looks:
			s.reporter.note(look)
		case <-s.flushed:
			s.sender.Flush()
		case <-timer.C:
		case <-ctx.Done():
		}
		// Frames that have come together share the next save of the journal.
		for len(s.frames) > 0 && err == nil {
			err = s.handle(ctx, <-s.frames)
		}
		if err != nil {
			return err
		}
	}
	s.collectAcks(ctx)
	return nil
}

// send sends all that may go now, and gives when to call it again. After an error the session must end, since the
// sender has counted frames that were never written.
func (s *session) send(ctx context.Context) (due time.Time, err error) {
	allowanceDue, err := s.applyByteLimits(ctx)
	if err != nil {
		return due, err
	}
	now := time.Now()
	out := s.sender.Next(now)
	s.settle(out.Expired)
	s.feed.sent(out.Blocks)
	if s.byteLimits != nil && out.Bytes > 0 {
		s.spend(ctx, int64(out.Bytes))
		allowanceDue = now // there may be more
	}
	s.take()
	if len(out.Blocks) > 0 || slices.ContainsFunc(out.Frames, isConfirm) {
		err = s.journal.enter(ctx, out.Blocks)
		if err != nil {
			return due, fmt.Errorf("using the store: %w", err)
		}
	}
	frames, due, err := s.keepAlive(out.Frames, time.Now())
	s.outbox.add(frames...)
	if !s.restoredUntil.IsZero() && now.After(s.restoredUntil) {
		s.restoredUntil = time.Time{}
		s.Health.Clear(problem.OfficeRestored)
	}
	return wakeup.Earlier(wakeup.Earlier(due, out.Due), allowanceDue), err
}

func isConfirm(frame link.Frame) bool {
	_, ok := frame.(*link.Confirm)
	return ok
}

func (s *session) handle(ctx context.Context, frame link.Frame) error {
	switch f := frame.(type) {
	case *link.Ack:
		return s.acknowledge(f)
	case *link.Credit:
		return s.takeCredit(ctx, f)
	case *link.Pong:
		s.inbox.setClock(s.liveness.answered(f, time.Now()))
	case *link.Call:
		return s.startCall(f)
	case *link.Fetch:
		return s.fetch(f)
	case *link.Close:
		return closedBy(f)
	}
	return nil
}

func (s *session) acknowledge(ack *link.Ack) error {
	if len(ack.Refusals) > 0 {
		s.liveness.watchBacklog(time.Now())
		err := s.stopTaking()
		if err != nil {
			return err
		}
	}
	s.lastAck = time.Now()
	settled, err := s.sender.Acknowledge(ack, s.lastAck)
	if err != nil {
		return err
	}
	accepted := s.settle(settled)
	s.liveness.backlog.Pending -= min(s.liveness.backlog.Pending, uint64(accepted)) // as the office has done
	if len(settled) > 0 {
		s.journal.forget(s.sender.Acknowledged(), accepted)
	}
	if accepted > 0 || len(settled) == 0 { // a piece is progress too
		s.Health.Delivered()
	}
	return nil
}

func (s *session) takeCredit(ctx context.Context, credit *link.Credit) error {
	err := s.stopTaking()
	if err != nil {
		return err
	}
	s.settle(s.sender.SetLevel(credit.Level))
	s.show(credit.Problems)
	if len(credit.Problems) > 0 {
		s.liveness.watchBacklog(time.Now())
	}
	if s.deferring && credit.Level != link.TakeNone && !slices.Contains(s.shown, problem.OfficeNotTaking) {
		s.deferring = false
		_, err = s.options.Queue.Flush(ctx, s.options.Name)
	}
	if errors.Is(err, queue.ErrClosed) {
		return err
	}
	return nil // otherwise the lanes wake in their own time
}

// show replaces the problems that the office has reported. One that this version does not know goes under a general code.
func (s *session) show(problems []link.Problem) {
	var codes []problem.Code
	for _, p := range problems {
		if !known(p.Code) {
			p.Code = problem.UpstreamRefusing
		}
		if p.Code != problem.OfficeRestored || s.restoredUntil.IsZero() {
			codes = append(codes, p.Code)
			s.Health.Raise(problem.New(p.Code, "the office says: %s", uplink.Excerpt(p.Text)))
		}
	}
	for _, code := range s.shown {
		if !slices.Contains(codes, code) {
			s.Health.Clear(code)
		}
	}
	s.shown = codes
}

// collectAcks waits briefly for the acknowledgements of the frames in flight. The next stream would settle their messages
// too, but until then they would count as pending.
func (s *session) collectAcks(ctx context.Context) {
	deadline := time.After(stopGrace)
	out, _ := s.sender.Out()
	if out > 0 {
		s.outbox.add(&link.Ping{})
	}
	for ; out > 0; out, _ = s.sender.Out() {
		select {
		case frame, open := <-s.frames:
			if !open || s.handle(ctx, frame) != nil {
				return
			}
		case <-deadline:
			return
		}
	}
}

// finish sends a Close frame if the connection still works, and ends the helper goroutines.
func (s *session) finish(err error) {
	switch {
	case err == nil:
		s.outbox.add(s.goodbye()...)
	case errors.Is(err, link.ErrProtocol):
		s.outbox.add(&link.Close{Problem: link.Problem{Code: problem.UpstreamUnreachable, Text: err.Error()}})
	default:
		s.socket.Abort()
	}
	s.fail(err)
	close(s.over)
	giveUp := time.AfterFunc(stopGrace/4, s.socket.Abort)
	defer giveUp.Stop()
	for range s.frames { // until the office hangs up
	}
	_ = s.stopTaking() // whatever it took is given back by Close
	s.helpers.Wait()
	s.feed.link.Close()
}

func (s *session) ending(err error) uplink.Ending {
	if s.sender == nil {
		return uplink.Ending{Err: err, NextAddress: true}
	}
	s.show(nil)
	out, _ := s.sender.Out()
	s.cutAfter = 0
	if out > 0 {
		s.cutAfter = max(s.sender.Delivered(), 1)
	}
	progressed := s.sender.Delivered() > 0
	if progressed {
		s.silences = 0
	} else if errors.Is(err, errSilent) {
		s.silences++
	}

	useful := progressed || time.Since(s.askedAt) > lasting
	switch {
	case uplink.CodeOf(err) != problem.SiteNameClash:
		return uplink.Ending{Err: err, Useful: useful, NextAddress: !useful || errors.Is(err, errSilent)}
	case s.logins.Load() != s.login: // this site displaced itself, by logging in at another of the office's addresses
		return uplink.Ending{Useful: true}
	}
	return uplink.Ending{Err: err, Useful: time.Since(s.askedAt) > 2*lasting, MinBackoff: clashBackoff}
}

// read passes on frames until the connection fails. It never waits for a command to be stored.
func (s *session) read() {
	defer close(s.frames)
	for {
		frame, err := s.conn.Read()
		switch frame.(type) {
		case nil:
			if errors.Is(err, io.EOF) {
				err = errors.New("the office hung up")
			}
		case *link.Ack, *link.Credit, *link.Pong, *link.Call, *link.Fetch, *link.Close:
			s.frames <- frame
		default:
			err = s.commands.offer(s.inbox, frame)
		}
		if err != nil {
			s.fail(err)
			return
		}
	}
}

// abandon ends the session from another goroutine. The reader gets a moment to read what has already arrived, which may
// explain the failure.
func (s *session) abandon(err error) {
	s.fail(err)
	_ = s.socket.SetReadDeadline(time.Now().Add(stopGrace / 20)) // if this fails, so does the read
}

// outbox is the frames that wait for the writer. The sender's window bounds it.
type outbox struct {
	wake   chan struct{}
	mutex  sync.Mutex
	frames []link.Frame
}

func (o *outbox) add(frames ...link.Frame) {
	if len(frames) == 0 {
		return
	}
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.frames = append(o.frames, frames...)
	wakeup.Signal(o.wake)
}

func (o *outbox) take() (frames []link.Frame) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	frames, o.frames = o.frames, nil
	return frames
}

// write sends the outbox until the session is over.
func (s *session) write() {
	for last := false; !last; {
		select {
		case <-s.outbox.wake:
		case <-s.over:
			last = true
		}
		err := s.conn.Write(s.outbox.take()...)
		if err != nil {
			s.abandon(err)
			return
		}
	}
}
