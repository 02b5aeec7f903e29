package broker

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"layover/mqtt/wire"
	"layover/queue"
)

// sessionOverhead is roughly what a session costs beyond its names.
const sessionOverhead = 384

var (
	errTakenOver    = wire.Errorf(wire.SessionTakenOver, "another connection took over this client id")
	errSessionsFull = wire.Errorf(wire.QuotaExceeded, "subscriptions, wills, topic aliases and unreleased QoS 2 publishes have reached max_session_bytes, or this client's share of it")
)

// session is what the broker knows of a client id. It is under the broker's lock.
type session struct {
	identity
	conn   *conn  // nil while the client is away
	expiry uint32 // in seconds
	timer  *time.Timer
	leftAt time.Duration // the uptime at which the client left; negative if that was before the start
	// persistent is fixed when the session is made.
	persistent bool
	// forCommands marks a site's own session, and links counts the site's connections.
	forCommands   bool
	links         int
	lane          lane
	subscriptions map[string]*subscription
	shared        int                 // how many of the subscriptions are shared
	everShared    bool                // its lane may hold a group's messages
	replays       []*subscription     // those that are still being given their retained messages, in order
	withheld      map[uint16]struct{} // QoS 1 packet ids that the client will send again
	received      map[uint16]struct{} // QoS 2 packet ids that the client has not released
	bytes         int
	mark          mark

	// progressAt is the uptime of its last progress, or zero if it left with nothing waiting. Its connection's
	// writer sets it without the lock.
	progressAt   atomic.Int64
	reconnects   int // reconnects that found messages waiting, since its last acknowledgement
	trimmed      uint64
	lossLoggedAt time.Duration
}

func (s *session) connected() bool { return s.conn != nil || s.links > 0 }

func sessionCost(clientID string) int { return sessionOverhead + 2*len(clientID) }

func (b *Broker) sessionHasRoom(clientID string, held, growth int) bool {
	limit := b.limits().MaxSessionBytes
	free := limit - b.sessionBytes - b.tree.nodes*nodeOverhead
	return growth <= 0 || held+growth <= limit/4 && b.shares.sessionBytes.allows(siteOf(clientID), growth, free)
}

func (b *Broker) charge(s *session, bytes int) {
	s.bytes += bytes
	b.chargeClient(s.clientID, bytes)
}

func (b *Broker) chargeClient(clientID string, bytes int) {
	b.sessionBytes += bytes
	b.shares.sessionBytes.add(siteOf(clientID), bytes)
}

func (b *Broker) countConnection(clientID string, change int) {
	b.clients += change
	b.traffic.logins.Add(uint64(max(change, 0)))
	b.shares.connections.add(siteOf(clientID), change)
}

// addSession creates a session and counts its memory. It checks no limit and saves nothing. The caller must hold b.mu.
func (b *Broker) addSession(clientID string, persistent bool) *session {
	s := &session{identity: identity{clientID: clientID}, persistent: persistent, forCommands: isCommandSession(clientID)}
	if persistent {
		s.lane = lane{name: newLaneName(clientID), counterKey: sessionKey(clientID, kindCounter)}
		b.persistent++
		b.shares.sessions.add(siteOf(clientID), 1)
	}
	b.sessions[clientID] = s
	b.charge(s, sessionCost(clientID))
	return s
}

// join gives a connection its session. If another connection has the session, that one is stopped and read to its end first.
// So everything the old connection sent, and then its will, comes before anything from the new one.
func (b *Broker) join(c *conn, connect *wire.Connect) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		s := b.sessions[c.clientID]
		foreign := s != nil && s.user != "" && !c.isUserOf(&s.identity)
		switch refusal := b.checkAccess(c); {
		case b.running.Err() != nil:
			return errShuttingDown
		case refusal != nil:
			return refusal
		case foreign && s.conn == nil && b.ownerIsGone(s):
			c.describe(b.log.Warn()).Str("former_user", s.user).Msg("dropped a removed user's session, whose client id another has asked for")
			b.endSession(s)
			continue
		case foreign:
			return wire.Errorf(wire.NotAuthorized, "this client id has a session that belongs to another user")
		case s == nil || s.conn == nil:
			return b.attach(c, s, connect)
		}
		old := s.conn
		b.mu.Unlock()
		old.stop(errTakenOver)
		<-old.left
		if old.displaced {
			c.noteTakeover(old)
		}
		b.mu.Lock()
	}
}

func sessionExpiry(connect *wire.Connect) uint32 {
	if connect.Version != wire.V5 && !connect.CleanStart {
		return wire.NeverExpires
	}
	return connect.SessionExpiry
}

func (b *Broker) checkConnectionLimits(c *conn, existing *session, connect *wire.Connect) error {
	limits, growth := b.limits(), c.will.cost()
	if existing == nil {
		growth += sessionCost(c.clientID)
	}
	site, addsSession := siteOf(c.clientID), existing == nil && sessionExpiry(connect) > 0
	switch {
	case b.clients >= limits.MaxConnections:
		return wire.Errorf(wire.QuotaExceeded, "max_connections, which is %d, has been reached", limits.MaxConnections)
	case addsSession && b.persistent >= limits.MaxSessions:
		return wire.Errorf(wire.QuotaExceeded, "max_sessions, which is %d, has been reached", limits.MaxSessions)
	case !b.shares.connections.allows(site, 1, limits.MaxConnections-b.clients):
		return errOverShare("max_connections")
	case addsSession && !b.shares.sessions.allows(site, 1, limits.MaxSessions-b.persistent):
		return errOverShare("max_sessions")
	case connect.Will != nil && len(connect.Will.Payload) > limits.MaxMessageSize:
		return wire.Errorf(wire.PacketTooLarge, "the will is over max_message_size, which is %d", limits.MaxMessageSize)
	case !b.sessionHasRoom(c.clientID, 0, growth):
		return errSessionsFull
	}
	return nil
}

