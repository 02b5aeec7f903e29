package layover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/held"
	"layover/internal/link"
	"layover/internal/wakeup"
	"layover/mqtt/topic"
	"layover/mqtt/wire"
	"layover/queue"
)

const (
	// maxInboxBytes bounds the frames that wait to be stored. Each counts as its block plus frameOverhead. The bound is
	// several times an office's largest window.
	maxInboxBytes = 8 << 20
	frameOverhead = 64
)

// commands passes the office's commands to the local broker. It outlives connections, so that a command which a slow
// subscriber holds up is recorded as seen before the next connection offers it again.
type commands struct {
	options *Options
	prefix  string // of the records of half-received commands
	drops   *uplink.Drops
	wake    chan struct{}

	// unpacking keeps an old connection from changing the records of half-received commands once a new connection has read
	// them.
	unpacking sync.Mutex

	mutex   sync.Mutex
	current *inbox
}

// inbox is one connection's side of the commands.
type inbox struct {
	session  *session
	intake   link.Intake
	receiver *link.Receiver // used only by commands.run
	// reached is sent ahead of the next Ack. Only commands.run uses it.
	reached []link.CommandReach
	// told holds the outcomes in the last Ended frame, until the office answers with Noted. Only commands.run uses it.
	told  []link.CommandReach
	clock atomic.Pointer[officeClock]

	// These are under the mutex of commands.
	frames []link.Frame
	bytes  int
}

func (in *inbox) setClock(clock officeClock) { in.clock.Store(&clock) }

func (in *inbox) acknowledge(ack *link.Ack) {
	var frames []link.Frame
	for some := range slices.Chunk(in.reached, link.MaxInFlight) {
		frames = append(frames, &link.Reached{Commands: some})
	}
	in.reached = nil
	in.session.outbox.add(append(frames, ack)...)
}

// reachOfDrop is what the office is told of a command that was dropped.
var reachOfDrop = map[uplink.Drop]link.Reach{
	uplink.DropUnheard: link.ReachNobody, uplink.DropExpired: link.ReachExpired, uplink.DropNoRoute: link.ReachNoRoute,
	uplink.DropOffline: link.ReachOffline, uplink.DropInvalid: link.ReachInvalid,
}

func newCommands(u *Uplink) *commands {
	return &commands{options: &u.options, prefix: u.key("half/"), drops: u.NewDrops(), wake: make(chan struct{}, 1)}
}

// open prepares for a session's commands.
func (c *commands) open(ctx context.Context, s *session) (*inbox, error) {
	c.unpacking.Lock()
	defer c.unpacking.Unlock()
	receiver, err := link.NewReceiver(ctx, c.options.Queue, c.prefix, c.options.Downlink.MaxPayload)
	if err != nil {
		return nil, err
	}
	in := &inbox{session: s, intake: receiver.Intake(), receiver: receiver}
	in.setClock(newLiveness(s.greeting).clock)
	return in, nil
}

// start makes a session the one whose frames are stored. Its Hello must be in its outbox, since frames may follow at once.
func (c *commands) start(in *inbox) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.current = in
	wakeup.Signal(c.wake)
}

func sizeOf(frame link.Frame) int {
	switch f := frame.(type) {
	case *link.Data:
		return frameOverhead + len(f.Block)
	case *link.Piece:
		return frameOverhead + len(f.Block)
	case *link.Begin, *link.Reset, *link.Confirm, *link.Noted:
		return frameOverhead
	}
	return link.MaxFrame // the Receiver refuses it
}

// offer takes a frame from a connection's reader, and does not wait.
func (c *commands) offer(in *inbox, frame link.Frame) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	in.frames, in.bytes = append(in.frames, frame), in.bytes+sizeOf(frame)
	if in.bytes > maxInboxBytes {
		return fmt.Errorf("%w: the office sends commands without waiting for acknowledgements", link.ErrProtocol)
	}
	wakeup.Signal(c.wake)
	return nil
}

