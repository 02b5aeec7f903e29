// Package admin lets an operator see the queue and mend it: it serves the JSON API, the page, /metrics and
// /healthz. It promises that:
//
//   - Over TCP, payloads and changes need the token, and beyond loopback so does everything but /healthz.
//     Another site in the operator's browser can neither read nor change anything (TestWhoMayDoWhat).
//   - A change is on disk when it is answered, and is logged (TestEveryChangeIsLogged).
//   - No call holds more than a page of the backlog in memory, and polling never keeps the writer busy
//     (TestPollingDoesNotRescanTheLanes).
//   - Neither a busy port nor a store that hangs stops the gateway or its status
//     (TestABusyPortIsAProblemUntilItIsFree, TestHealthIsTheWriters).
package admin

import (
	"context"
	"io"

	"github.com/rs/zerolog"

	"layover/gateway/admin/api"
	"layover/gateway/admin/monitor"
	"layover/gateway/admin/top"
	"layover/mqtt/broker"
	"layover/queue"
)

// Gateway is what the server needs besides the queue. Its methods are called from many goroutines.
type Gateway interface {
	// State returns the gateway's current state. It must not wait for the disk or the network.
	State() GatewayState
	Clients() []broker.Client
	Sessions(context.Context) ([]broker.Session, error)
	// PurgeSession removes the messages that wait for a session. before has the meaning of queue.Selection.Before.
	PurgeSession(ctx context.Context, session broker.Session, before uint64) (queue.Purged, error)
	Reload() error
	// WakeUplink applies the queue's pause state to an upstream's link, and cuts a reconnect backoff short.
	WakeUplink(upstream string)
	// Retain puts messages into the local retained store, and forwards none.
	Retain(context.Context, []broker.Message) error
}

// GatewayState is the gateway's state at one moment.
type GatewayState = monitor.GatewayState

// ListenerStatus describes an address that devices connect to.
type ListenerStatus = api.Listener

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
	Sites   Sites
	// Top is nil for a stopped gateway, whose counts are read from the queue.
	Top *top.Recorder
	// Backup writes a backup of the data directory.
	Backup func(context.Context, io.Writer) error
}
