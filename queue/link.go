package queue

import (
	"context"
	"sync/atomic"

	"layover/queue/internal/backlog"
	"layover/queue/internal/lanes"
)

// LinkOptions describe what a consumer can carry.
type LinkOptions struct {
	// Lanes is how many lanes may be in flight at once; zero is any number.
	Lanes int
	// LaneWindow is how many messages of one lane may be in flight; zero is any number.
	LaneWindow int
	// Lane is the one lane that a link to Local serves.
	Lane string
	// StreamPayloads lets a link to Local be given a Blob in place of a large payload.
	StreamPayloads bool
}

// Budget bounds one Take.
type Budget struct {
	Messages int
	// Bytes is by Message.Size. A batch ends before the message that would pass it, unless that is its first.
	Bytes int
	// RaisedOnly takes only from lanes whose priority is above zero.
	RaisedOnly bool
	// Busy also takes only from those lanes, for a consumer that has enough ordinary messages for now. Unlike RaisedOnly, it
	// does not count as an outage, so it drops no live messages.
	Busy bool
	// Except names lanes to leave alone. A link to Local ignores it.
	Except []string
	// AcceptedFirst puts lanes whose last message was accepted ahead of the others of their priority, the most recently
	// accepted first. It keeps them flowing while many lanes hold bad messages. In every second batch they are followed by the
	// lane whose next message is the newest, so that a device that has just begun to publish gets a chance too.
	AcceptedFirst bool
	// Into is memory for the batch, such as an earlier batch that the consumer has finished with.
	Into []Delivery
}

// Link is a consumer's hold on a destination: one connection, or one request slot. A destination may have
// several. A lane with anything in flight is leased to one link, which gets its messages in order and
// must send them in that order.
//
// One goroutine at a time calls Take; Settle and Close may be called from any.
type Link struct {
	queue   *Queue
	options LinkOptions
	replies chan []Delivery // one for each request; nil when it was withdrawn
	closed  atomic.Bool

	linkState // belongs to the writer
}

// Attach opens a link to a destination. Attach when the other side can be reached, and Close when it no
// longer can. A new link to a Local lane gets nothing until the previous one is closed or fully settled.
func (q *Queue) Attach(upstream string, options LinkOptions) *Link {
	link := &Link{queue: q, options: options, replies: make(chan []Delivery, 1)}
	link.holder = lanes.Holder{MaxLanes: options.Lanes, MaxInFlight: options.LaneWindow}
	q.post(func(c *core) { c.dispatcher.attach(link, upstream) })
	return link
}

// Take waits for messages to send. They and their in-flight mark are on disk when it returns. It returns
// either a batch, which the caller must settle or close the link on, or ErrClosed or the context's error.
func (l *Link) Take(ctx context.Context, budget Budget) ([]Delivery, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if !l.request(budget) {
		return nil, ErrClosed
	}
	cancelled := ctx.Done()
	for {
		select {
		case batch := <-l.replies:
			if batch != nil {
				return batch, nil
			}
			if cancelled == nil && ctx.Err() != nil {
				return nil, ctx.Err()
			}
			return nil, ErrClosed
		case <-cancelled:
			cancelled = nil
			l.queue.post(func(c *core) { c.dispatcher.withdraw(l) })
		case <-l.queue.stopped:
			return nil, ErrClosed
		}
	}
}

func (l *Link) request(budget Budget) bool {
	return !l.closed.Load() && l.queue.push(command{action: func(c *core) { c.dispatcher.request(l, budget) }, taker: l}, 0, true)
}

// Settle reports what became of a delivery, and does not wait. Outcomes may come in any order; each takes
// effect when all before it in its lane have. After a Retry, Later or Unsent, the lane's later messages
// are sent again whatever their own outcomes, once every one of them is settled. A second outcome for the
// same delivery, or one after Close, is ignored.
func (l *Link) Settle(delivery *Delivery, outcome Outcome) {
	l.SettleAll([]*Delivery{delivery}, outcome)
}

// SettleAll is Settle for deliveries that have the same outcome.
func (l *Link) SettleAll(deliveries []*Delivery, outcome Outcome) {
	type sending struct {
		lane       *lanes.Lane
		entry      *backlog.Entry
		sendNumber uint32
	}
	sent := make([]sending, 0, len(deliveries))
	for _, d := range deliveries {
		if d.lane != nil { // or Take did not return it
			sent = append(sent, sending{d.lane, d.entry, d.sendNumber})
		}
	}
	// However many they are, acknowledgements can wait for the next Take, so that a drain syncs once for each batch.
	l.queue.push(command{action: func(*core) {
		for _, s := range sent {
			s.lane.Settle(&l.holder, s.entry, s.sendNumber, outcome)
		}
	}}, 0, outcome.Verdict == Done || outcome.Verdict == Unheard)
}

// Close settles whatever is still out as Unsent, and ends a waiting Take. It does not wait.
func (l *Link) Close() {
	if l.closed.CompareAndSwap(false, true) {
		l.queue.post(func(c *core) { c.dispatcher.detach(l) })
	}
}
