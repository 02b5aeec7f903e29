package broker

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"layover/mqtt/auth"
	"layover/mqtt/wire"
	"layover/queue"
)

var (
	// errDisconnected ends a connection whose client sent DISCONNECT.
	errDisconnected = errors.New("the client disconnected")
	// errStopped tells the reader to end the connection, for the cause given to stop.
	errStopped = errors.New("stopped")
	// errReadAbandoned tells the reader that the connection was ended while it waited for bytes.
	errReadAbandoned = errors.New("the read was abandoned")
)

// readAbandoned is stored in conn.waitingSince when drain gives up on a blocked read. drain then ends the connection, and
// the reader must do nothing more when its read returns.
const readAbandoned = -1

// A connection that is told to stop first reads what has already arrived. No portable call says when that is done, so drain
// checks the reader every drainTick. It stops the reader once a single read has blocked for quietTicks, or all reads
// together have blocked for busyTicks (the client keeps sending), or more than drainBytes have been read, which is more than
// kernel buffers hold.
const (
	drainTick  = 5 * time.Millisecond
	quietTicks = 10
	busyTicks  = 100
	drainBytes = 16 << 20

	// closingWriteTimeout bounds each write to a connection that is ending.
	closingWriteTimeout = time.Second
	// lingerTime lets a client read the last packets. Closing on unread input would reset the connection.
	lingerTime = 250 * time.Millisecond
)

// conn is one client's connection. A reader goroutine runs for its whole life. A writer goroutine runs only while there is
// something to write.
type conn struct {
	broker   *Broker
	socket   net.Conn
	listener net.Listener
	opened   time.Duration
	helpers  sync.WaitGroup
	left     chan struct{} // closed once the session has been let go

	// These are fixed once the client is accepted.
	identity
	name        string // the user, or else the name that the client gave and did not prove
	invited     bool   // the user has proved its name with the secret of an invitation
	fingerprint string // of the password entry or secret that the user was checked against
	// alsoProvedTo is another listener's password file that also accepted this name and password. It lets the client resume
	// a session that it began on that listener.
	alsoProvedTo *auth.Passwords
	version      wire.Version
	bridge       bool
	keepAlive    time.Duration
	maxPacket    uint32 // the largest packet that the client accepts; zero is no limit
	session      *session
	// site and serveSite are set, in place of session, for another layover's link.
	site      *SiteConn
	serveSite func()
	takeovers int
	onSaved   func(queue.Receipt, error)

	// These belong to the reader.
	input *wire.Reader
	// endAttempt, if set, releases the lock in Broker.attempts, so that the same client's next login can be checked.
	endAttempt func()
	// largePacket is set while the present packet has memory of its own, which a handler may keep.
	largePacket bool
	publish     wire.Publish
	publishRate publishRate
	aliases     map[uint16]string

	// These belong to whoever accepts its publishes: the reader, or its admission queue while that is busy.
	admission admission
	// gate is created at the first publish that brings its own message id, and is put on that write and the later ones. Once
	// the queue has refused one of them, it refuses those that follow.
	gate *queue.Gate
	// onceGate does the same for the upstream copies of a 3.x client's QoS 2 publishes, which the client sends again after a
	// refusal.
	onceGate queue.Gate

	submitted       atomic.Bool  // whether the last packet gave the queue work
	waitingSince    atomic.Int64 // the uptime at which the present read or login began, or zero, or readAbandoned
	midPacket       atomic.Bool
	bytesRead       atomic.Int64
	readsStopped    atomic.Bool // nothing more is read from the socket
	handlingStopped atomic.Bool // packets that were already read are not handled either

	// These are under the broker's lock.
	loginEntry *list.Element
	will       *will
	aliasBytes int
	published  uint64
	out        outbox
	displaced  bool // a client with the same id took over while this connection was open
	// checkedOwnFiles is the value of identity.ownFiles that checkAccess last saw. It is a separate copy because only the
	// reader may use the identity.
	checkedOwnFiles bool
	resendsOver     bool // the client has published without DUP, so no more resends will come

	mu       sync.Mutex
	changed  sync.Cond
	accepted bool
	cause    error // why it is ending
	watchdog *time.Timer
	// cancelLogin is nil unless the client has given a password.
	cancelLogin context.CancelFunc
	replyState
}

func newConn(b *Broker, socket net.Conn, listener net.Listener) *conn {
	c := &conn{broker: b, socket: socket, listener: listener, opened: b.uptime(), left: make(chan struct{})}
	c.publishRate.hurryUntil = c.opened + settlingTime
	c.input = wire.NewReader(socketReader{c}, maxReadBuffer)
	c.changed.L = &c.mu
	c.onSaved = c.saved
	c.admission.broker, c.admission.closing, c.admission.fail = b, c.ending, c.refuseRest
	return c
}

// admitted reports whether the connection has been accepted, as a client or as a site's link. It needs the broker's lock.
func (c *conn) admitted() bool { return c.session != nil || c.site != nil }

func (c *conn) peer() string { return c.socket.RemoteAddr().String() }

func (c *conn) describe(event *zerolog.Event) *zerolog.Event {
	if !event.Enabled() {
		return event
	}
	event.Str("peer", c.peer())
	if c.clientID != "" {
		event.Str("client", c.clientID)
	}
	if c.user != "" {
		event.Str("user", c.user)
	}
	return event
}

// report logs and counts the end of a connection.
func (c *conn) report(cause error, message string) {
	level := zerolog.DebugLevel
	if ours, ok := errors.AsType[*wire.Error](cause); ok {
		if kind := refusalOf(ours.Reason); kind != "" {
			c.broker.counters.refuse(kind)
		}
		if ours.Reason != wire.ServerShuttingDown && ours.Reason != wire.SessionTakenOver {
			level = zerolog.WarnLevel
		}
	}
	c.describe(c.broker.log.WithLevel(level)).Err(cause).Msg(message)
}

