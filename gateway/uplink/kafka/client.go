package kafka

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"layover/gateway/uplink"
	"layover/gateway/uplink/batch"
	"layover/gateway/uplink/dial"
	"layover/internal/buildtime"
	"layover/queue"
)

// client is the batch.Client for one seed. It lends each request a producer of its own.
type client struct {
	cluster
	clock dial.Clock
	// sent is set once records have been sent. After that, the batch driver pings only to learn whether a message or the
	// cluster was to blame for a silence.
	sent atomic.Bool

	mutex sync.Mutex
	idle  []*producer // the most recently used is last
}

// Ping checks that the cluster answers. Until records have been sent, one broker is enough. After that every broker must
// answer, because a successful ping lets a message be blamed for a hang-up or a silence, and the broker that is down may be
// the leader of that message's partition.
func (c *client) Ping(ctx context.Context) error {
	p, err := c.borrow(ctx)
	if err != nil {
		return err
	}
	err = p.ping(ctx)
	if err == nil && c.sent.Load() {
		err = p.pingAll(ctx)
	}
	c.giveBack(p, err == nil && ctx.Err() == nil)
	return err
}

func (c *client) Send(ctx context.Context, messages []queue.Delivery) error {
	records, err := c.records(messages)
	if err != nil {
		return err
	}
	p, err := c.borrow(ctx)
	if err != nil {
		return err
	}
	c.sent.Store(true)
	if len(messages) == 1 && messages[0].Repeat {
		// The driver may be trying a suspect message on its own, so give up as soon as the connection breaks. Retries by
		// franz-go would tie up one of the driver's request slots, to avoid repeating a message that is already a repeat.
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		p.setOnBreak(cancel)
	}
	results := p.produce(ctx, records)
	p.setOnBreak(nil)

	err = c.outcome(records, results, p.takeTrouble())
	// Reuse the producer only after success, or a refusal with no problem code. After anything else its view of the cluster,
	// or of its sequence numbers, may be wrong.
	refusal, refused := errors.AsType[*batch.Refusal](err)
	c.giveBack(p, ctx.Err() == nil && (err == nil || refused && refusal.Code == ""))
	if err == nil {
		return nil
	}
	taken := make([]bool, len(results))
	for i, result := range results {
		taken[i] = result == nil
	}
	return &batch.Partial{Taken: taken, Err: err}
}

// records gives each message's record, or a *batch.Unfit if some can have none.
func (c *client) records(messages []queue.Delivery) ([]*kgo.Record, error) {
	records, unfit := make([]*kgo.Record, len(messages)), map[int]queue.Outcome{}
	now := c.timestamp()
	for i := range messages {
		record, err := c.options.record(&messages[i])
		if err != nil {
			unfit[i] = queue.Outcome{Verdict: queue.Rejected, Reason: uplink.Excerpt(err.Error())}
			continue
		}
		record.Timestamp, records[i] = now, record
	}
	if len(unfit) > 0 {
		return nil, &batch.Unfit{Outcomes: unfit}
	}
	return records, nil
}

// timestamp gives the time to put on records. That is the present and not the receive time, because the topic's retention
// could delete an old backlog as soon as it arrived. A clock that is behind would have the same effect. So if the clock
// looks behind, records get Kafka's value for no timestamp, and retention then goes by the broker's clock.
func (c *client) timestamp() time.Time {
	const none = -1
	now, trusted := c.clock()
	if trusted {
		return now
	}
	if status := c.options.Queue.Status(); !status.ClockTrusted && (!now.After(status.TimeFloor) || now.Before(buildtime.Time())) {
		return time.UnixMilli(none)
	}
	return now
}

// borrow gives an idle producer, or a new one. It prefers the one that was used last, so that live traffic keeps to one
// producer and the others expire.
func (c *client) borrow(ctx context.Context) (p *producer, err error) {
	c.mutex.Lock()
	if last := len(c.idle) - 1; last >= 0 {
		p = c.idle[last]
		c.idle = slices.Delete(c.idle, last, last+1)
		p.expiry.Stop()
	}
	c.mutex.Unlock()
	if p == nil {
		p, err = c.newProducer()
	}
	if err != nil {
		return nil, err
	}
	p.takeTrouble() // errors from while it was idle say nothing about this request
	batch.Watch(ctx, p.conns)
	return p, nil
}

func (c *client) giveBack(p *producer, sound bool) {
	if !sound || p.isAborted() || len(p.topics) > maxTopics {
		p.close()
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.idle = append(c.idle, p)
	p.expiry = time.AfterFunc(idleLimit, func() { c.closeIdle(func(other *producer) bool { return other == p }) })
}

func (c *client) Close() { c.closeIdle(func(*producer) bool { return true }) }

func (c *client) closeIdle(chosen func(*producer) bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.idle = slices.DeleteFunc(c.idle, func(p *producer) bool {
		if !chosen(p) {
			return false
		}
		p.expiry.Stop()
		p.close()
		return true
	})
}