// next gives the present connection, and its oldest frame if it has any.
func (c *commands) next() (in *inbox, frame link.Frame) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	in = c.current
	if in == nil || in.session.alive.Err() != nil {
		c.current = nil
		return nil, nil
	}
	if len(in.frames) > 0 {
		frame, in.frames[0] = in.frames[0], nil
		in.frames, in.bytes = in.frames[1:], in.bytes-sizeOf(frame)
	}
	return in, frame
}

func (c *commands) run(ctx context.Context) {
	for ctx.Err() == nil {
		in, frame := c.next()
		if frame != nil {
			err := c.take(ctx, in, frame)
			if err != nil && ctx.Err() == nil {
				in.session.abandon(err)
			}
		}
		var ackDue <-chan time.Time
		var ended <-chan struct{}
		if in != nil {
			ack, due := in.receiver.Ack(time.Now())
			if ack != nil {
				in.acknowledge(ack)
			} else if !due.IsZero() {
				ackDue = time.After(time.Until(due))
			}
			if ackDue == nil && frame == nil {
				ended = c.tellEnds(in)
			}
		}
		if frame == nil {
			select {
			case <-c.wake:
			case <-ackDue:
			case <-ended:
			case <-ctx.Done():
			}
		}
	}
}

// take stores one frame.
func (c *commands) take(ctx context.Context, in *inbox, frame link.Frame) error {
	if _, noted := frame.(*link.Noted); noted {
		return c.takeNoted(in)
	}
	batch, err := c.unpack(ctx, in, frame)
	if batch == nil {
		return err
	}
	turn, err := awaitTurn(ctx, c.options.Downlink.Turn)
	if err != nil {
		return err
	}
	defer turn.release()
	seen, err := loadSeen(ctx, c.options.Queue)
	if err != nil {
		return fmt.Errorf("using the store: %w", err)
	}
	var fresh []*link.Message
	for i := range batch.Messages {
		m := &batch.Messages[i]
		switch outcome := batch.Outcome(i); {
		case outcome.Verdict == link.Rejected:
			c.drops.Add(uplink.DropInvalid, m.Topic, errors.New(outcome.Reason))
		case outcome.Verdict == link.Accepted && !seen.note(m):
			fresh = append(fresh, m)
		}
	}
	for failures := 1; len(fresh) > 0; failures++ {
		fresh, err = c.pass(ctx, in, turn, fresh)
		if len(fresh) > 0 && c.backOff(ctx, failures, err) != nil {
			return ctx.Err()
		}
	}
	_, err = c.options.Queue.Commit(ctx, queue.Write{Records: seen.changes()})
	if err != nil {
		return fmt.Errorf("using the store: %w", err)
	}
	in.receiver.Stored(batch, time.Now())
	if c.options.DialEvery > 0 {
		in.receiver.Hurry(time.Now()) // the call may end before a lazy acknowledgement is due
		in.session.KeepCall()
	}
	return nil
}

// turn is a reference-counted hold on the lock Downlink.Turn. A command that the broker holds up has no marker yet (see
// seen), and stays with the broker even if the uplink is stopped. So the lock is released only when the broker has answered
// for every command. Otherwise the next uplink would pass the command on again.
type turn struct {
	lock    chan struct{}
	holders atomic.Int32
}

