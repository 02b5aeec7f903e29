package mqtt

import (
	"context"
	"math"
	"time"

	"layover/gateway/uplink/mqtt/preset"
	"layover/mqtt/client"
	"layover/mqtt/wire"
)

const (
	// maxField is the longest string that a packet can carry.
	maxField = math.MaxUint16
	// receiveMaximum is how many unacknowledged messages an MQTT 5 upstream may send.
	receiveMaximum = 256
	// disconnectTime bounds the wait for the upstream to read a DISCONNECT, besides two round trips. An uplink
	// that is stopping waits only for stoppingDisconnectTime.
	disconnectTime, stoppingDisconnectTime = 10 * time.Second, time.Second
)

// listener holds the callbacks for a connection's incoming packets. They run on its reading goroutine, in the order of
// arrival.
type listener struct {
	acknowledged func(acks []wire.Ack, at time.Time)
	ponged       func()
	received     func(message *wire.Publish, fault error)
}

func (l listener) options(abort func(), maxPacket int) client.Options {
	return client.Options{
		Abort: abort, MaxPacket: maxPacket, Received: l.received,
		Acknowledged: func(acks []wire.Ack) { l.acknowledged(acks, time.Now()) },
		Disconnected: func(p *wire.Disconnect) error { return serverDisconnect{reason{p.Reason, p.ReasonString}} },
	}
}

// hello is what a CONNECT says.
type hello struct {
	preset.Login
	keepalive time.Duration
	bridge    bool
	// persistent asks for a session that outlives the connection, for as long as the upstream allows.
	persistent bool
	will       *wire.Publish
}

func (h hello) packet(maxPacket int) wire.Connect {
	connect := wire.Connect{ClientID: h.ClientID, CleanStart: !h.persistent, KeepAlive: uint16(h.keepalive / time.Second), ReceiveMaximum: receiveMaximum}
	connect.Bridge = h.bridge
	client.Login(&connect, h.Username, h.Password)
	if h.persistent {
		connect.SessionExpiry, connect.MaximumPacketSize = wire.NeverExpires, uint32(maxPacket)
	}
	if h.will != nil {
		connect.Will = &wire.Will{Topic: h.will.Topic, Payload: h.will.Payload, QoS: 1, Retain: h.will.Retain}
	}
	return connect
}

// terms are what a CONNACK says. A zero sets no limit.
type terms struct {
	sessionPresent bool
	receiveMaximum int
	maxPacket      int64
	aliases        int
	keepalive      time.Duration
	noRetain       bool
	layover        bool
}

func termsOf(connack wire.Connack) terms {
	return terms{
		sessionPresent: connack.SessionPresent, receiveMaximum: int(connack.ReceiveMaximum), maxPacket: int64(connack.MaximumPacketSize),
		aliases: int(connack.TopicAliasMaximum), keepalive: time.Duration(connack.KeepAlive) * time.Second, noRetain: connack.NoRetain,
		layover: connack.Link != "",
	}
}

// hangUp closes the connection and waits for its goroutines.
func (c *connection) hangUp(how closing) {
	defer close(c.closed)
	defer c.saving.Wait()
	c.cancel()
	if how == abandon {
		c.client.Abort()
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), disconnectTime+2*c.roundTrip)
	defer cancel()
	defer context.AfterFunc(c.running, func() { time.AfterFunc(stoppingDisconnectTime, cancel) })()
	c.client.Disconnect(ctx, how == publishWill && c.hello.will != nil)
}
