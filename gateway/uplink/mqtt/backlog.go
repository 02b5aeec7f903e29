package mqtt

import (
	"cmp"
	"sync"
	"time"

	"layover/mqtt/client"
	"layover/mqtt/wire"
	"layover/queue"
)

// longestCatchUp is the time after which the upstream's backlog is assumed to be over, whatever the pings show. Without this
// limit, a live stream that looks like a backlog would be treated as old messages for ever.
const longestCatchUp = 10 * time.Minute

// unpacedRate is the least rate at which a broker that sets no limit is taken to send a backlog.
const unpacedRate = 200

// backlog tracks whether the messages that come down a connection may have waited at the upstream. MQTT does not date a
// message, and does not mark the end of the messages that a session held. So while there may be more of them, backlog pings
// at intervals and looks at how many messages came before each PINGRESP. It is safe for concurrent use.
type backlog struct {
	queue    *queue.Queue
	client   *client.Pipeline
	dialect  dialect
	interval time.Duration
	// pace is the rate, in messages a second, at which the upstream sends a backlog, if it is known to limit that.
	pace int

	mutex sync.Mutex
	// catchUp is nil while messages come as they are published.
	catchUp *catchUp
	// total counts the messages received at QoS 1 or 2. A broker's flow control covers no others, so a steady stream at QoS
	// 0 is live. unanswered has the arrival times of the messages that are not yet acknowledged, oldest first. answered
	// counts those that are.
	total, answered int
	unanswered      []time.Time
}

// catchUp is a period in which messages may be old.
type catchUp struct {
	// since is the earliest that they can have been published, or zero if that is not known.
	since queue.Moment
	// outage says that the cause is an outage, and not a slow site. If the session was not resumed, only
	// retained messages can be old.
	outage, resumed bool

	began time.Time
	// length is how long messages had been piling up at the upstream when the catch-up began.
	length time.Duration
	// leastRate is the fewest messages between two pings that can be a sign of a backlog.
	leastRate int
	// These are as of the last ping's answer.
	pings, total, mostInFlight, mostPerPing int
}

// continues reports, at the answer to a ping, whether the backlog seems to go on. inFlight is how many messages the upstream
// had in flight when it read the ping, and total is how many it has sent in all.
//
// There are two signs of a backlog. Most brokers keep as many messages in flight as they may, and the first answers show how
// many that is. A broker that paces itself, as AWS does, or that is slow to read its own store, keeps up a steady rate
// instead. A live stream has a steady rate too, so that sign counts for no longer than the outage lasted.
func (c *catchUp) continues(inFlight, total int, elapsed time.Duration) bool {
	recent := total - c.total
	c.pings, c.total = c.pings+1, total
	c.mostInFlight, c.mostPerPing = max(c.mostInFlight, inFlight), max(c.mostPerPing, recent)
	windowFull := 4*inFlight > 3*c.mostInFlight
	rateKept := recent >= c.leastRate && 2*recent > c.mostPerPing && elapsed < c.length
	return c.pings == 1 || elapsed < longestCatchUp && (windowFull || rateKept)
}

// afterOutage starts a catch-up on a new connection. It must be called before any message is read.
func (b *backlog) afterOutage(since queue.Moment, resumed bool) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.begin(&catchUp{since: since, outage: true, resumed: resumed})
}

func (b *backlog) begin(c *catchUp) {
	c.began, c.length, c.total = time.Now(), longestCatchUp, b.total
	if now := b.queue.Now(); now.Boot == c.since.Boot {
		c.length = time.Duration(now.Run-min(c.since.Run, now.Run)) * time.Millisecond
	}
	c.leastRate = cmp.Or(b.pace, unpacedRate) / 2
	b.catchUp = c
	b.ping()
}

func (b *backlog) ping() {
	answeredBefore := b.answered
	b.client.Ping(func() {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		inFlight := b.answered + len(b.unanswered) - answeredBefore
		if !b.catchUp.continues(inFlight, b.total, time.Since(b.catchUp.began)) {
			b.catchUp = nil
			return
		}
		time.AfterFunc(b.interval, func() {
			b.mutex.Lock()
			defer b.mutex.Unlock()
			b.ping() // which is never answered if the connection has ended
		})
	})
}

// received gives the earliest that a message can have been published, or zero if that is not known, and
// whether it may have waited in the session during an outage.
func (b *backlog) received(m *wire.Publish) (published queue.Moment, waited bool) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if m.QoS > 0 {
		b.total++
		b.unanswered = append(b.unanswered, time.Now())
	}
	c := b.catchUp
	if c == nil || !c.resumed && !m.Retain {
		return b.queue.Now(), false
	}
	fromSubscription := m.Retain && !b.dialect.suitsBridges() // plain MQTT 3 sets the flag on nothing else
	return c.since, c.outage && c.resumed && !fromSubscription
}

// acknowledge acknowledges the oldest message. If the site kept that message waiting for long, later messages may have been
// waiting at the upstream too, so a catch-up begins.
func (b *backlog) acknowledge(qos byte, id uint16) {
	if qos == 0 {
		return
	}
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if arrived := b.unanswered[0]; b.catchUp == nil && time.Since(arrived) > 2*b.interval {
		b.begin(&catchUp{since: momentOf(b.queue, arrived), resumed: true})
	}
	b.client.Acknowledge(qos, id)
	b.unanswered, b.answered = b.unanswered[1:], b.answered+1
}

// caughtUp returns a moment such that every message published before it has been acknowledged. It is zero if none is known.
func (b *backlog) caughtUp() queue.Moment {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	switch {
	case b.catchUp != nil && b.catchUp.resumed:
		return b.catchUp.since
	case len(b.unanswered) > 0:
		return momentOf(b.queue, b.unanswered[0])
	}
	return momentOf(b.queue, b.client.LastRead())
}
