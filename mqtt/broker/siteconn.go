package broker

import (
	"cmp"
	"context"
	"io"
	"net"

	"layover/mqtt/auth"
	"layover/mqtt/wire"
	"layover/queue"
)

// Office serves the connections of other layovers, which speak their own link once they have logged in.
type Office interface {
	// Version is the latest version of the link. MQTT 5 clients are told it, so that a layover among them can suggest the link.
	Version() string
	// Accepts says why a version of the link cannot be served, if it cannot.
	Accepts(version string) error
	// Reserve takes the room for what a site publishes over MQTT. It must not block or call the broker.
	Reserve(site string, offer Offer) Reservation
	// Serve answers the CONNECT, and returns when it has finished with the connection. It must do so soon after the
	// context ends, whose cause is then a *wire.Error that says why.
	Serve(ctx context.Context, site *SiteConn)
}

// SiteConn is the connection of a site that has logged in. Its methods take and give topics without the site's prefix.
type SiteConn struct {
	// Name is the site's, and ClientID is as the site gave it.
	Name, ClientID string
	// Version is the link version that the site asked for, and KeepAlive is its keepalive in seconds.
	Version   string
	KeepAlive uint16
	Socket    net.Conn
	// Input reads from Socket, starting with what came behind the CONNECT.
	Input io.Reader

	broker  *Broker
	session *session
	// prefix and maxPayload hold for the whole connection, which ends if a reload changes either.
	prefix     string
	maxPayload int
	cancel     context.CancelCauseFunc
	// publisher and gate belong to the goroutine that calls Relay.
	publisher identity
	gate      queue.Gate
}

// admitSite does what join does, for a connection that asks for layover's own link protocol. A site may have several such
// connections, which share its session.
func (b *Broker) admitSite(c *conn, connect *wire.Connect) error {
	if b.office == nil {
		return wire.Errorf(wire.ProtocolError, "this broker takes no sites")
	}
	err := b.office.Accepts(connect.Link)
	if err != nil {
		return wire.Errorf(wire.ProtocolError, "%v", err)
	}
	c.name = cmp.Or(c.name, connect.Site)
	err = auth.CheckSiteName(c.name)
	if err != nil {
		return wire.Errorf(wire.NotAuthorized, "%.80q cannot be used: %v", c.name, err)
	}
	c.clientID = SiteSession(c.name)

	b.mu.Lock()
	defer b.mu.Unlock()
	s, err := b.siteSession(c)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	policy := b.policy.Load()
	site := &SiteConn{
		Name: c.name, ClientID: connect.ClientID, Version: connect.Link, KeepAlive: connect.KeepAlive, Socket: c.socket,
		broker: b, session: s, prefix: policy.SitePrefix.For(c.name), maxPayload: policy.Limits.MaxMessageSize, cancel: cancel, publisher: c.identity,
	}
	s.identity, s.expiry = c.identity, wire.NeverExpires
	if s.links == 0 {
		b.linkedSites++
	}
	s.links++
	b.siteLinks++
	b.countConnection(c.clientID, 1)
	b.save(s.record(nil))

	c.mu.Lock()
	defer c.mu.Unlock()
	c.site = site
	c.serveSite = func() { b.office.Serve(ctx, site) }
	return nil
}

// siteSession finds or makes the session of a site that may connect.
func (b *Broker) siteSession(c *conn) (*session, error) {
	s := b.sessions[c.clientID]
	switch refusal := b.checkAccess(c); {
	case b.running.Err() != nil:
		return nil, errShuttingDown
	case refusal != nil:
		return nil, refusal
	case c.user == "" && !b.listeners[c.listener].AllowAnonymous:
		return nil, wire.Errorf(wire.NotAuthorized, "the site's certificate has no name, so nothing proves that it is %q", c.name)
	case s != nil && s.user != "" && c.user == "":
		return nil, wire.Errorf(wire.NotAuthorized, "a site that logged in has the name %q; \"layover sites remove\" at the office frees it", c.name)
	}
	err := b.checkConnectionLimits(c, s, &wire.Connect{SessionExpiry: wire.NeverExpires, Version: wire.V5})
	if s == nil && err == nil {
		s = b.addSession(c.clientID, true)
	}
	return s, err
}

// handOverToOffice lets the office serve the connection, and afterwards detaches the connection from its session.
func (c *conn) handOverToOffice() {
	b, s := c.broker, c.site.session
	c.site.Input, c.input = c.input.Rest(c.socket), nil
	c.serveSite()
	c.site.cancel(nil)
	b.locked(func() {
		b.countConnection(c.clientID, -1)
		s.links--
		b.siteLinks--
		if s.links == 0 {
			b.linkedSites--
		}
		s.leftAt = b.uptime()
		if s.links == 0 && b.sessions[s.clientID] == s {
			b.save(s.record(new(b.queue.Now())))
		}
	})
	close(c.left)
}

// MaxPayload is the largest payload that the site may send.
func (site *SiteConn) MaxPayload() int { return site.maxPayload }

// Prefix is what the site's topics are put under.
func (site *SiteConn) Prefix() string { return site.prefix }
