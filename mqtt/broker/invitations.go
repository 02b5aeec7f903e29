package broker

import (
	"context"
	"strings"

	"layover/mqtt/wire"
	"layover/queue"
)

// Invitations are the logins of the sites that an operator has invited. No method may wait for the disk.
type Invitations interface {
	// Has reports whether a name is invited, or once was.
	Has(name string) bool
	// Verify checks a secret, and gives its fingerprint. replaced says that older secrets have just stopped working.
	Verify(name string, secret []byte) (fingerprint string, replaced bool, err error)
	// Holds reports whether the secret with a fingerprint still works.
	Holds(name, fingerprint string) bool
}

func (p *Policy) invited(name string) bool {
	return name != "" && p.Invitations != nil && p.Invitations.Has(name)
}

// siteSessions is the prefix of the client id of every session that belongs to a site. No client may choose such an id.
const siteSessions = "$site/"

// SiteSession is the client id of the session in which a site's commands wait. If an invited site speaks MQTT, its
// client ids are put beneath this one, after a slash.
func SiteSession(site string) string { return siteSessions + site }

// SiteOfSession names the site that a session belongs to, if it is a site's.
func SiteOfSession(clientID string) (site string, isSite bool) {
	rest, isSite := strings.CutPrefix(clientID, siteSessions)
	site, _, _ = strings.Cut(rest, "/")
	return site, isSite
}

func isSiteSession(clientID, site string) bool {
	owner, isSite := SiteOfSession(clientID)
	return isSite && owner == site
}

func isCommandSession(clientID string) bool {
	site, found := strings.CutPrefix(clientID, siteSessions)
	return found && !strings.Contains(site, "/")
}

var errSiteRemoved = wire.Errorf(wire.NotAuthorized, "the site has been removed")

// EndSiteSessions disconnects a site, ends its sessions, and drops what waits in them. It returns once that is on disk.
func (b *Broker) EndSiteSessions(ctx context.Context, site string) error {
	var leaving []*conn
	b.locked(func() {
		for c := range b.conns {
			if c.admitted() && isSiteSession(c.clientID, site) {
				c.abort(errSiteRemoved)
				leaving = append(leaving, c)
			}
		}
	})
	for _, c := range leaving {
		select {
		case <-c.left:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	b.locked(func() {
		for clientID, s := range b.sessions {
			// A site that has a login of another kind may be back already.
			if isSiteSession(clientID, site) && !s.connected() {
				b.endSession(s)
			}
		}
	})
	_, err := b.queue.Commit(ctx, queue.Write{})
	return err
}
