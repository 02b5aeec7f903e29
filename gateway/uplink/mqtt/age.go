package mqtt

import (
	"context"
	"math"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/mqtt/wire"
	"layover/queue"
)

// ages works out how old the messages of one batch may be.
type ages struct {
	*downlink
	// These cache the age of one moment, because all the messages of an outage share the same moment. Asking for the age of
	// a moment from an earlier boot is slow: it takes a turn of the queue's writer.
	moment  queue.Moment
	age     queue.Age
	askedAt time.Time
	// trusted says whether the clock was trusted when an age was last worked out.
	trusted bool
}

// withAge returns the message with its Age set, and with Expiry set to what is left of its own expiry and its route's ttl.
// fresh is false if no time is left.
func (g *ages) withAge(ctx context.Context, a *arrival) (message uplink.Incoming, fresh bool) {
	message = a.Incoming
	var ttl time.Duration
	if g.Downlink.TTL != nil {
		ttl = g.Downlink.TTL(a.Topic)
	}
	age := g.of(ctx, a)
	// After a reboot, the link often returns just before the clock is set. Only a set clock shows how long the power was
	// off, so wait a little for it.
	for !age.Known && age.Elapsed < ttl && g.clockMayBeSet(a) && dial.Sleep(ctx, g.timing.clockWait/100) == nil {
		g.askedAt = time.Time{}
		age = g.of(ctx, a)
	}
	message.Age = uplink.UnknownAge
	if age.Known {
		message.Age = age.Elapsed
	}

	left := time.Duration(math.MaxInt64)
	if message.Expiry > 0 {
		left = message.Expiry - time.Since(a.at)
	}
	if ttl > 0 {
		left = min(left, ttl-message.Age)
	}
	if message.Expiry > 0 || ttl > 0 {
		message.Expiry = left
	}
	return message, left > 0
}

func (g *ages) clockMayBeSet(a *arrival) bool {
	return time.Since(a.from.since) < g.timing.clockWait && !g.trusted && a.from.ctx.Err() == nil
}

func (g *ages) of(ctx context.Context, a *arrival) queue.Age {
	now, trusted := g.clock()
	g.trusted = trusted
	if stated, uncertain, found := wire.StatedTime(a.Properties); found && !uncertain && trusted {
		return queue.Age{Elapsed: max(now.Sub(stated), 0), Known: true}
	}
	if a.published == (queue.Moment{}) {
		return queue.Age{}
	}
	if a.published != g.moment || g.askedAt.IsZero() {
		g.moment, g.askedAt = a.published, time.Now()
		g.age, _ = g.Queue.Age(ctx, a.published) // an age that cannot be read is not Known
	}
	return queue.Age{Elapsed: g.age.Elapsed + time.Since(g.askedAt), Known: g.age.Known}
}
