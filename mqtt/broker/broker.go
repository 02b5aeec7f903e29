package broker

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"layover/internal/keyedlock"
	"layover/mqtt/auth"
	"layover/mqtt/wire"
	"layover/queue"
)

// ErrClosed is the answer of a broker that has been closed.
var ErrClosed = errors.New("the broker is closed")

var errShuttingDown = wire.Errorf(wire.ServerShuttingDown, "the broker is stopping")

// Broker serves MQTT clients. It is safe for concurrent use.
type Broker struct {
	queue     *queue.Queue
	log       zerolog.Logger
	policy    atomic.Pointer[Policy]
	started   time.Time
	inbound   inbound
	spoolDir  string
	office    Office
	onPublish func(clientID, topic string, payload, properties []byte)
	admitting atomic.Int64 // bytes in all admission queues
	counters  counters
	traffic   traffic
	acker     acker
	// attempts has a lock for each client that is logging in. It is held from the password check until the client has joined
	// its session.
	attempts keyedlock.Locks[attemptKey]
	// verify is Passwords.Verify, unless a test needs logins that wait.
	verify func(p *auth.Passwords, ctx context.Context, host, user string, password []byte) error
	// writeAtOnce is the function of that name, unless a test needs a socket that takes less.
	writeAtOnce func(net.Conn, []byte) int
	// searching, which only tests set, is called as a search of the retained messages begins.
	searching func()

	running             context.Context // ends when Close begins
	stop                context.CancelFunc
	closeDeadline       context.Context // ends when Close can wait no longer
	expireCloseDeadline context.CancelFunc
	workers             sync.WaitGroup
	// feeds is separate from workers, because a feed may be blocked on the queue's writer and Close must be able to give up
	// on it.
	feeds sync.WaitGroup

	// mu guards what follows, and every session, will, outbox and shared message. Writes are submitted
	// under it, so the queue's order is the order that subscribers see. It is never held during I/O, is taken
	// before a connection's own lock, and is never taken by a callback from the queue.
	mu            sync.Mutex
	closed        bool
	listeners     map[net.Listener]ListenerOptions
	conns         map[*conn]struct{}
	awaitingLogin list.List // of the conns that have yet to send CONNECT or pass its login, oldest first
	clients       int
	siteLinks     int // how many of the clients are sites' links
	linkedSites   int // how many sites those belong to; a site's links share one session
	sessions      map[string]*session
	persistent    int
	sessionBytes  int
	shares        siteShares
	tree          tree
	retained      retainedStore
	clears        clears
	batch         *[]queue.Write     // collects the writes while a site's messages are being distributed
	wills         map[string]*will   // of clients that are away, by client id
	lastRunWills  map[string][]*will // the wills whose clients were connected at the last stop, by topic
	buffered      int                // bytes in outboxes
	busy          int                // feeds that hold messages, plus running replays; see allowance
	matcher       matcher
	room          room
	version       uint64 // orders retained messages and subscriptions
	ownIDs        map[queue.Fingerprint]ownID
	injected      map[string]*admission // by upstream
	ended         []*lane               // lanes of ended sessions, waiting for handOverLanes
	heldLanes     map[string]bool       // the ended lanes whose next message the queue is holding back
	laneEnded     chan struct{}
	received      uint64
	sent          uint64
	dropped       uint64
	expired       int // sessions
}

// New recovers sessions, wills and retained messages from the queue. It reads none of the backlog.
func New(ctx context.Context, options Options) (*Broker, error) {
	b := &Broker{
		queue:        options.Queue,
		log:          options.Log,
		started:      time.Now(),
		verify:       (*auth.Passwords).Verify,
		writeAtOnce:  writeAtOnce,
		listeners:    map[net.Listener]ListenerOptions{},
		conns:        map[*conn]struct{}{},
		sessions:     map[string]*session{},
		shares:       siteShares{shares{}, shares{}, shares{}},
		retained:     newRetainedStore(),
		wills:        map[string]*will{},
		lastRunWills: map[string][]*will{},
		spoolDir:     options.SpoolDir,
		office:       options.Office,
		onPublish:    options.OnPublish,
		room:         room{wake: make(chan struct{}, 1), changed: make(chan struct{})},
		ownIDs:       map[queue.Fingerprint]ownID{},
		injected:     map[string]*admission{},
		heldLanes:    map[string]bool{},
		laneEnded:    make(chan struct{}, 1),
	}
	b.inbound = inbound{broker: b, loading: make(chan struct{}, 1), claims: map[*conn]*claim{}}
	clearSpool(b.spoolDir)
	b.SetPolicy(options.Policy)
	if err := b.recover(ctx); err != nil {
		return nil, fmt.Errorf("reading the broker's state: %w", err)
	}
	b.running, b.stop = context.WithCancel(context.Background())
	b.closeDeadline, b.expireCloseDeadline = context.WithCancel(context.Background())
	b.workers.Go(b.sweepRetained)
	b.workers.Go(b.keepRoom)
	b.workers.Go(b.handOverLanes)
	return b, nil
}

