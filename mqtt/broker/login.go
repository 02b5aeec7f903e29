package broker

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"

	"layover/mqtt/auth"
	"layover/mqtt/listen"
	"layover/mqtt/wire"
)

// badLogin is all that a client learns, whether its user name or its password was wrong.
const badLogin = "bad user name or password"

// logIn finds out who a client is. A client that proves no name is anonymous, and checkAccess decides whether it may stay.
func (c *conn) logIn(connect *wire.Connect, peer listen.Peer) error {
	var options ListenerOptions
	c.broker.locked(func() { options = c.broker.listeners[c.listener] })
	policy, given := c.broker.policy.Load(), *cmp.Or(connect.Username, new(""))
	c.realmName = options.RealmName
	c.follow(policy)
	c.broker.locked(func() { c.checkedOwnFiles = c.ownFiles })
	switch {
	case policy.lacks(c.realmName):
		return wire.Errorf(wire.ServerShuttingDown, "the listener has been removed")
	case strings.HasPrefix(c.clientID, siteSessions):
		return wire.Errorf(wire.ClientIDNotValid, "client ids that start with %s are kept for sites", siteSessions)
	case policy.invited(peer.User):
		return c.checkSecret(policy, peer.User, connect.Password)
	case policy.invited(given):
		return c.checkSecret(policy, given, connect.Password)
	case peer.User != "" && peer.UnknownOrigin == "":
		c.name, c.user, c.certified = peer.User, peer.User, true
		return nil
	case c.realm.Passwords != nil && given != "":
		return c.checkPassword(policy, given, connect.Password)
	case peer.UnknownOrigin != "":
		return wire.Errorf(wire.NotAuthorized, "the origin %.100q needs a password; if it is yours, add it to this listener's allowed_origins", peer.UnknownOrigin)
	}
	c.name, c.certified = given, peer.Certified
	if given != "" && policy.Invitations != nil && !options.AllowAnonymous && !c.certified {
		return wire.Errorf(wire.BadUserNameOrPassword, "no site named %.64q has been invited, and there is no password file", given)
	}
	return nil
}

// isUserOf reports whether the client is the user of a session or a will.
func (c *conn) isUserOf(owner *identity) bool {
	policy := c.broker.policy.Load()
	return owner.user == c.user && (!policy.namesakes(owner, &c.identity) || policy.passwordsOf(owner) == c.alsoProvedTo)
}

// namesakesFile looks for a session or will under this client id whose user has the same name, but from another password
// file. It returns that file, or nil.
func (c *conn) namesakesFile(policy *Policy) *auth.Passwords {
	b := c.broker
	if len(policy.Realms) == 0 {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	s, w := b.sessions[c.clientID], b.wills[c.clientID]
	switch {
	case s != nil && policy.namesakes(&s.identity, &c.identity):
		return policy.passwordsOf(&s.identity)
	case w != nil && policy.namesakes(&w.identity, &c.identity):
		return policy.passwordsOf(&w.identity)
	}
	return nil
}

// checkSecret logs an invited site in. It prefixes the client id with the site's session id, so that no other client can
// take it.
func (c *conn) checkSecret(policy *Policy, site string, secret []byte) error {
	c.name, c.user = site, site
	fingerprint, replaced, err := policy.Invitations.Verify(site, secret)
	if err != nil {
		return wire.Errorf(wire.BadUserNameOrPassword, "%v", err)
	}
	c.invited, c.fingerprint = true, fingerprint
	c.clientID = SiteSession(site) + "/" + c.clientID
	if replaced {
		c.describe(c.broker.log.Info()).Msg("a site has used its new secret, so its older ones no longer work")
		c.broker.Recheck()
	}
	return nil
}

// ownClientID is the client id as the client knows it.
func (c *conn) ownClientID() string {
	return strings.TrimPrefix(c.clientID, SiteSession(c.user)+"/")
}

// attemptKey is one client at one address. If it gives up on a slow login and tries again, its attempts join in the order
// in which they came. Otherwise an abandoned one could take the session from the one that is alive.
type attemptKey struct{ host, user, clientID string }

func (c *conn) checkPassword(policy *Policy, user string, password []byte) error {
	c.name, c.user, c.fingerprint = user, user, c.realm.Passwords.Fingerprint(user)
	ctx, cancel := context.WithTimeout(c.broker.running, passwordWait)
	defer cancel()
	c.cancelOnStop(cancel)
	// A large CONNECT holds memory from the inbound pool. Counting the login as a wait for the client lets the pool close
	// this connection as stalled if others need the memory.
	c.waitingSince.Store(int64(c.broker.uptime()))
	defer c.waitingSince.Store(0)
	host, _, _ := net.SplitHostPort(c.peer()) // peers with no address count as one
	var err error
	c.endAttempt, err = c.broker.attempts.Lock(ctx, attemptKey{host, user, c.clientID})
	if err == nil {
		err = c.broker.verify(c.realm.Passwords, ctx, host, user, password)
	}
	switch {
	case err == nil:
		// A device that moves between listeners with different files keeps its session, if one password is good in both.
		theirs := c.namesakesFile(policy)
		if theirs != nil && c.broker.verify(theirs, ctx, host, user, password) == nil {
			c.alsoProvedTo = theirs
		}
		return nil
	case errors.Is(err, context.Canceled):
		return errShuttingDown
	case errors.Is(err, context.DeadlineExceeded):
		return wire.Errorf(wire.ServerBusy, "too many logins are waiting")
	default:
		return wire.Errorf(wire.BadUserNameOrPassword, "%v", err)
	}
}

// cancelOnStop ends the wait for a password's check when the connection is stopped, or if it has been.
func (c *conn) cancelOnStop(cancel context.CancelFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancelLogin = cancel
	if c.cause != nil {
		cancel()
	}
}
