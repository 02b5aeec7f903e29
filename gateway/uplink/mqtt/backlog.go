package mqtt

import (
	"cmp"
	"sync"
	"time"

	"layover/mqtt/client"
	"layover/mqtt/wire"
	"layover/queue"
)

// longestCatchUp is when the upstream's backlog is taken to be over, whatever the signs. Otherwise a live
// stream that looks like one would be taken for old for ever.
const longestCatchUp = 10 * time.Minute

// unpacedRate is the least rate at which a broker that sets no limit is taken to send a backlog.
const unpacedRate = 200

// backlog tracks whether what comes down a connection may have waited at the upstream. MQTT neither dates a
// message nor marks the end of those that a session held, so while there may be any, it pings at intervals and
// looks at what came before each answer. It is safe for concurrent use.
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
	// total counts the messages that need an answer. A broker paces no others, so a steady stream of those is
	// live. unanswered has their times of arrival, oldest first, and answered counts the rest.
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
	// length is how long messages had gathered when it began.
	length time.Duration
	// leastRate is the fewest messages between two pings that can be a sign of a backlog.
	leastRate int
	// These are as of the last ping's answer.
	pings, total, mostInFlight, mostPerPing int
}

// continues judges the answer to a ping: how many messages the upstream had in flight when it read that ping,
// and how many it has sent in all.
//
// A broker with a backlog keeps as many in flight as it may, which the first answers show. One that paces itself,
// as AWS does, or is slow to read its own store, keeps up its rate instead. But so does a live stream, so the rate
// counts for no longer than the outage lasted.
func (c *catchUp) continues(inFlight, total int, elapsed time.Duration) bool {
	recent := total - c.total
	c.pings, c.total = c.pings+1, total
	c.mostInFlight, c.mostPerPing = max(c.mostInFlight, inFlight), max(c.mostPerPing, recent)
	windowFull := 4*inFlight > 3*c.mostInFlight
	rateKept := recent >= c.leastRate && 2*recent > c.mostPerPing && elapsed < c.length
	return c.pings == 1 || elapsed < longestCatchUp && (windowFull || rateKept)
}

// afterOutage is called before anything is read.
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

// acknowledge answers the oldest message. If that was kept waiting for long, so were any behind it at the upstream.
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

// caughtUp is a moment before which all that was published has been acknowledged, or zero.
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
