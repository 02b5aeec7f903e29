package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"layover/mqtt/wire"
)

const (
	// maxControlPacket bounds every packet but PUBLISH.
	maxControlPacket = 256 << 10
	// maxAcks bounds the PUBACKs that are passed on together.
	maxAcks = 256
)

// ErrTooLarge is the fault of a message above Options.MaxPacket.
var ErrTooLarge = errors.New("it is too large")

// Options configure a Pipeline. Its functions are called on the reading goroutine, in the order of arrival.
type Options struct {
	// Abort closes the socket beneath the stream at once, and discards what it has not sent.
	Abort func()
	// MaxPacket is the largest PUBLISH that is read whole.
	MaxPacket int

	// Acknowledged is given the PUBACKs that arrived together, whether or not they answer anything. It may keep them.
	Acknowledged func([]wire.Ack)
	// Received is given each message, and may keep it or call Hold. A message that is too large or not valid
	// comes with its fault, so that it can be acknowledged and the broker does not send it for ever.
	Received func(message *wire.Publish, fault error)
	// Disconnected is given the broker's DISCONNECT, and returns the error that the connection ends with.
	Disconnected func(*wire.Disconnect) error
}

// session sends the packets that need an id, and frees the id when the answer comes.
type session interface {
	// start sends CONNECT, and calls readConnack.
	start(connect *wire.Connect, readConnack func() error) error
	publish(*wire.Publish) (id uint16, err error)
	subscribe(context.Context, []wire.Subscription) ([]wire.Reason, error)
	unsubscribe(context.Context, []string) ([]wire.Reason, error)
	// acknowledged is given the PUBACKs, and answered each SUBACK and UNSUBACK.
	acknowledged([]wire.Ack)
	answered(*wire.Suback)
	// stop is called when nothing more is read.
	stop()
}

// Pipeline is a connection with many messages in flight. It is safe for concurrent use, and only Connect,
// Subscribe, Unsubscribe, Hold, Disconnect and Abort can block. It has no timeouts of its own.
type Pipeline struct {
	options Options
	client  *Client
	out     *outbox
	session session

	ctx  context.Context
	fail context.CancelCauseFunc
	// disconnecting is closed when Disconnect begins, and the others when their goroutine has ended.
	disconnecting, readerDone, writerDone chan struct{}

	holding   atomic.Bool
	holdEnded atomic.Int64 // when Hold last returned, in nanoseconds after the stream was opened

	mutex sync.Mutex
	pings []func() // a callback for each unanswered PINGREQ, oldest first
}

// NewPipeline takes over a stream. Call Connect next.
func NewPipeline(stream net.Conn, version wire.Version, options Options) *Pipeline {
	p := &Pipeline{
		options: options, client: newClient(stream, version, 0), out: newOutbox(),
		disconnecting: make(chan struct{}), readerDone: make(chan struct{}), writerDone: make(chan struct{}),
	}
	p.ctx, p.fail = context.WithCancelCause(context.Background())
	if version == wire.V5 {
		p.session = newSession5(p.send)
	} else {
		p.session = newSession3(p.out, p.fail)
	}
	return p
}

// Connect logs in, and reads nothing more until Start. After an error the stream is closed.
func (p *Pipeline) Connect(ctx context.Context, connect wire.Connect) (wire.Connack, error) {
	go func() {
		defer close(p.writerDone)
		p.out.flush(p.client.stream)
	}()
	stopAfterFunc := context.AfterFunc(ctx, p.options.Abort)
	connect.Version = p.client.Version
	err := p.session.start(&connect, p.client.readConnack)
	if !stopAfterFunc() {
		err = context.Cause(ctx)
	}
	if err != nil {
		p.fail(err)
		close(p.readerDone)
		p.Abort()
	}
	return p.client.Connack, err
}

// Start begins reading. It must follow a Connect that succeeded, and be followed by Disconnect or Abort.
func (p *Pipeline) Start() {
	go func() {
		defer close(p.readerDone)
		for p.ctx.Err() == nil {
			if err := p.readPacket(); err != nil {
				p.noteCleanClose(err)
				p.fail(p.readFailure(err))
			}
		}
	}()
}

