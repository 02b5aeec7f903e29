package broker

import (
	"crypto/rand"
	"errors"
	"time"

	"layover/mqtt/listen"
	"layover/mqtt/wire"
)

// startsTLS is the first byte of a TLS handshake.
const startsTLS = 0x16

// handshake accepts the client or says why not. What came behind the CONNECT stays in the buffer.
func (c *conn) handshake() error {
	defer c.releasePacket()
	b := c.broker
	connect, err := c.identify()
	if c.endAttempt != nil {
		defer c.endAttempt()
	}
	b.locked(func() { b.awaitingLogin.Remove(c.loginEntry) })
	if err != nil {
		return err
	}
	if connect.Link != "" {
		return b.admitSite(c, connect)
	}
	if err := b.join(c, connect); err != nil {
		return err
	}
	c.describe(b.log.Debug()).Stringer("version", c.version).Msg("client connected")
	c.watch()
	return nil
}

// identify reads the CONNECT, and finds out who has sent it.
func (c *conn) identify() (*wire.Connect, error) {
	peer, err := listen.Identify(c.broker.running, c.socket)
	if err != nil {
		return nil, err
	}
	connect, err := c.readConnect()
	if err != nil {
		return nil, err
	}
	c.clientID, c.bridge, c.keepAlive = connect.ClientID, connect.Bridge, seconds(connect.KeepAlive)
	if connect.AuthMethod != nil {
		return nil, wire.Errorf(wire.BadAuthenticationMethod, "enhanced authentication is not offered; use a password or a certificate")
	}
	if c.clientID == "" {
		if c.version == wire.V31 || c.version == wire.V311 && !connect.CleanStart {
			return nil, wire.Errorf(wire.ClientIDNotValid, "an empty client id needs MQTT 5, or 3.1.1 with a clean session")
		}
		c.clientID = "auto-" + rand.Text()
	}
	return connect, c.logIn(connect, peer)
}

func (c *conn) readConnect() (*wire.Connect, error) {
	limit := c.broker.limits().ConnectTimeout
	timeout := time.AfterFunc(limit, func() {
		c.abort(wire.Errorf(wire.ProtocolError, "no whole CONNECT came within %s", limit))
	})
	defer timeout.Stop()

	first, err := c.input.FirstByte()
	if err != nil {
		return nil, err
	}
	switch {
	case first == startsTLS:
		return nil, wire.Errorf(wire.MalformedPacket, "the client speaks TLS, and this listener does not")
	case first == 'G':
		return nil, wire.Errorf(wire.MalformedPacket, "the client speaks HTTP or WebSocket, and this listener does not")
	case wire.Type(first>>4) != wire.CONNECT:
		return nil, wire.Errorf(wire.ProtocolError, "the first packet is not a CONNECT: it starts with 0x%02X", first)
	}
	header, body, err := c.nextPacket(maxConnectSize)
	if err != nil {
		return nil, err
	}
	packet, err := wire.Decode(header, body, 0)
	connect := packet.(*wire.Connect)
	c.version, c.maxPacket = connect.Version, connect.MaximumPacketSize
	return connect, err
}

// refuseConnection ends a connection that was not accepted, with a CONNACK if its version has one for the cause.
func (c *conn) refuseConnection(cause error) {
	c.mu.Lock()
	if c.cause != nil {
		cause = c.cause // the reader only saw the socket close; this is why it was closed
	}
	c.cause = cause
	c.mu.Unlock()
	c.report(cause, "connection refused")

	refusal, ours := errors.AsType[*wire.Error](cause)
	if !ours {
		return
	}
	reason, text := refusal.Reason, refusal.Text
	answer := c.version == wire.V5
	switch reason {
	case wire.UnsupportedVersion:
		c.version, answer = wire.V311, true
	case wire.BadUserNameOrPassword:
		text, answer = badLogin, true
	case wire.ServerShuttingDown:
		reason, answer = wire.ServerUnavailable, true
	case wire.ClientIDNotValid, wire.NotAuthorized, wire.ServerBusy, wire.QuotaExceeded:
		answer = true
	}
	var connack []byte
	if answer && c.version != 0 {
		connack = c.firstThatFits(&wire.Connack{Reason: reason, ReasonString: text}, &wire.Connack{Reason: reason})
	}
	c.hangUp(connack)
}

func (c *conn) connack(connect *wire.Connect, resumed bool) []byte {
	bare := wire.Connack{SessionPresent: resumed}
	if connect.ClientID == "" {
		bare.AssignedClientID = c.ownClientID()
	}
	full := bare
	full.ReceiveMaximum, full.TopicAliasMaximum = receiveMaximum, maxTopicAliases
	if granted := c.broker.grantedExpiry(connect.SessionExpiry); granted != connect.SessionExpiry {
		full.SessionExpiry = &granted
	}
	full.MaximumPacketSize = uint32(min(c.broker.limits().packetSize(), wire.MaxLength))
	withLink := full
	if c.broker.office != nil {
		withLink.Link = c.broker.office.Version()
	}
	return c.firstThatFits(&withLink, &full, &bare)
}
