package office

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"layover/internal/link"
	"layover/internal/printable"
	"layover/internal/problem"
	"layover/internal/wakeup"
	"layover/mqtt/broker"
	"layover/mqtt/listen"
	"layover/mqtt/wire"
	"layover/queue"
)

const (
	// maxPongs is how many pings may wait for their answers. A site that sends more is not read until it reads.
	maxPongs = 64
	// saveInterval is how often a connected site's counts are saved.
	saveInterval = time.Minute
)

// closeReason is a reason to end a connection, in the form that is sent to the site. The code is empty for an ordinary end.
type closeReason link.Problem

func (f *closeReason) Error() string { return f.Text }

var errSiteClosed = errors.New("the site has closed the connection")

// connection is one of a site's links. One goroutine runs it. Another reads its frames, and two more exist only while there
// is something to write, and while commands are awaited.
type connection struct {
	office  *Office
	peer    *broker.SiteConn
	site    *site
	log     zerolog.Logger
	linkID  string
	address string
	version int

	ctx     context.Context
	cancel  context.CancelCauseFunc
	helpers sync.WaitGroup
	// left is closed once neither this connection nor an older one of the same link will submit anything more to the queue.
	left        chan struct{}
	roleChanged chan struct{}
	// called signals that callFrames is not empty. hasCalls remembers the signal until the next write.
	called   chan struct{}
	hasCalls bool

	// These are under the office's mutex.
	hello      *link.Hello
	ready      bool // its hello has been acted on
	shown      hold
	callFrames []unsentCall

	socket *socket
	frames *link.Conn
	// writing is nil unless a write is under way, and is closed when that ends.
	writing chan struct{}
	pongs   int
	savedAt time.Time
	// reported is the status to which the changes in the site's next Report apply.
	reported link.Status

	role     role
	intake   intake
	credit   credit
	commands commands
}

func newConnection(ctx context.Context, o *Office, peer *broker.SiteConn) *connection {
	c := &connection{
		office: o, peer: peer, linkID: linkOf(peer.ClientID), address: peer.Socket.RemoteAddr().String(),
		left: make(chan struct{}), roleChanged: make(chan struct{}, 1), called: make(chan struct{}, 1), savedAt: time.Now(),
		socket: &socket{Conn: peer.Socket, input: peer.Input, patience: patienceFor(peer.KeepAlive)},
	}
	c.version, _ = agreeVersion(peer.Version) // the broker has asked Accepts
	c.log = o.Log.With().Str("site", peer.Name).Str("peer", c.address).Logger()
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	listen.StopKeepAlive(peer.Socket)
	return c
}

func (c *connection) serve() {
	older, evicted, err := c.office.join(c)
	if err != nil {
		c.cancel(err)
		c.hangUp()
		return
	}
	for _, other := range older {
		<-other.left
	}
	err = c.dropRecords(evicted)
	if err == nil {
		err = c.welcome()
	}
	if err == nil {
		err = c.run()
	}
	c.cancel(err)
	c.stopCommands()
	c.office.leave(c)
	close(c.left)
	c.hangUp()
}

// dropRecords deletes the records of an evicted link, unless linkID is empty. It carries on even if the connection ends,
// since nothing would find those records later.
func (c *connection) dropRecords(linkID string) error {
	if linkID == "" {
		return nil
	}
	q := c.office.Queue
	changes, err := deletionsUnder(context.WithoutCancel(c.ctx), q, piecesKey(c.peer.Name, linkID))
	q.Submit(queue.Write{Records: append(changes, queue.Change{Key: accountKey(c.peer.Name, linkID), Delete: true})}, nil)
	return storeFailure(err)
}

// storeFailure wraps an error from the store in a general closeReason, so that the site is not sent details such as paths.
func storeFailure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", &closeReason{problem.UpstreamRefusing, "the office's store is failing"}, err)
}

