package uplinktest

import (
	"context"
	"net"

	"layover/internal/linksim"
)

// Link is a link in memory, for simulations outside this package. It is the server's listener.
type Link struct{ *network }

// NewLink makes a link that is up. onWrite is told the size of each write, in either direction.
func NewLink(shape linksim.Options, onWrite func(bytes int)) Link {
	n := newNetwork(shape.RoundTrip / 2)
	n.bytesPerSecond, n.onWrite = shape.BytesPerSecond, onWrite
	return Link{n}
}

// Dial is for dial.Options.Connect.
func (l Link) Dial(ctx context.Context, address string) (net.Conn, error) {
	return l.dial(ctx, address)
}

// Dials counts the attempts to connect.
func (l Link) Dials() int { return int(l.dials.Load()) }

// Up ends Down and Swallow, for new connections.
func (l Link) Up() { l.set(up) }

// Down cuts every connection, and refuses new ones.
func (l Link) Down() { l.set(down) }

// Swallow takes connections and bytes, and delivers none.
func (l Link) Swallow() { l.set(swallowing) }

// Wait returns when nothing is on its way.
func (l Link) Wait() { l.carrying.Wait() }