// noteCleanClose updates LastRead when the broker closes the connection after our DISCONNECT, since that close is its
// answer.
func (p *Pipeline) noteCleanClose(err error) {
	select {
	case <-p.disconnecting:
		if errors.Is(err, io.EOF) {
			p.client.stream.lastRead.Store(int64(time.Since(p.client.stream.opened)))
		}
	default:
	}
}

// readFailure returns the cause to report for a failed read. It prefers an earlier write error to a plain EOF, since a
// TCP reset is reported only to whichever call comes first. A failed write does not itself end the connection:
// acknowledgements and a DISCONNECT may still be waiting to be read.
func (p *Pipeline) readFailure(err error) error {
	err = readError(err)
	select {
	case <-p.out.failed:
		if errors.Is(err, ErrHungUp) {
			return p.out.err
		}
	default:
	}
	return err
}

func (p *Pipeline) readPacket() error {
	in := p.client.in
	header, body, err := in.Next(max(p.options.MaxPacket, maxControlPacket))
	if err != nil {
		return err
	}
	if header.Type == wire.PUBLISH {
		message := &wire.Publish{}
		fault := message.Decode(header, in.Keep(body), p.client.Version)
		if message.QoS > 2 || message.QoS > 0 && message.ID == 0 { // so it cannot be acknowledged
			return fault
		}
		if header.Length > p.options.MaxPacket {
			fault = ErrTooLarge
		}
		p.options.Received(message, fault)
		return nil
	}
	if header.Length > maxControlPacket {
		return fmt.Errorf("%w: a %v of %d bytes", ErrNotMQTT, header.Type, header.Length)
	}
	if header.Type == wire.PUBACK {
		return p.readAcks(header, body)
	}
	packet, err := wire.Decode(header, body, p.client.Version)
	if err != nil {
		return err
	}
	switch packet := packet.(type) {
	case *wire.Ack:
		if packet.Type == wire.PUBREL {
			p.send(&wire.Ack{Type: wire.PUBCOMP, ID: packet.ID})
		}
	case *wire.Suback:
		p.session.answered(packet)
	case *wire.Ping:
		p.handlePingResponse()
	case *wire.Disconnect:
		return p.options.Disconnected(packet)
	}
	return nil
}

// readAcks passes on a PUBACK, and with it those that have already arrived behind it.
func (p *Pipeline) readAcks(header wire.Header, body []byte) (err error) {
	in := p.client.in
	acks := make([]wire.Ack, 0, min(1+in.Buffered()/wire.AckSize, maxAcks))
	for err == nil {
		var ack wire.Ack
		err = ack.Decode(header, body, p.client.Version)
		if err == nil {
			acks = append(acks, ack)
		}
		if err != nil || len(acks) == cap(acks) || !in.Has(wire.PUBACK) {
			break
		}
		header, body, err = in.Next(maxControlPacket)
	}
	if len(acks) > 0 {
		p.session.acknowledged(acks)
		p.options.Acknowledged(acks)
	}
	return err
}

func (p *Pipeline) send(packet wire.Packet) {
	p.out.add(func(buffer []byte) []byte { return packet.Append(buffer, p.client.Version) })
}

// Context ends when the connection has failed or been closed. Its cause says why.
func (p *Pipeline) Context() context.Context { return p.ctx }

// Fail ends the context.
func (p *Pipeline) Fail(cause error) { p.fail(cause) }

// Cork holds writes back until Uncork, so that they share packets on the network. Calls may nest.
func (p *Pipeline) Cork() { p.out.change(func() { p.out.corks++ }) }

// Uncork undoes one Cork.
func (p *Pipeline) Uncork() { p.out.change(func() { p.out.corks-- }) }

// Publish sends a message at QoS 1. The answer goes to Options.Acknowledged, with the id returned. It does not
// keep the message, and is for one goroutine at a time.
func (p *Pipeline) Publish(message *wire.Publish) (id uint16, err error) {
	return p.session.publish(message)
}

// Subscribe returns the broker's answer for each subscription. MQTT 3 ignores their options.
func (p *Pipeline) Subscribe(ctx context.Context, subscriptions []wire.Subscription) ([]wire.Reason, error) {
	return p.session.subscribe(ctx, subscriptions)
}