func awaitTurn(ctx context.Context, lock chan struct{}) (*turn, error) {
	select {
	case lock <- struct{}{}:
		t := &turn{lock: lock}
		t.hold()
		return t, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (t *turn) hold() { t.holders.Add(1) }

func (t *turn) release() {
	if t.holders.Add(-1) == 0 {
		<-t.lock
	}
}

func (c *commands) backOff(ctx context.Context, failures int, err error) error {
	if ctx.Err() == nil {
		c.options.Log.Warn().Str("upstream", c.options.Name).Err(err).Msg("cannot store a message from the upstream")
	}
	return dial.Sleep(ctx, queue.Backoff{First: 100 * time.Millisecond, Max: 5 * time.Second}.Delay(failures, 0))
}

// unpack gives a sealed batch, whose changes to the pieces have been submitted.
func (c *commands) unpack(ctx context.Context, in *inbox, frame link.Frame) (*link.Batch, error) {
	c.unpacking.Lock()
	defer c.unpacking.Unlock()
	if in.session.alive.Err() != nil {
		return nil, nil
	}
	batch, err := in.receiver.Unpack(ctx, frame)
	if batch == nil {
		return nil, err
	}
	for i := range batch.Messages {
		batch.Refused(i) // called for its effect: it defers a message that is behind a deferred one
	}
	batch.Seal()
	if len(batch.Changes) > 0 {
		c.options.Queue.Submit(queue.Write{Records: batch.Changes}, nil)
	}
	return batch, nil
}

// pass offers commands to the broker all at once, so that they share disk syncs. It gives the commands that must be offered
// again, and the error that stopped them.
func (c *commands) pass(ctx context.Context, in *inbox, turn *turn, messages []*link.Message) (again []*link.Message, failure error) {
	results, answers := make([]error, len(messages)), make(chan struct{}, len(messages))
	reaches := make([]link.Reach, len(messages))
	for i, m := range messages {
		if ctx.Err() != nil { // the cancellation may have failed the previous command, which this one must not overtake
			return messages, ctx.Err()
		}
		turn.hold()
		done := func(err error) {
			results[i] = err
			turn.release()
			answers <- struct{}{}
		}
		incoming, drop := c.incoming(m, in.clock.Load().age(m.Time, time.Now()))
		incoming.Reached = func(reach link.Reach) { reaches[i] = reach }
		if tracker := c.options.Downlink.Held; tracker != nil {
			incoming.Held = func(id string, lanes []string) {
				tracker.Follow(id, held.Command{Office: in.session.welcome.Office, Seq: m.Seq, Lanes: lanes})
			}
		}
		if drop != nil {
			done(drop)
		} else {
			c.options.Downlink.Receive(ctx, incoming, done)
		}
	}
	for range messages {
		select {
		case <-answers:
		case <-ctx.Done():
			return messages, ctx.Err()
		}
	}
	for i, err := range results {
		reason, dropped := errors.AsType[uplink.Drop](err)
		switch {
		case dropped && reason == uplink.DropInvalid:
			c.drops.Add(reason, messages[i].Topic, err)
		case dropped:
			c.drops.Add(reason, messages[i].Topic, nil)
		case err != nil && !queue.AwaitsSave(err):
			again, failure = append(again, messages[i]), err
			continue
		}
		in.reached = append(in.reached, link.CommandReach{Seq: messages[i].Seq, Reach: cmp.Or(reachOfDrop[reason], reaches[i])})
	}
	return again, failure
}

// incoming converts a command for the broker. Its expiry is the lesser of what is left of its own expiry and of its route's
// ttl. If the command must be dropped, the error is or wraps an uplink.Drop.
func (c *commands) incoming(m *link.Message, age time.Duration) (uplink.Incoming, error) {
	downlink := &c.options.Downlink
	// At QoS 2, each subscriber gets the QoS that it asked for.
	message := uplink.Incoming{
		Topic: m.Topic, Payload: m.Payload, QoS: 2, Retain: m.Retain, Properties: m.Properties, Expiry: m.Expiry,
		Waited: m.Time < 0, Age: age, Marker: markerOf(m),
	}
	_, err := wire.DecodeMessageProperties(m.Properties)
	err = errors.Join(err, topic.CheckName(m.Topic))
	switch {
	case err != nil:
		return message, fmt.Errorf("%w: %w", uplink.DropInvalid, err)
	case len(downlink.Filters) == 0:
		return message, uplink.DropNoRoute
	case m.TimeUncertain:
		message.Age = uplink.UnknownAge
	}
	var ttl time.Duration
	if downlink.TTL != nil {
		ttl = downlink.TTL(m.Topic)
	}
	if ttl == 0 {
		return message, nil
	}
	message.Expiry = min(cmp.Or(m.Expiry, math.MaxInt64), ttl-message.Age)
	if message.Expiry <= 0 {
		return message, uplink.DropExpired
	}
	return message, nil
}