func (c *conn) serve() {
	defer c.socket.Close()
	err := c.handshake()
	if err != nil {
		c.refuseConnection(err)
	} else if c.site != nil {
		c.handOverToOffice()
		return
	} else if err = c.readPackets(); !errors.Is(err, errReadAbandoned) {
		c.end(err)
	}
	c.helpers.Wait()
	if _, ours := errors.AsType[*wire.Error](c.cause); ours {
		_, _ = io.Copy(io.Discard, c.socket) // until the client closes, or the deadline that hangUp set
	}
}

// stop ends the connection once it has handled what the client has sent so far. It does not wait.
func (c *conn) stop(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopLocked(cause)
}

func (c *conn) ending() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cause != nil
}

// refuseRest ends a connection after a step in its admission queue has failed. None of its later publishes is acknowledged.
func (c *conn) refuseRest(cause error) {
	c.abort(cause)
	c.handlingStopped.Store(true)
}

// abort is stop without reading any more.
func (c *conn) abort(cause error) {
	c.stop(cause) // before the flag, so that a reader that sees readsStopped also sees the cause
	c.readsStopped.Store(true)
}

func (c *conn) stopLocked(cause error) {
	if c.cause != nil {
		return
	}
	c.cause = cause
	if c.cancelLogin != nil {
		c.cancelLogin()
	}
	switch {
	case c.site != nil:
		c.site.cancel(cause)
	case c.accepted:
		c.helpers.Go(c.drain)
	default:
		c.helpers.Go(func() { c.socket.Close() })
	}
}

// abandon gives up on whatever the connection is waiting for.
func (c *conn) abandon() {
	c.abort(errShuttingDown)
	c.handlingStopped.Store(true)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finished = true
	c.changed.Broadcast()
}

func (c *conn) drain() {
	c.shortenWriteDeadline()
	ticker := time.NewTicker(drainTick)
	defer ticker.Stop()
	before := c.bytesRead.Load()
	var previous int64
	for quiet, busy := 0, 0; ; {
		since := c.waitingSince.Load()
		if since != 0 {
			busy++
		}
		quiet++
		if since == 0 || since != previous {
			quiet = 0
		}
		previous = since
		if quiet >= quietTicks || busy >= busyTicks || c.bytesRead.Load()-before > drainBytes {
			c.readsStopped.Store(true)
		}
		if c.readsStopped.Load() && since != 0 && c.waitingSince.CompareAndSwap(since, readAbandoned) {
			c.end(errStopped)
			return
		}
		select {
		case <-ticker.C:
		case <-c.left:
			return
		}
	}
}

// settleCause decides the final reason why the connection ends. An error that the reader met replaces the cause given to
// stop.
func (c *conn) settleCause(cause error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !errors.Is(cause, errStopped) {
		c.cause = cause
	}
	stopTimer(&c.watchdog)
	stopTimer(&c.roomTimer)
	return c.cause
}

// end runs once for an accepted client, when no more of its packets will be handled.
func (c *conn) end(cause error) {
	cause = c.settleCause(cmp.Or(c.admission.drain(), cause))
	c.report(cause, "connection closed")
	c.broker.leave(c, cause)
	close(c.left)
	c.shortenWriteDeadline()
	writable := c.finishReplies()

	var lastPacket []byte
	if ours, ok := errors.AsType[*wire.Error](cause); ok && writable && c.version == wire.V5 {
		lastPacket = c.firstThatFits(&wire.Disconnect{Reason: ours.Reason, ReasonString: ours.Text}, &wire.Disconnect{Reason: ours.Reason})
	}
	c.hangUp(lastPacket)
}

func (c *conn) hangUp(lastPacket []byte) {
	// Whatever fails here, the socket is about to be closed.
	if lastPacket != nil {
		_ = c.socket.SetWriteDeadline(time.Now().Add(closingWriteTimeout))
		_, _ = c.socket.Write(lastPacket)
	}
	if half, ok := c.socket.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	_ = c.socket.SetReadDeadline(time.Now().Add(lingerTime))
}

func (c *conn) fits(size int) bool { return c.maxPacket == 0 || int64(size) <= int64(c.maxPacket) }

// firstThatFits encodes the first packet that is within the client's maximum size, if any is.
func (c *conn) firstThatFits(packets ...wire.Packet) []byte {
	for _, packet := range packets {
		if encoded := packet.Append(nil, c.version); c.fits(len(encoded)) {
			return encoded
		}
	}
	return nil
}

// watch ends a connection that has gone silent. Only time spent waiting for the client counts against it.
func (c *conn) watch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cause != nil {
		return
	}
	var silence time.Duration
	if since := c.waitingSince.Load(); since > 0 {
		silence = c.broker.uptime() - time.Duration(since)
	}
	stall, patience := c.broker.limits().StallTimeout, c.keepAlive*3/2
	switch {
	case patience > 0 && silence >= patience:
		c.stopLocked(wire.Errorf(wire.KeepAliveTimeout, "nothing came for one and a half times the keepalive of %s", c.keepAlive))
	case silence >= stall && c.midPacket.Load():
		c.stopLocked(wire.Errorf(wire.MalformedPacket, "a packet was begun, and nothing more of it came for %s", stall))
	default:
		next := stall - silence%stall
		if patience > 0 {
			next = min(next, patience-silence)
		}
		c.watchdog = time.AfterFunc(next, c.watch)
	}
}
