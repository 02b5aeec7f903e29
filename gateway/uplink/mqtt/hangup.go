package mqtt

import (
	"context"
	"time"

	"layover/gateway/uplink"
	"layover/queue"
)

// lingerUntil is how long a connection that is to close may wait for acknowledgements that are on their way.
func (e *engine) lingerUntil() time.Time {
	return time.Now().Add(min(max(2*e.window.latency, shortestLinger), longestLinger))
}

// hangUp closes all connections, and leaves the engine running. The will is not published, since this is no outage.
func (e *engine) hangUp() {
	e.forgetClash()
	e.parallel.wanted = 0
	for _, c := range e.connections {
		c.retire(keepWill)
		c.closeBy = e.lingerUntil()
	}
}

// awaitHangUp returns when the first connection has closed.
func (e *engine) awaitHangUp(c *connection) {
	e.post(e.hangUp)
	<-c.closed // every connection that the engine was handed is closed in the end
}

// sharedCatchUp returns the latest CaughtUp moment saved by the other upstreams that share this one's session. Every message
// published before that moment has already come down through one of them.
func (s *sessions) sharedCatchUp(ctx context.Context, clientID string) (caughtUp queue.Moment) {
	for _, name := range s.SharesSession {
		var theirs savedSessions
		uplink.LoadRecord(ctx, &s.Options.Options, sessionsKey(name), &theirs)
		for _, known := range theirs.ByAddress {
			if known != nil && known.ClientID == clientID && known.CaughtUp.Run > caughtUp.Run {
				caughtUp = known.CaughtUp
			}
		}
	}
	return caughtUp
}
