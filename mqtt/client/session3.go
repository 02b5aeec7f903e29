package client

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"net/url"
	"sync"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"

	"layover/mqtt/wire"
)

// session3 is the session of MQTT 3.1 and 3.1.1, implemented with Paho. Paho writes to the outbox, and is given only
// the answers to what it sent. Its tokens are not used to decide that a message was delivered, since Paho completes a
// token on any kind of answer with the same packet id.
type session3 struct {
	paho paho.Client
	conn *pahoConn
	// stopped is closed when Paho is not running.
	stopped chan struct{}
}

// pahoConn is the connection as Paho sees it. It fails only when the session stops, because Paho leaves its
// caller blocked if a connection ends under a publish.
type pahoConn struct {
	net.Conn // nil: Paho calls only the methods below
	out      *outbox
	// published says that a PUBLISH has reached the outbox.
	published chan struct{}
	answers   chan []byte
	unread    []byte
	closed    chan struct{}
	close     func()
}

func newSession3(out *outbox, fail func(error)) *session3 {
	conn := &pahoConn{out: out, published: make(chan struct{}, 1), answers: make(chan []byte, 256), closed: make(chan struct{})}
	conn.close = sync.OnceFunc(func() {
		fail(ErrNotMQTT) // no effect if the connection has ended; otherwise Paho rejected an answer
		close(conn.closed)
	})
	return &session3{conn: conn, stopped: make(chan struct{})}
}

func (s *session3) start(connect *wire.Connect, readConnack func() error) error {
	level := uint(connect.Version)
	if connect.Bridge {
		level |= wire.LevelBridge
	}
	options := paho.NewClientOptions().
		SetProtocolVersion(level).SetClientID(connect.ClientID).SetPassword(string(connect.Password)).
		SetCleanSession(connect.CleanStart).SetKeepAlive(time.Duration(connect.KeepAlive) * time.Second).
		SetPingTimeout(math.MaxInt64).SetAutoReconnect(false).SetStore(noStore{}).
		SetLogger(slog.New(slog.DiscardHandler)). // the default formats each line before it discards it
		SetWriteTimeout(5 * time.Second).         // bounds only the hand-over to Paho's writer, should that have stopped
		SetConnectionLostHandler(func(paho.Client, error) { close(s.stopped) }).
		SetCustomOpenConnectionFn(func(*url.URL, paho.ClientOptions) (net.Conn, error) { return s.conn, nil })
	options.Servers = []*url.URL{{}} // Paho wants one, although it dials nothing
	if connect.Username != nil {
		options.SetUsername(*connect.Username)
	}
	if will := connect.Will; will != nil {
		options.SetBinaryWill(will.Topic, will.Payload, will.QoS, will.Retain)
	}
	s.paho = paho.NewClient(options)
	token := s.paho.Connect()
	err := readConnack()
	if err == nil {
		s.pass((&wire.Connack{}).Append(nil, wire.V311))
	} else {
		s.conn.close()
	}
	token.Wait()
	if token.Error() != nil {
		close(s.stopped)
	}
	return err
}

// publish returns once the packet is in the outbox, so that a ping cannot get ahead of it.
func (s *session3) publish(message *wire.Publish) (uint16, error) {
	token := s.paho.Publish(message.Topic, 1, message.Retain, message.Payload).(*paho.PublishToken)
	if err := token.Error(); err != nil {
		return 0, err
	}
	select {
	case <-s.conn.published:
		return token.MessageID(), nil
	case <-s.conn.closed:
		return 0, ErrNotMQTT
	}
}

func (s *session3) subscribe(ctx context.Context, subscriptions []wire.Subscription) ([]wire.Reason, error) {
	wanted := map[string]byte{}
	for _, subscription := range subscriptions {
		wanted[subscription.Filter] = subscription.QoS
	}
	token := s.paho.SubscribeMultiple(wanted, nil).(*paho.SubscribeToken)
	if err := await(ctx, token); err != nil {
		return nil, err
	}
	reasons := make([]wire.Reason, len(subscriptions))
	for i, subscription := range subscriptions {
		code, answered := token.Result()[subscription.Filter]
		if !answered {
			return nil, fmt.Errorf("%w: the answer to SUBSCRIBE is no SUBACK", ErrNotMQTT)
		}
		reasons[i] = wire.Reason(code)
	}
	return reasons, nil
}

// unsubscribe cannot be refused in MQTT 3, other than by silence or a hang-up.
func (s *session3) unsubscribe(ctx context.Context, filters []string) ([]wire.Reason, error) {
	return make([]wire.Reason, len(filters)), await(ctx, s.paho.Unsubscribe(filters...))
}

func await(ctx context.Context, token paho.Token) error {
	select {
	case <-token.Done():
		return token.Error()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *session3) acknowledged(acks []wire.Ack) {
	encoded := make([]byte, 0, len(acks)*wire.AckSize)
	for i := range acks {
		encoded = acks[i].Append(encoded, wire.V311)
	}
	s.pass(encoded)
}

func (s *session3) answered(answer *wire.Suback) { s.pass(answer.Append(nil, wire.V311)) }

// pass gives Paho packets to read.
func (s *session3) pass(packets []byte) {
	select {
	case s.conn.answers <- packets:
	case <-s.conn.closed:
	}
}

func (s *session3) stop() {
	s.conn.close()
	<-s.stopped
}

func (c *pahoConn) Read(buffer []byte) (int, error) {
	if len(c.unread) == 0 {
		select {
		case c.unread = <-c.answers:
		case <-c.closed:
			return 0, io.EOF // given net.ErrClosed, Paho would assume that it had closed the connection, and not stop
		}
	}
	n := copy(buffer, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// Write is given a whole packet at a time.
func (c *pahoConn) Write(packet []byte) (int, error) {
	kind := wire.Type(packet[0] >> 4)
	if kind != wire.PINGREQ { // Paho's pinger cannot be turned off, and its pings would be mistaken for ours
		c.out.add(func(buffer []byte) []byte { return append(buffer, packet...) })
	}
	if kind == wire.PUBLISH {
		select {
		case c.published <- struct{}{}:
		case <-c.closed:
		}
	}
	return len(packet), nil
}

func (c *pahoConn) Close() error                   { c.close(); return nil }
func (*pahoConn) SetDeadline(time.Time) error      { return nil }
func (*pahoConn) SetWriteDeadline(time.Time) error { return nil }

// noStore keeps Paho from holding a second copy of what the queue holds.
type noStore struct{}

func (noStore) Open()                             {}
func (noStore) Put(string, packets.ControlPacket) {}
func (noStore) Get(string) packets.ControlPacket  { return nil }
func (noStore) All() []string                     { return nil }
func (noStore) Del(string)                        {}
func (noStore) Close()                            {}
func (noStore) Reset()                            {}