func (b *Broker) limits() *Limits { return &b.policy.Load().Limits }

// uptime is a monotonic clock that fits an atomic, and is never zero.
func (b *Broker) uptime() time.Duration { return time.Since(b.started) + 1 }

// Serve accepts clients until the listener or the broker is closed. Other failures to accept, such as a
// lack of file descriptors, are logged and waited out. The clients outlive the listener, unless it is dropped.
func (b *Broker) Serve(listener net.Listener, options ListenerOptions) error {
	defer listener.Close()
	b.mu.Lock()
	if b.running.Err() != nil {
		b.mu.Unlock()
		return ErrClosed
	}
	if _, replaced := b.listeners[listener]; !replaced {
		b.listeners[listener] = options
	}
	b.mu.Unlock()

	for {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			if !b.adopt(socket, listener) {
				socket.Close()
			}
		case errors.Is(err, net.ErrClosed) || b.running.Err() != nil:
			return nil
		default:
			b.log.Error().Err(err).Stringer("listener", listener.Addr()).Msg("cannot accept a connection")
			b.pause(100 * time.Millisecond)
		}
	}
}

func (b *Broker) adopt(socket net.Conn, listener net.Listener) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.running.Err() != nil {
		return false
	}
	c := newConn(b, socket, listener)
	// Sockets that say nothing, or guess passwords, must not keep real clients out, so the oldest of them makes way.
	if len(b.conns) >= b.limits().MaxConnections+spareConnections {
		oldest := b.awaitingLogin.Front()
		if oldest == nil {
			c.report(wire.Errorf(wire.QuotaExceeded, "too many sockets are open"), "connection refused")
			return false
		}
		b.awaitingLogin.Remove(oldest).(*conn).abort(wire.Errorf(wire.QuotaExceeded, "too many sockets are open, and this one has yet to log in"))
	}
	b.conns[c] = struct{}{}
	b.traffic.sockets.Add(1)
	c.loginEntry = b.awaitingLogin.PushBack(c)
	b.workers.Go(func() {
		c.serve()
		b.locked(func() { delete(b.conns, c) })
	})
	return true
}

// Close stops accepting, queues what clients have already sent, acknowledges what gets saved, and
// disconnects them. Their wills are kept for the next start. If ctx ends first, the rest are cut off.
func (b *Broker) Close(ctx context.Context) error {
	b.locked(func() {
		b.stop()
		for listener := range b.listeners {
			listener.Close()
		}
		for c := range b.conns {
			c.stop(errShuttingDown)
		}
	})
	cutOff := context.AfterFunc(ctx, func() {
		b.expireCloseDeadline()
		b.locked(func() {
			for c := range b.conns {
				c.abandon()
			}
		})
	})
	b.workers.Wait()
	var injected []*admission
	b.locked(func() { injected = slices.Collect(maps.Values(b.injected)) })
	for _, a := range injected {
		_ = a.drain() // each message's error goes to its own done callback
	}
	cutOff()
	fed := make(chan struct{})
	go func() {
		b.feeds.Wait()
		close(fed)
	}()
	select {
	case <-fed:
	case <-ctx.Done(): // the disk is hanging; the feeds will end when the queue closes
	}
	b.expireCloseDeadline()
	b.locked(func() {
		b.closed = true
		for _, s := range b.sessions {
			stopTimer(&s.timer)
		}
		for _, w := range b.wills {
			stopTimer(&w.timer)
		}
	})
	_, err := b.queue.Commit(ctx, queue.Write{})
	return err
}

// pause sleeps, and reports whether the broker is still running.
func (b *Broker) pause(duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-b.running.Done():
		return false
	}
}

func (b *Broker) locked(action func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	action()
}

// startTimer runs an action under the broker's lock after a delay, unless stopTimer is called first. The caller of either
// function must hold that lock.
func (b *Broker) startTimer(slot **time.Timer, delay time.Duration, action func()) {
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		b.locked(func() {
			if *slot == timer {
				*slot = nil
				action()
			}
		})
	})
	*slot = timer
}

func stopTimer(slot **time.Timer) {
	if *slot != nil {
		(*slot).Stop()
		*slot = nil
	}
}

// save changes records without waiting. The queue reports a failure itself, and tries again.
func (b *Broker) save(changes ...queue.Change) {
	b.queue.Submit(queue.Write{Records: changes}, nil)
}

// saveLater is save for changes that can wait for the next save, and do no harm if a crash loses them.
func (b *Broker) saveLater(changes ...queue.Change) {
	b.queue.Submit(queue.Write{Records: changes, Patient: true}, nil)
}
