package broker

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"layover/mqtt/wire"
)

// Stats are the broker's counters. Totals run from its start.
type Stats struct {
	// Connections counts open sockets, and Clients those of them that have been accepted.
	Connections int
	Clients     int
	// SiteLinks counts the Clients that are other layovers' links, which Broker.Clients does not list.
	SiteLinks int
	// Sessions counts the persistent ones, connected or not.
	Sessions int
	// SessionsAway counts those of them that have no connection, and SessionsExpired those that stayed away too long.
	SessionsAway, SessionsExpired int
	// Subscriptions includes SharedSubscriptions.
	Subscriptions, SharedSubscriptions int
	// Retained includes RetainedSystem, which counts the values of PublishSystem.
	Retained, RetainedSystem int
	RetainedBytes            int
	// PendingWills belong to clients that are away, and wait for a delay or the grace after a restart.
	PendingWills int
	// BufferedBytes is what waits in memory for subscribers.
	BufferedBytes int

	// Received counts the messages published, and Sent the copies written to subscribers.
	Received uint64
	Sent     uint64
	// Dropped counts the copies that were only in memory and were never sent: at QoS 0 to a subscriber that was too
	// slow, to a clean session that ended, or because they had expired or were too large for the subscriber. What is
	// lost from a lane is in the ledger of queue.Local instead.
	Dropped uint64
	Traffic Traffic
	Room    SessionRoom
	// Refusals counts connections, publishes and subscriptions by why they were refused.
	Refusals map[Refusal]uint64
	// Clashes are the client ids that two live clients have fought over in the last ten minutes.
	Clashes []Clash
}

// Refusal is a kind of cause for saying no.
type Refusal string

// The kinds of refusal.
const (
	RefusedLogin    Refusal = "login"
	RefusedByACL    Refusal = "acl"
	RefusedProtocol Refusal = "protocol"
	RefusedTooLarge Refusal = "too-large"
	RefusedLimit    Refusal = "limit"
)

// refusalOf is empty for a reason that ends a connection without refusing anything.
func refusalOf(reason wire.Reason) Refusal {
	switch reason {
	case wire.ServerShuttingDown, wire.SessionTakenOver, wire.KeepAliveTimeout, wire.UnspecifiedError:
		return ""
	case wire.BadUserNameOrPassword, wire.NotAuthorized, wire.BadAuthenticationMethod:
		return RefusedLogin
	case wire.PacketTooLarge:
		return RefusedTooLarge
	case wire.QuotaExceeded, wire.ServerBusy:
		return RefusedLimit
	}
	return RefusedProtocol
}

// Clash is a client id that keeps being taken over.
type Clash struct {
	ClientID string
	// Peers are the addresses of the last connection to lose the id, and of the one that took it.
	Peers     [2]string
	Takeovers int
	Last      time.Time
}

const (
	// A device that reconnects over a half-open connection takes its id over once. A clash does so again
	// and again, each time from a connection that is younger than clashLifetime.
	clashTakeovers = 3
	clashLifetime  = 2 * time.Minute
	clashMemory    = 10 * time.Minute
	maxClashes     = 100
)

// counters has a lock of its own, so that it can be written from anywhere.
type counters struct {
	mu       sync.Mutex
	refusals map[Refusal]uint64
	clashes  []Clash // the most recent last
}

func (t *counters) refuse(kind Refusal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.refusals == nil {
		t.refusals = map[Refusal]uint64{}
	}
	t.refusals[kind]++
}

// clash records a takeover, and reports whether that client id was not already listed as clashing.
func (t *counters) clash(latest Clash) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forgetOldClashes()
	known := len(t.clashes)
	t.clashes = slices.DeleteFunc(t.clashes, func(c Clash) bool { return c.ClientID == latest.ClientID })
	news := len(t.clashes) == known
	t.clashes = append(t.clashes[max(0, len(t.clashes)+1-maxClashes):], latest)
	return news
}

func (t *counters) forgetOldClashes() {
	t.clashes = slices.DeleteFunc(t.clashes, func(c Clash) bool { return time.Since(c.Last) > clashMemory })
}

// noteTakeover is called by the connection that has displaced a live one.
func (c *conn) noteTakeover(old *conn) {
	c.takeovers = 1
	if c.broker.uptime()-old.opened < clashLifetime {
		c.takeovers += old.takeovers
	}
	clash := Clash{ClientID: c.clientID, Peers: [2]string{old.peer(), c.peer()}, Takeovers: c.takeovers, Last: time.Now()}
	if c.takeovers >= clashTakeovers && c.broker.counters.clash(clash) {
		c.describe(c.broker.log.Warn()).Str("other_peer", old.peer()).Msg("two clients are using one client id")
	}
}

// Stats never waits for the disk.
func (b *Broker) Stats() Stats {
	b.mu.Lock()
	stats := Stats{
		Connections: len(b.conns), Clients: b.clients, SiteLinks: b.siteLinks, Sessions: b.persistent, Subscriptions: b.tree.subscriptions,
		Retained: b.retained.messages.Len(), RetainedSystem: b.retained.system, RetainedBytes: b.retained.bytes, PendingWills: len(b.wills),
		BufferedBytes: b.buffered, Received: b.received, Sent: b.sent, Dropped: b.dropped, Room: b.roomReport(),
		SessionsAway: max(len(b.sessions)-(b.clients-b.siteLinks+b.linkedSites), 0), SessionsExpired: b.expired, SharedSubscriptions: b.tree.shared, Traffic: b.traffic.snapshot(),
	}
	b.mu.Unlock()

	b.counters.mu.Lock()
	defer b.counters.mu.Unlock()
	b.counters.forgetOldClashes()
	stats.Refusals = maps.Clone(b.counters.refusals)
	stats.Clashes = slices.SortedFunc(slices.Values(b.counters.clashes), func(x, y Clash) int {
		return cmp.Compare(x.ClientID, y.ClientID)
	})
	return stats
}

// Client is a client that is connected.
type Client struct {
	ID string `json:"id"`
	// User is empty for an anonymous client.
	User string `json:"user,omitzero"`
	Peer string `json:"peer"`
	// Protocol is "3.1", "3.1.1" or "5".
	Protocol string    `json:"protocol"`
	Since    time.Time `json:"since"`
	// Published counts the messages taken from this connection.
	Published     uint64 `json:"published"`
	Subscriptions int    `json:"subscriptions"`
}

// Clients lists the connected clients by id.
func (b *Broker) Clients() []Client {
	b.mu.Lock()
	now, uptime := time.Now(), b.uptime()
	clients, peers := make([]Client, 0, b.clients), make([]net.Addr, 0, b.clients)
	for c := range b.conns {
		if c.session != nil && c.session.conn == c {
			peers = append(peers, c.socket.RemoteAddr())
			clients = append(clients, Client{ID: c.clientID, User: c.user, Protocol: c.version.String(),
				Since: now.Add(c.opened - uptime), Published: c.published, Subscriptions: len(c.session.subscriptions)})
		}
	}
	b.mu.Unlock()
	for i, peer := range peers {
		clients[i].Peer = peer.String()
	}
	slices.SortFunc(clients, func(x, y Client) int { return cmp.Compare(x.ID, y.ID) })
	return clients
}
