package uplink

import (
	"context"
	"math"
	"time"

	"layover/gateway/uplink/held"
	"layover/internal/link"
	"layover/internal/link/call"
)

// Site is what the gateway offers to a kind that does more than send.
type Site struct {
	// ClientID names this gateway to this upstream, unless the user has chosen a name.
	ClientID string
	// SharesSession names the other upstreams that have the same ClientID: a main one and its standbys.
	SharesSession []string
	// Status gives what the upstream's subscribers are told of the gateway. It does not block.
	Status func(online bool) []byte
	// StateLost is for when the upstream has lost its retained messages. It does not block.
	StateLost func()
	Downlink  Downlink
	Operator  Operator
}

// Operator is the access that an office's operator has to this gateway. Either field may be nil.
type Operator struct {
	// Status may wait for the disk until the context ends. known is false if there is no status to give.
	Status func(context.Context) (status link.Status, known bool)
	Calls  *call.Answerer
}

// Downlink brings messages from the upstream to the site.
type Downlink struct {
	// Filters are subscribed to at QoS 1, in a persistent session.
	Filters []string
	// CanEcho says that messages sent to this upstream can match Filters. MQTT 5's No Local option keeps them from coming
	// back, but only on the connection that sent them. So the uplink opens no second connection, and on MQTT 3.x it does not
	// subscribe.
	CanEcho bool
	// Receive is given each message, in order, from one goroutine. It must call done once, from any
	// goroutine and at any time, with nil when the message is stored. After an error, that message and those
	// behind it are offered again, unless queue.AwaitsSave holds for it: then only the save is tried again.
	// A Drop discards the message. Receive may block until the context ends, and the upstream then waits.
	Receive func(ctx context.Context, message Incoming, done func(error))
	// Turn is a lock, in the form of a channel with capacity one. All the gateway's uplinks share it, even those that have
	// stopped. A kind that uses Incoming.Marker takes the lock before it looks for markers, and holds it until Receive has
	// called done for those messages.
	Turn chan struct{}
	// Held, if set, tracks an office's commands while they are queued for local sessions whose clients are offline.
	Held *held.Tracker
	// TTL gives the greatest age at which a message on a topic is passed on, or zero for any. It is nil if no
	// topic has one.
	TTL func(topic string) time.Duration
	// MaxPayload is the largest payload to pass on: 4 MiB. A larger message is dropped, with a problem.
	MaxPayload int
}

// Incoming is a message from the upstream. Its topic and properties are valid, and the receiver may keep it.
type Incoming struct {
	Topic   string
	Payload []byte
	QoS     byte
	// Retain is, on MQTT 3, also set for a live message on a topic that the upstream is known to retain.
	Retain bool
	// Properties are encoded wire.MessageProperties.
	Properties []byte
	// Expiry is how long the message has left, by its publisher's expiry and the TTL; zero is for ever.
	Expiry time.Duration
	// Waited says that it may have waited in the upstream's session during an outage.
	Waited bool
	// Age is the most time that can have passed since it was published, or UnknownAge.
	Age time.Duration
	// Marker, if set, is the key of an empty record to create in the same save as the message.
	Marker []byte
	// Reached, if set, is told how far the message has got, before done is called.
	Reached func(link.Reach)
	// Held, if set, is called before Reached for a message that gets as far as ReachHeld. It is given the message's id in
	// the queue, and the Local lanes that hold the message.
	Held func(id string, lanes []string)
}

// UnknownAge is the age of a message that may have waited for any length of time.
const UnknownAge = time.Duration(math.MaxInt64)

// Drop is a reason to discard a message from the upstream. As the result of Downlink.Receive, it has the
// message acknowledged, counted under that name and logged.
type Drop string

func (d Drop) Error() string { return "dropped: " + string(d) }

// The reasons that any kind may have.
const (
	DropExpired Drop = "expired"
	DropInvalid Drop = "invalid"
	DropNoRoute Drop = "no_route"
	DropOffline Drop = "offline"
	// DropUnheard is for a message that was published on the site, where nothing received it or kept it.
	DropUnheard Drop = "unheard"
)