// welcome answers the CONNECT with a CONNACK, a Welcome and the first Credit. It first waits for all earlier writes, so that
// the account in the Welcome is on disk.
func (c *connection) welcome() error {
	q := c.office.Queue
	_, err := q.Commit(c.ctx, queue.Write{})
	if err == nil {
		c.intake.account, err = c.loadAccount()
	}
	if err == nil {
		c.intake.receiver, err = link.NewReceiver(c.ctx, q, piecesKey(c.peer.Name, c.linkID), c.peer.MaxPayload())
	}
	if err != nil {
		return storeFailure(err)
	}
	c.intake.saved = make(chan savedBatch, maxUnsaved)
	c.holdAtStart()

	connack := (&wire.Connack{Link: strconv.Itoa(c.version)}).Append(nil, wire.V5)
	c.frames = link.NewConn(c.socket, &prefixedWriter{connack, c.socket}, !listen.Encrypted(c.peer.Socket))
	c.write(&link.Welcome{
		Office: c.office.ID, Account: c.intake.account, Intake: c.intake.receiver.Intake(), Reported: c.reported.Digest(),
	}, c.changedCredit())
	return nil
}

// prefixedWriter sends some bytes with the first write, which saves a packet.
type prefixedWriter struct {
	prefix []byte
	io.Writer
}

func (w *prefixedWriter) Write(data []byte) (int, error) {
	prefix := w.prefix
	if prefix == nil {
		return w.Writer.Write(data)
	}
	w.prefix = nil
	n, err := w.Writer.Write(append(prefix, data...))
	return max(0, n-len(prefix)), err
}

// write sends frames without waiting. No other write may be under way.
func (c *connection) write(frames ...link.Frame) {
	done := make(chan struct{})
	c.writing = done
	c.helpers.Go(func() {
		defer close(done)
		err := c.frames.Write(frames...)
		if err != nil {
			c.cancel(err)
		}
	})
}

// read passes frames on until the connection ends. It then discards what comes, since closing a socket that has unread
// input could cost the site the last frames.
func (c *connection) read(into chan<- link.Frame) {
	for c.ctx.Err() == nil {
		frame, err := c.frames.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = fmt.Errorf("nothing came for %s: %w", c.socket.patience, err)
		}
		if err != nil {
			c.cancel(err)
			break
		}
		select {
		case into <- frame:
		case <-c.ctx.Done():
		}
		if _, last := frame.(*link.Close); last {
			<-c.ctx.Done() // or the end of the input could be logged in place of the site's reason
		}
	}
	c.socket.beginClosing()
	_, _ = io.Copy(io.Discard, c.socket)
}

// run handles events until the connection ends.
func (c *connection) run() (err error) {
	incoming := make(chan link.Frame)
	c.helpers.Go(func() { c.read(incoming) })
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for err == nil {
		timer.Reset(time.Until(c.act(time.Now())))
		frames := incoming
		if c.intake.unsaved >= maxUnsaved || c.pongs >= maxPongs {
			frames = nil
		}
		select {
		case frame := <-frames:
			err = c.handle(frame)
		case saved := <-c.intake.saved:
			err = c.noteSaved(saved)
		case taken := <-c.commands.taken:
			c.addCommands(taken)
		case failure := <-c.commands.endsSaved: // if the save failed, the site sends Ended again on its next connection
			c.commands.endsSaved, c.commands.owesNoted = nil, failure == nil
		case <-c.writing:
			c.writing = nil
		case <-c.roleChanged:
			c.takeRole()
		case <-c.called:
			c.hasCalls = true
		case <-timer.C:
		case <-c.ctx.Done():
			err = context.Cause(c.ctx)
		}
	}
	return err
}

// act does what is due, and returns when it must next be called.
func (c *connection) act(now time.Time) (next time.Time) {
	next = now.Add(time.Hour)
	dueAt := func(at time.Time) { next = wakeup.Earlier(next, at) }
	if c.role.clashLeft > 0 {
		c.takeRole()
		dueAt(now.Add(c.role.clashLeft))
	}
	dueAt(c.reviewHold(now))
	dueAt(c.feedCommands(now))
	if c.writing != nil {
		return next
	}

	frames := c.takeCallFrames()
	// Credit goes ahead of an acknowledgement that defers messages, or the site would send them again at once.
	if credit := c.changedCredit(); credit != nil {
		frames = append(frames, credit)
	}
	ack, due := c.intake.receiver.Ack(now)
	dueAt(due)
	if ack != nil {
		frames, c.intake.unacknowledged = append(frames, ack), 0
	}
	if c.commands.owesNoted {
		frames, c.commands.owesNoted = append(frames, &link.Noted{}), false
	}
	for ; c.pongs > 0; c.pongs-- {
		frames = append(frames, &link.Pong{Clock: uint64(c.frames.Clock())})
	}
	frames = append(frames, c.packCommands(now)...)
	if len(frames) > 0 {
		c.write(frames...)
	}
	return next
}

