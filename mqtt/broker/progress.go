package broker

import (
	"slices"
	"time"

	"layover/mqtt/wire"
)

// A subscriber that makes progress is never trimmed, that is, it never loses its oldest messages to free room. Progress is
// an acknowledgement, or reading part of a large message. Time in which the broker keeps the subscriber waiting does not
// count against it.

// progressTimeout is how long a subscriber that has messages waiting may make no progress before it counts as stuck.
const progressTimeout = 8 * time.Second

func (s *session) noteProgress(now time.Duration) { s.progressAt.Store(int64(now)) }

func (s *session) progressing(now time.Duration) bool {
	at := time.Duration(s.progressAt.Load())
	return at != 0 && now-at < progressTimeout
}

func (s *session) stuck(now time.Duration) bool {
	return s.conn != nil && len(s.conn.out.inFlight)+len(s.conn.out.ready) > 0 && !s.progressing(now)
}

// keepsReconnecting reports whether a client has come back to waiting messages more than once, and acknowledged
// none. Then only an acknowledgement counts as progress, or it could hold up its publishers for ever.
func (s *session) keepsReconnecting() bool { return s.reconnects > 1 }

// startWaiting gives a subscriber the whole of progressTimeout for what it is about to be sent.
func (s *session) startWaiting(now time.Duration) {
	if !s.keepsReconnecting() {
		s.noteProgress(now)
	}
}

// owesAck reports whether a subscriber has been sent a message that it has yet to acknowledge.
func (out *outbox) owesAck() bool {
	return slices.ContainsFunc(out.inFlight, func(f inFlightMessage) bool { return f.awaits != wire.PUBCOMP })
}

// excuseWaits restarts the progress timeout of connected subscribers that are held up through no fault of their own. There
// are two cases. When the disk is in trouble, a subscriber is excused if it has acknowledged all that it was sent. When a
// subscriber's reader is paused because its own publishes wait for room, its acknowledgements cannot be read. It is excused
// only while another subscriber is freeing room, since otherwise it may be waiting for itself.
func (b *Broker) excuseWaits(lanes []laneUse, diskTrouble bool) {
	now, othersProgress := b.uptime(), false
	for s := range b.room.slowing {
		othersProgress = othersProgress || s.progressing(now) && !s.readerPaused()
	}
	for _, l := range lanes {
		s := b.sessionOf(l.name)
		if s != nil && s.conn != nil && (diskTrouble && !s.conn.out.owesAck() || othersProgress && s.readerPaused()) {
			s.startWaiting(now)
		}
	}
}

// readerPaused reports whether a session's connection is not being read, because too many of its publishes are waiting.
func (s *session) readerPaused() bool { return s.conn != nil && s.conn.admission.holdsSender.Load() }
