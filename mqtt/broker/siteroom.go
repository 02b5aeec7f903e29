package broker

import (
	"errors"
	"fmt"

	"layover/mqtt/wire"
	"layover/queue"
)

// When a site publishes over plain MQTT, the office reserves room for each message, as it does for messages on the link. So
// a site's publishes never cause other messages to be dropped, or a session to be trimmed.

var (
	errSiteMustWait = wire.Errorf(wire.QuotaExceeded, "the office has no room, so what the site last sent is not acknowledged")
	errNeverFits    = wire.Errorf(wire.QuotaExceeded, "the message is larger than the office has room for")
)

// Reservation is the office's answer to a request for room.
type Reservation struct {
	// Release is nil if there is no room. It is called once the message is on disk, on the queue's writer.
	Release func()
	// If there is no room, Lacking names the destination that is full, and Never says that waiting will not help.
	Lacking string
	Never   bool
}

// isFromSite reports whether a publication must have its room reserved.
func (b *Broker) isFromSite(p *publication) bool { return p.site != "" && b.office != nil }

// reserveRoom reserves room for a site's routed publication. If it succeeds, the caller must submit the publication's write
// and then call submitted, which releases the reservation after the save.
func (b *Broker) reserveRoom(p *publication) (submitted func(), err error) {
	offer := Offer{Upstreams: p.write.Messages}
	if p.qos > 0 && !p.repeat {
		_, sessions := b.countSubscribers(p)
		offer.SessionBytes = p.bytesIn(sessions)
	}
	if len(offer.Upstreams) == 0 && offer.SessionBytes == 0 {
		return func() {}, nil
	}
	switch reserved := b.office.Reserve(p.site, offer); {
	case reserved.Release != nil:
		return func() {
			b.queue.Submit(queue.Write{Patient: true}, func(queue.Receipt, error) { reserved.Release() })
		}, nil
	case reserved.Never:
		return nil, errNeverFits
	default:
		return nil, fmt.Errorf("%w: %q is full", errSiteMustWait, reserved.Lacking)
	}
}

// awaitSiteRoom pauses a site's publishes after errSiteMustWait. Unlike awaitRoom it does not ask for a review of the lanes,
// because the wait may last for days.
func (b *Broker) awaitSiteRoom(p *publication, cause error) {
	b.locked(func() {
		b.room.report.SitesWaiting++
		if b.logDue(&b.room.siteWaitedAt) {
			b.log.Warn().Str("site", p.site).Err(cause).Msg("a site's publishes over MQTT wait for room")
		}
	})
	b.pause(roomReview)
	b.locked(func() { b.room.report.SitesWaiting-- })
}

// waitsForRoom reports whether an error leaves a publish to be tried again.
func waitsForRoom(err error) bool {
	return errors.Is(err, errNoRoom) || errors.Is(err, errSiteMustWait)
}

// holdsSiteMessages reports whether a session has yet to take a message that the office has acknowledged to a site. The site
// has deleted its own copy, so such a session is never trimmed.
func (s *session) holdsSiteMessages() bool { return s.lane.lastFromSite > s.lane.done }