func (b *Broker) attach(c *conn, s *session, connect *wire.Connect) error {
	c.will = newWill(c, connect)
	if err := b.checkConnectionLimits(c, s, connect); err != nil {
		return err
	}
	resumed := s != nil && !connect.CleanStart
	connack := c.connack(connect, resumed)
	if connack == nil {
		return wire.Errorf(wire.ProtocolError, "the client's maximum packet size is too small for a CONNACK")
	}
	stores := s != nil || c.will != nil || sessionExpiry(connect) > 0
	stores = b.settleEarlierWill(c, resumed) || stores
	if !resumed {
		if s != nil {
			if s.lane.last > s.lane.done {
				c.describe(b.log.Info()).Msg("a client has asked for a clean start, and what waited for its session is dropped")
			}
			b.endSession(s)
		}
		s = b.addSession(c.clientID, sessionExpiry(connect) > 0)
	}
	if c.invited { // this site speaks plain MQTT, so its own publishes would pile up as commands
		b.endProvisional(b.sessions[SiteSession(c.user)])
	}
	stopTimer(&s.timer)
	s.conn, s.identity, s.expiry = c, c.identity, sessionExpiry(connect)
	c.session = s
	c.out = outbox{holds: 1, window: min(sendWindow, int(cmp.Or(connect.ReceiveMaximum, sendWindow)))}
	b.countConnection(c.clientID, 1)
	if s.lane.done < s.lane.last {
		s.reconnects++
	}
	s.startWaiting(b.uptime())
	if s.persistent {
		b.save(s.record(nil))
	}
	if c.will != nil {
		b.saveWill(c)
	}

	c.mu.Lock()
	c.accepted = true
	c.mu.Unlock()
	if accepted := (reply{packet: &connack, endsHold: true}); stores {
		c.answerAfter(queue.Write{}, accepted)
	} else {
		c.answer(accepted)
	}
	if s.persistent {
		b.resumeLane(c)
		c.continueReplays()
	}
	return nil
}

func (c *conn) handleDisconnect(packet *wire.Disconnect) error {
	b, s := c.broker, c.session
	b.mu.Lock()
	defer b.mu.Unlock()
	if expiry := packet.SessionExpiry; expiry != nil {
		if s.expiry == 0 && *expiry != 0 {
			return wire.Errorf(wire.ProtocolError, "DISCONNECT may not set a session expiry when CONNECT had none")
		}
		s.expiry = *expiry
	}
	if packet.Reason == wire.Success && c.will != nil {
		b.discardWill(c.will)
		c.will = nil
	}
	return errDisconnected
}

// leave detaches a connection from its session.
func (b *Broker) leave(c *conn, cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := c.session
	c.displaced = errors.Is(cause, errTakenOver)
	b.countConnection(c.clientID, -1)
	b.charge(s, -c.aliasBytes)
	s.conn = nil
	b.emptyOutbox(c)
	if s.expiry == 0 {
		b.endSession(s)
	} else {
		b.suspendLane(s)
		b.save(s.record(new(b.queue.Now())), s.progressRecord())
		s.leftAt = b.uptime()
		if s.lane.done >= s.lane.last {
			s.noteProgress(0)
		}
		b.expireSession(s)
	}
	// When the broker stops, the client has done nothing wrong. Its will stays on disk, as after a crash.
	if c.will != nil && !errors.Is(cause, errShuttingDown) {
		b.releaseWill(c.will, b.grantedExpiry(s.expiry))
	}
}

// grantedExpiry caps the session expiry that a client asked for, in seconds, at Limits.SessionExpiry.
func (b *Broker) grantedExpiry(asked uint32) uint32 {
	if limit := b.limits().SessionExpiry; limit > 0 && limit < seconds(asked) {
		return uint32(max(1, limit/time.Second))
	}
	return asked
}

// expireSession ends a session that is away if its time is up, or else sets its timer.
func (b *Broker) expireSession(s *session) {
	stopTimer(&s.timer)
	expiry := b.grantedExpiry(s.expiry)
	if expiry == wire.NeverExpires || s.forCommands {
		return
	}
	if left := seconds(expiry) - (b.uptime() - s.leftAt); left > 0 {
		b.startTimer(&s.timer, left, func() { b.expireSession(s) })
		return
	}
	b.log.Info().Str("client", s.clientID).Stringer("expiry", seconds(expiry)).Msg("a session has expired, and what waited for it is dropped")
	b.expired++
	b.endSession(s)
}

func (b *Broker) endSession(s *session) {
	stopTimer(&s.timer)
	b.retireLane(s)
	if s.persistent {
		b.persistent--
		b.shares.sessions.add(siteOf(s.clientID), -1)
		b.save(s.deletions()...)
	}
	s.replays = nil
	for _, sub := range s.subscriptions {
		b.removeSubscription(sub)
	}
	b.charge(s, -s.bytes)
	delete(b.sessions, s.clientID)
}
