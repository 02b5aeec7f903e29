// Package admin lets an operator see the queue and mend it.
package admin

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/admin/api"
	"layover/gateway/storage"
	"layover/mqtt/broker"
	"layover/mqtt/uplink"
	"layover/queue"
)

// Gateway is what the server needs besides the queue. Its methods are called from many goroutines.
type Gateway interface {
	// Facts must not wait for the disk or the network.
	Facts() Facts
	Clients() []broker.Client
	Reload() error
	// Nudge applies the queue's pause state to an upstream's link, and cuts a reconnect backoff short.
	Nudge(upstream string)
	// Retain puts messages into the local retained store, and forwards none.
	Retain(context.Context, []broker.Message) error
}

// Facts is the gateway's state at one moment.
type Facts struct {
	Version string
	Started time.Time
	// Links has one entry for each configured upstream, in order.
	Links     []uplink.State
	Broker    broker.Stats
	Listeners []ListenerFacts
	Storage   storage.Report
	// Problems are the gateway's own.
	Problems []uplink.Problem
	// MaxMessageSize bounds imported and amended payloads. Zero is 4 MiB.
	MaxMessageSize int
}

// ListenerFacts describes an address that devices connect to.
type ListenerFacts = api.Listener

// Status is what `layover status --json` prints.
type Status = api.Status

// Options configure a Server.
type Options struct {
	// DataDir holds the socket and the token.
	DataDir string
	// Listen is a TCP address, or empty for none.
	Listen  string
	Queue   *queue.Queue
	Log     zerolog.Logger
	Gateway Gateway
}
