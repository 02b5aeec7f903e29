package broker

import (
	"net"

	"layover/mqtt/wire"
)

// SetPolicy takes effect from the next packet. It disconnects the clients whose user is gone or whose
// password has changed. The rest stay, under the new ACL and limits.
func (b *Broker) SetPolicy(policy Policy) {
	b.changeAndRecheck(func() {
		old := b.policy.Swap(policy.withDefaults())
		b.followRealms()
		if old == nil || old.Limits.SessionExpiry == policy.Limits.SessionExpiry {
			return
		}
		for _, s := range b.sessions {
			if s.conn == nil {
				b.expireSession(s)
			}
		}
	})
}

// followRealms brings sessions and wills up to date, so that they have their listener's last rules if a later reload removes it.
func (b *Broker) followRealms() {
	policy := b.policy.Load()
	for _, s := range b.sessions {
		s.follow(policy)
		if s.conn != nil && s.conn.will != nil {
			s.conn.will.follow(policy)
		}
	}
	for _, w := range b.wills {
		w.follow(policy)
	}
}

// Recheck applies a change to the policy's Invitations. It disconnects the clients that would now be refused.
func (b *Broker) Recheck() {
	b.changeAndRecheck(func() { b.policy.Store(new(*b.policy.Load())) }) // a new copy makes everyone work out their rights again
}

// SetListenerOptions replaces what Serve was given, and disconnects the clients that would now be refused.
func (b *Broker) SetListenerOptions(listener net.Listener, options ListenerOptions) {
	b.changeAndRecheck(func() { b.listeners[listener] = options })
}

// DropListener closes a listener, and disconnects its clients once what they have sent is queued.
func (b *Broker) DropListener(listener net.Listener) {
	b.changeAndRecheck(func() {
		listener.Close()
		delete(b.listeners, listener)
	})
}

func (b *Broker) changeAndRecheck(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	for c := range b.conns {
		if !c.admitted() {
			continue // join checks its access
		}
		if refusal := b.checkAccess(c); refusal != nil && refusal.Reason == wire.NotAuthorized {
			c.abort(refusal)
		} else if refusal != nil {
			c.stop(refusal)
		}
	}
}

// checkAccess returns the reason to refuse a client under the current policy and listener options, or nil. It is called when
// the client joins, and again after each reload.
func (b *Broker) checkAccess(c *conn) *wire.Error {
	options, open := b.listeners[c.listener]
	policy := b.policy.Load()
	passwords, hasOwnFiles := policy.realmNamed(options.RealmName).Passwords, policy.Realms[options.RealmName] != nil
	moved := options.RealmName != c.realmName || policy.lacks(c.realmName)
	if !moved {
		c.checkedOwnFiles = hasOwnFiles
	}
	switch {
	case !open:
		return wire.Errorf(wire.ServerShuttingDown, "the listener has been removed")
	case moved && (hasOwnFiles || c.checkedOwnFiles):
		return wire.Errorf(wire.ServerShuttingDown, "the listener has been removed, or its url has changed")
	case options.CertificateHolds != nil && !options.CertificateHolds(c.socket):
		return wire.Errorf(wire.NotAuthorized, "this listener's client_ca_file, crl_file, certificate_user or strict_certificates has changed, and the client must be checked again")
	case c.site != nil && c.site.prefix != policy.SitePrefix.For(c.name):
		return wire.Errorf(wire.ServerShuttingDown, "the office's prefix has changed")
	case c.site != nil && c.site.maxPayload != policy.Limits.MaxMessageSize:
		return wire.Errorf(wire.ServerShuttingDown, "the office's max_message_size has changed")
	case c.invited && policy.invited(c.user) && policy.Invitations.Holds(c.user, c.fingerprint):
		return nil
	case c.invited:
		return wire.Errorf(wire.NotAuthorized, "the site has been removed, or a newer secret has replaced this one")
	case policy.invited(c.name):
		return wire.Errorf(wire.NotAuthorized, "the name %q belongs to an invited site, and needs its secret", c.name)
	case c.user == "" && passwords.Fingerprint(c.name) != "":
		return wire.Errorf(wire.NotAuthorized, "the name %q belongs to a user, and needs its password", c.name)
	case c.certified, c.user == "" && options.AllowAnonymous:
		return nil
	case c.user == "" && passwords == nil && policy.Invitations != nil:
		return wire.Errorf(wire.NotAuthorized, "this listener admits only invited sites: use the URL that \"layover invite\" prints")
	case c.user == "" && passwords == nil:
		return wire.Errorf(wire.NotAuthorized, "no login can succeed: set password_file, or allow_anonymous = true on this listener")
	case c.user == "":
		return wire.Errorf(wire.NotAuthorized, "no user name was given, and this listener does not have allow_anonymous = true")
	case passwords.Fingerprint(c.user) != c.fingerprint:
		return wire.Errorf(wire.NotAuthorized, "the user has been removed, or its password has changed")
	}
	return nil
}

// ownerIsGone reports whether nobody can log in as a session's user any more.
func (b *Broker) ownerIsGone(s *session) bool {
	policy := b.policy.Load()
	if policy.invited(s.user) {
		return !isSiteSession(s.clientID, s.user) // it dates from before the invitation
	}
	return !s.certified && !policy.hasUser(s.user)
}