// Unsubscribe returns the broker's answer for each filter.
func (p *Pipeline) Unsubscribe(ctx context.Context, filters []string) ([]wire.Reason, error) {
	return p.session.unsubscribe(ctx, filters)
}

// Acknowledge answers a received message, as its QoS requires.
func (p *Pipeline) Acknowledge(qos byte, id uint16) {
	switch qos {
	case 1:
		p.send(&wire.Ack{Type: wire.PUBACK, ID: id})
	case 2:
		p.send(&wire.Ack{Type: wire.PUBREC, ID: id})
	}
}

// Ping sends a PINGREQ, and calls answered on the reading goroutine when the matching PINGRESP arrives.
func (p *Pipeline) Ping(answered func()) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.pings = append(p.pings, answered)
	p.send(&wire.Ping{Type: wire.PINGREQ})
}

func (p *Pipeline) handlePingResponse() {
	answered := func() {}
	p.mutex.Lock()
	if len(p.pings) > 0 {
		answered, p.pings = p.pings[0], p.pings[1:]
	}
	p.mutex.Unlock()
	answered()
}

// Hold, called from Options.Received, stops reading until ready yields, so that TCP makes the broker wait. It
// reports false if the connection is ending instead.
func (p *Pipeline) Hold(ready <-chan struct{}) bool {
	p.holding.Store(true)
	defer func() {
		p.holdEnded.Store(int64(time.Since(p.client.stream.opened)))
		p.holding.Store(false)
	}()
	select {
	case <-ready:
		return true
	case <-p.out.failed: // the only sign of a dead link while nothing is read
		p.fail(p.out.err)
	case <-p.disconnecting:
	case <-p.ctx.Done():
	}
	return false
}

// LastHeld is the last moment at which Hold was blocking reads: now if it still is, and zero if it never has. Up to that
// moment, an answer from the broker may have been waiting unread.
func (p *Pipeline) LastHeld() time.Time {
	if p.holding.Load() {
		return time.Now()
	}
	if held := p.holdEnded.Load(); held > 0 {
		return p.client.stream.opened.Add(time.Duration(held))
	}
	return time.Time{}
}

// LastRead is when bytes last arrived. It counts parts of a packet, so that a large one on a slow link is not taken for
// silence.
func (p *Pipeline) LastRead() time.Time {
	return p.client.stream.opened.Add(time.Duration(p.client.stream.lastRead.Load()))
}

// LastHeard is when the broker's silence began: LastRead or LastHeld, whichever is later.
func (p *Pipeline) LastHeard() time.Time {
	read, held := p.LastRead(), p.LastHeld()
	if held.After(read) {
		return held
	}
	return read
}

// Disconnect ends the connection, and has the broker publish or discard the will. It closes once the broker has read
// all that was sent, or the context ends. It keeps reading until then, because bytes that arrive at a closed socket
// reset the connection, and a reset discards data that is still in transit.
func (p *Pipeline) Disconnect(ctx context.Context, publishWill bool) {
	close(p.disconnecting)
	switch {
	case !publishWill:
		p.send(&wire.Disconnect{})
	case p.client.Version == wire.V5:
		p.send(&wire.Disconnect{Reason: wire.DisconnectWithWill})
	default: // in MQTT 3, the only way to have the will published is to close without DISCONNECT
		p.Ping(func() { p.fail(net.ErrClosed) })
	}
	p.out.seal()
	select {
	case <-p.readerDone:
	case <-ctx.Done():
	}
	p.close()
}

// Abort closes the connection at once, and discards whatever has not been sent.
func (p *Pipeline) Abort() {
	p.fail(net.ErrClosed)
	p.options.Abort()
	p.out.seal()
	p.close()
}

func (p *Pipeline) close() {
	p.fail(net.ErrClosed)
	deadline := time.AfterFunc(closeTimeout, p.options.Abort)
	defer deadline.Stop()
	<-p.writerDone
	_ = p.client.stream.Close()
	<-p.readerDone
	p.session.stop()
}
