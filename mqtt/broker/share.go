package broker

import "layover/mqtt/wire"

// A site's gateway may have been stolen, so a site gets only a share of each limit that all clients draw on. It may hold no
// more than it leaves free for the others, so one site alone can take at most half of a limit.

// shares is how much of one limit each site holds. Clients that belong to no site use the name "", and are not tracked.
type shares map[string]int

func (s shares) add(site string, amount int) {
	if site == "" {
		return
	}
	s[site] += amount
	if s[site] == 0 {
		delete(s, site)
	}
}

// allows reports whether a site may add growth to what it holds. free is how much of the limit is unused.
func (s shares) allows(site string, growth, free int) bool { return s[site]+growth <= free }

// siteShares has the shares of max_connections, max_sessions and max_session_bytes. The retained store has its own.
type siteShares struct{ connections, sessions, sessionBytes shares }

func errOverShare(limit string) error {
	return wire.Errorf(wire.QuotaExceeded, "the site has its share of %s: it may hold no more than it leaves for others", limit)
}

// siteOf names the site that has a client id, or is empty.
func siteOf(clientID string) string {
	site, isSite := SiteOfSession(clientID)
	if !isSite {
		return ""
	}
	return site
}
