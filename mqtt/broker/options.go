package broker

import (
	"cmp"
	"net"
	"time"

	"github.com/rs/zerolog"

	"layover/mqtt/auth"
	"layover/queue"
)

// Options configure a broker. Only Queue is required.
type Options struct {
	// Queue keeps all that is durable. It must stay open until the broker's Close has returned.
	Queue *queue.Queue
	Log   zerolog.Logger
	// SpoolDir holds large packets that are still arriving when memory is short. Without it their senders wait.
	SpoolDir string
	// Office, if set, is handed the connections of other layovers.
	Office Office
	// OnPublish, if set, is shown each message that is taken from a client or a site. It must not block, or call the broker.
	OnPublish func(clientID, topic string, payload, properties []byte)
	Policy
}

// Policy is what SetPolicy can replace while the broker runs.
type Policy struct {
	// Route gives a publish's upstream copies in a new slice, with their Upstream, Lane, Topic and rules
	// set. origin names the upstream that an injected message came from. Nil forwards nothing.
	Route func(clientID, topic, origin string) []queue.Message
	// Realm is shared by the listeners that have none of their own.
	auth.Realm
	// Realms, if set, has an entry for every listener, keyed by RealmName. The value is nil for a listener that uses the
	// shared realm.
	Realms map[string]*auth.Realm
	// Invitations may be nil, if no site has been invited. After a change to them, call Recheck.
	Invitations Invitations
	// SitePrefix is where each site's topics are. An invited site has rights only there, unless the ACL grants more.
	SitePrefix auth.SitePrefix
	Limits     Limits
}

// ListenerOptions are what differs between listeners.
type ListenerOptions struct {
	// RealmName is the listener's key in the policy's Realms. It is stored with sessions and wills.
	RealmName string
	// AllowAnonymous admits clients that have proved no user name.
	AllowAnonymous bool
	// CertificateHolds, if set, says whether a connection's client certificate, or its lack of one, is still good.
	// It must not block.
	CertificateHolds func(net.Conn) bool
}

// Limits bound what clients can cost. Zero means the default, which each field's comment gives after the colon.
type Limits struct {
	// MaxConnections is how many clients may be connected: 10,000.
	MaxConnections int
	// MaxMessageSize is the largest payload: 4 MiB.
	MaxMessageSize int
	// MaxSubscriptions is for one client: 20,000.
	MaxSubscriptions int
	// MaxSessions is how many persistent sessions may exist: 100,000.
	MaxSessions int
	// MaxRetainedBytes bounds all retained messages: 64 MiB.
	MaxRetainedBytes int
	// MaxSessionBytes bounds all sessions with their subscriptions, wills, topic aliases and unreleased
	// QoS 2 publishes: 64 MiB. One client may use a quarter.
	MaxSessionBytes int
	// MaxMemory bounds the packets on their way in and out, across all connections: 64 MiB. A quarter is
	// for those coming in, and one subscriber may use another quarter.
	MaxMemory int
	// ConnectTimeout is the time to send CONNECT: 10 s.
	ConnectTimeout time.Duration
	// StallTimeout is how long a packet may stand still half way, in either direction: one minute.
	StallTimeout time.Duration
	// WillGrace is the longest that a client has to come back after a restart before its will is published: 30 s.
	WillGrace time.Duration
	// SessionExpiry is the longest that a persistent session may be away, whatever it asks for: no limit.
	SessionExpiry time.Duration
}

// Limits that no site needs to change.
const (
	// maxConnectSize holds five fields of 64 KiB, which is the largest CONNECT of 3.1.1, and some properties.
	maxConnectSize = 384 << 10
	// packetSlack is what a packet may hold besides its payload: the longest topic, and as much again.
	packetSlack = 128 << 10
	// spareConnections is how many sockets beyond MaxConnections may be open, so that extra clients can be told why they are
	// refused.
	spareConnections = 1024
	// receiveMaximum is how many of a client's packets may wait for an answer.
	receiveMaximum = 1024
	// sendWindow is how many messages may wait for a subscriber's acknowledgement.
	sendWindow      = 128
	maxTopicAliases = 128
	maxFilterLevels = 200
	// maxSharedSubscriptions is for one client. Each can cost a copy of every publish.
	maxSharedSubscriptions = 256
	// passwordWait is how long a login may wait for its turn at hashing.
	passwordWait = time.Minute
)

func (p Policy) withDefaults() *Policy {
	if p.Route == nil {
		p.Route = func(_, _, _ string) []queue.Message { return nil }
	}
	l := &p.Limits
	l.MaxConnections = cmp.Or(l.MaxConnections, 10_000)
	l.MaxMessageSize = cmp.Or(l.MaxMessageSize, 4<<20)
	l.MaxSubscriptions = cmp.Or(l.MaxSubscriptions, 20_000)
	l.MaxSessions = cmp.Or(l.MaxSessions, 100_000)
	l.MaxRetainedBytes = cmp.Or(l.MaxRetainedBytes, 64<<20)
	l.MaxSessionBytes = cmp.Or(l.MaxSessionBytes, 64<<20)
	l.MaxMemory = cmp.Or(l.MaxMemory, 64<<20)
	l.ConnectTimeout = cmp.Or(l.ConnectTimeout, 10*time.Second)
	l.StallTimeout = cmp.Or(l.StallTimeout, time.Minute)
	l.WillGrace = cmp.Or(l.WillGrace, 30*time.Second)
	return &p
}

// DefaultLimits are what zero stands for.
func DefaultLimits() Limits { return Policy{}.withDefaults().Limits }

func (l *Limits) packetSize() int       { return l.MaxMessageSize + packetSlack }
func (l *Limits) inboundMemory() int    { return l.MaxMemory / 4 }
func (l *Limits) subscriberMemory() int { return l.MaxMemory / 4 }

func (l *Limits) lead() int { return min(maxLead, l.subscriberMemory()) }

// outboundMemory always has room for two of the largest packets, or such a message could reach nobody.
func (l *Limits) outboundMemory() int {
	return max(l.MaxMemory-l.inboundMemory(), 2*l.packetSize())
}

func seconds[T uint16 | uint32](count T) time.Duration { return time.Duration(count) * time.Second }
