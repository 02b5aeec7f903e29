package office

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"layover/internal/link"
	"layover/mqtt/broker"
	"layover/queue"
)

// maxUnsaved is how many frames of one connection may wait for the disk.
const maxUnsaved = 64

// intake is the part of a connection that stores the site's messages.
type intake struct {
	receiver *link.Receiver
	// account is used only by the queue's writer goroutine, once the first batch has been submitted.
	account link.Account
	saved   chan savedBatch
	unsaved int // batches
	// unacknowledged counts the messages that are saved, and that no acknowledgement has been sent for.
	unacknowledged int
}

// savedBatch is the queue's answer for a frame.
type savedBatch struct {
	batch                      *link.Batch
	messages, stored, rejected int
	err                        error
}

func (c *connection) accountChange() queue.Change {
	return queue.Change{Key: accountKey(c.peer.Name, c.linkID), Value: c.intake.account.Encode()}
}

// receive unpacks a frame and submits its content to the queue. It waits for one of the office's unpacking slots, and also
// while the disk is behind.
func (c *connection) receive(frame link.Frame) error {
	o := c.office
	select {
	case o.unpacking <- struct{}{}:
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
	defer func() { <-o.unpacking }()
	err := o.Queue.Admit(c.ctx)
	if err != nil {
		return err
	}
	batch, err := c.intake.receiver.Unpack(c.ctx, frame)
	switch {
	case errors.Is(err, link.ErrProtocol):
		return err
	case err != nil:
		return storeFailure(err)
	case batch != nil:
		c.submit(batch)
	}
	if begin, ok := frame.(*link.Begin); ok {
		c.holdUnlessRoomFor(begin, 0)
	}
	return nil
}

// submit saves a batch's messages together with the receipt for them.
func (c *connection) submit(batch *link.Batch) {
	// A reload may come while the messages are routed, so the office must have an upstream both before and after that.
	hadUpstream := len(c.office.Upstreams()) > 0
	hasUpstream := sync.OnceValue(func() bool { return hadUpstream && len(c.office.Upstreams()) > 0 })
	d := decision{connection: c, batch: batch, hasUpstream: hasUpstream, reserved: shares{}}
	result := savedBatch{batch: batch, messages: len(batch.Messages)}
	c.intake.unsaved++
	c.peer.Relay(broker.Relay{
		Messages: relayed(batch.Messages),
		Admit:    d.admit,
		Decided: func() {
			batch.Seal()
			batch.Messages, result.stored, result.rejected = nil, d.stored, d.rejected
		},
		Records: func(through int) []queue.Change {
			c.intake.account = c.intake.account.Record(batch, through)
			changes := slices.Concat(batch.Changes, []queue.Change{c.accountChange()})
			batch.Changes = nil
			return changes
		},
		Done: func(err error) {
			c.office.room.release(d.reserved)
			result.err = err
			c.intake.saved <- result // never blocks: the channel has room for maxUnsaved results
		},
	})
	if d.rejected > 0 {
		c.log.Warn().Int("messages", d.rejected).Str("topic", d.rejectedTopic).Str("reason", d.reason).Msg("refused messages from a site, which parks them")
	}
	if d.unwanted != "" {
		c.holdUnwanted(d.unwanted)
	}
}

func relayed(messages []link.Message) []broker.Relayed {
	all := make([]broker.Relayed, len(messages))
	for i := range messages {
		m := &messages[i]
		all[i] = broker.Relayed{
			Topic: m.Topic, Payload: m.Payload, Properties: m.Properties, Retain: m.Retain, Expiry: m.Expiry, ExtraCopy: m.ExtraCopy,
			ID: m.ID(), Serial: m.Serial(), Received: time.UnixMilli(m.Time), ReceivedUncertain: m.TimeUncertain,
		}
	}
	return all
}

// decision gives each message of a batch its outcome.
type decision struct {
	*connection
	batch       *link.Batch
	hasUpstream func() bool
	reserved    shares

	stored, rejected int
	// rejectedTopic and reason describe the last message that was rejected. unwanted is the topic of the last message that
	// nobody would receive.
	rejectedTopic, reason string
	unwanted              string
}

func (d *decision) admit(i int, offer broker.Offer) bool {
	m := &d.batch.Messages[i]
	var outcome link.Outcome
	switch {
	case !d.batch.Refused(i):
		outcome = d.outcomeOf(m, offer)
	case d.batch.Asks(i) && offer.Fault == nil && d.isUnwanted(offer):
		outcome = d.deferUnwanted(m)
	default:
		outcome = d.batch.Outcome(i)
	}
	switch outcome.Verdict {
	case link.Accepted:
		d.stored++
		return true
	case link.Rejected:
		d.rejected, d.rejectedTopic, d.reason = d.rejected+1, excerpt(m.Topic), outcome.Reason
	default:
	}
	d.batch.Refuse(i, outcome)
	return false
}

func (d *decision) isUnwanted(offer broker.Offer) bool { return !d.hasUpstream() && !offer.Subscribed }

func (d *decision) deferUnwanted(m *link.Message) link.Outcome {
	d.unwanted = m.Topic
	return link.Outcome{Verdict: link.Later, Reason: "nothing at the office subscribes to its topic"}
}

func (d *decision) outcomeOf(m *link.Message, offer broker.Offer) link.Outcome {
	switch {
	case !d.credit.allows(m.Raised):
		return link.Outcome{Verdict: link.Again}
	case offer.Fault != nil:
		return link.Outcome{Verdict: link.Rejected, Reason: offer.Fault.Error()}
	case d.isUnwanted(offer):
		return d.deferUnwanted(m)
	}
	var buffer [4]claim
	n := needOf(offer, m.Raised, buffer[:0])
	lacking, never := d.office.room.reserve(n, d.peer.Name, d.reserved)
	switch {
	case never:
		return link.Outcome{Verdict: link.Rejected, Reason: "it is larger than the office has room for; raise queue.max_size there"}
	case lacking != "":
		d.holdForRoom(n, lacking)
		return link.Outcome{Verdict: link.Again}
	}
	return link.Outcome{}
}

func (c *connection) noteSaved(saved savedBatch) error {
	if saved.err != nil {
		return storeFailure(saved.err)
	}
	in, now := &c.intake, time.Now()
	in.receiver.Stored(saved.batch, now)
	in.unsaved, in.unacknowledged = in.unsaved-1, in.unacknowledged+saved.messages
	c.office.locked(func() {
		counts := &c.site.Counts
		counts.Messages, counts.Rejected = counts.Messages+uint64(saved.stored), counts.Rejected+uint64(saved.rejected)
		c.site.Backlog.Pending -= min(c.site.Backlog.Pending, uint64(saved.stored+saved.rejected))
		if now.Sub(c.savedAt) >= saveInterval {
			c.savedAt = now
			c.addCounts()
			c.office.save(c.site)
		}
	})
	if in.unacknowledged > link.MaxInFlight {
		return fmt.Errorf("%w: more than %d messages are in flight", link.ErrProtocol, link.MaxInFlight)
	}
	return nil
}