func (c *connection) handle(frame link.Frame) error {
	hello, isHello := frame.(*link.Hello)
	_, isClose := frame.(*link.Close)
	if !isClose && isHello != (c.hello == nil) {
		return fmt.Errorf("%w: a site says hello first, and only once", link.ErrProtocol)
	}
	switch f := frame.(type) {
	case *link.Hello:
		if hello.Instance == c.office.Queue.Nonce() {
			return errOwnSite
		}
		c.greet(hello)
	case *link.Ping:
		c.intake.receiver.Hurry(time.Now())
		c.pongs++
	case *link.Backlog:
		c.office.locked(func() { c.site.Backlog = Backlog(*f) })
	case *link.Report:
		return c.takeReport(f)
	case *link.Answer:
		c.takeAnswer(f)
	case *link.Reached:
		c.commands.noteReached(f)
	case *link.Ended:
		return c.takeEnded(f)
	case *link.Credit:
		c.settleCommands(c.commands.sender.SetLevel(f.Level))
	case *link.Ack:
		return c.acknowledgeCommands(f)
	case *link.Close:
		if f.Code != "" {
			c.log.Warn().Str("reason", printable.Escape(f.Text)).Msg("a site has closed its connection")
		}
		return errSiteClosed
	default:
		return c.receive(frame)
	}
	return nil
}

func (c *connection) greet(hello *link.Hello) {
	c.intake.account = c.intake.account.Greet(hello)
	c.commands.sender = link.NewSender[command](link.SenderOptions{Intake: hello.Intake})
	unsubscribes := c.office.greet(c, hello, c.accountChange())
	if unsubscribes {
		_ = c.peer.Subscribe(nil, false) // only a filter can be refused
	}
	c.takeRole()
	c.office.locked(func() { c.office.noteReady(c) })
	c.log.Info().Msg("a site has connected")
}

func (c *connection) takeRole() {
	was := c.role
	c.role = c.office.roleOf(c)
	if c.role.subscribes && !was.subscribes {
		c.subscribe()
	}
}

// addCounts moves what the socket has counted to the site. It needs the office's mutex.
func (c *connection) addCounts() {
	s := c.site
	s.Counts.BytesIn += c.socket.in.Swap(0)
	s.Counts.BytesOut += c.socket.out.Swap(0)
	if at := c.socket.lastRead.Swap(nil); at != nil {
		s.LastSeen = *at
	}
}

// hangUp logs why the connection has ended, tells the site if that is of use to it, and waits for the helpers.
func (c *connection) hangUp() {
	cause := context.Cause(c.ctx)
	last, level := closeReasonFor(cause), zerolog.InfoLevel
	if last != nil && last.Code != "" && !errors.Is(cause, errReplaced) {
		level = zerolog.WarnLevel
	}
	c.log.WithLevel(level).Err(cause).Msg("a site's connection has ended")

	c.socket.beginClosing()
	if c.writing != nil {
		<-c.writing
	}
	// Whatever fails here, the socket is about to be closed.
	switch {
	case last == nil:
	case c.frames == nil:
		_, _ = c.socket.Write((&wire.Connack{Reason: wire.ServerUnavailable, ReasonString: last.Text}).Append(nil, wire.V5))
	default:
		_ = c.frames.Write(&link.Close{Problem: link.Problem(*last)})
	}
	c.socket.closeWrite()
	if last == nil {
		c.socket.Close()
	}
	c.helpers.Wait()
}

// closeReasonFor gives nil if the site has gone.
func closeReasonFor(cause error) *closeReason {
	ours, isOurs := errors.AsType[*closeReason](cause)
	brokers, isBrokers := errors.AsType[*wire.Error](cause)
	switch {
	case isOurs:
		return ours
	case errors.Is(cause, link.ErrProtocol):
		return &closeReason{problem.UpstreamUnreachable, cause.Error()}
	case isBrokers && brokers.Reason == wire.NotAuthorized:
		return &closeReason{problem.UpstreamLoginRefused, brokers.Text}
	case isBrokers:
		return &closeReason{Text: brokers.Text}
	}
	return nil
}
