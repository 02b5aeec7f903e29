package broker

import (
	"context"
	"net"

	"layover/mqtt/auth"
)

// StallLogins makes a user's logins wait for as long as they are let. Call it before any client connects.
func (b *Broker) StallLogins(stalled string) {
	b.verify = func(p *auth.Passwords, ctx context.Context, host, user string, password []byte) error {
		if user == stalled {
			<-ctx.Done()
			return ctx.Err()
		}
		return p.Verify(ctx, host, user, password)
	}
}

// DelayLogins makes every check of a password end when a channel is closed. Call it before any client connects.
func (b *Broker) DelayLogins(until <-chan struct{}) {
	b.verify = func(p *auth.Passwords, ctx context.Context, host, user string, password []byte) error {
		<-until
		return p.Verify(ctx, host, user, password)
	}
}

// InboundUse is the memory held for packets that are still arriving, and how many readers wait for more.
func (b *Broker) InboundUse() (held, waiting int) {
	b.inbound.mu.Lock()
	defer b.inbound.mu.Unlock()
	held = b.inbound.used
	if b.inbound.overdrawn != nil {
		held += b.inbound.overdrawn.held
	}
	return held, len(b.inbound.waiting)
}

// SessionUse is what counts against Limits.MaxSessionBytes.
func (b *Broker) SessionUse() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sessionBytes + b.tree.nodes*nodeOverhead
}

// OnSearch has each search of the retained messages call a function first. Call it before any client connects.
func (b *Broker) OnSearch(searching func()) { b.searching = searching }

// WriteAtOnce is how PUBACKs are first tried.
var WriteAtOnce = writeAtOnce

// LimitWritesAtOnce has a socket take at most so many bytes of each. Call it before any client connects.
func (b *Broker) LimitWritesAtOnce(limit func() int) {
	b.writeAtOnce = func(socket net.Conn, data []byte) int { return writeAtOnce(socket, data[:min(len(data), limit())]) }
}
