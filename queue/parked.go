package queue

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"layover/queue/internal/backlog"
	"layover/queue/internal/boottime"
	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/overlay"
)

// ParkReason says why a message was set aside.
type ParkReason = format.ParkReason

const (
	// ParkedRejected: the upstream will not take this message.
	ParkedRejected = format.ParkedRejected
	// ParkedExhausted: it failed MaxAttempts times while others got through.
	ParkedExhausted = format.ParkedExhausted
)

// ParkedRef names a parked message.
type ParkedRef struct {
	Upstream string
	Seq      uint64
}

// Parked is a message that stays aside until someone retries, amends or discards it.
type Parked struct {
	Stored
	Ref       ParkedRef
	Reason    ParkReason
	LastError string
	// Outdated is set on a retained message when a newer one has been queued on its topic.
	Outdated bool
	// Mark tells when the message was parked: it is below a result of ParkedMark only if that call came after the parking.
	Mark uint64
}

// Amendment is what replaces a parked message.
type Amendment struct {
	Topic      string
	Payload    []byte
	Properties []byte
}

// Parked visits an upstream's parked messages, oldest first. It reads a page at a time, so visit may call
// the queue; a message that visit retries is not met again. It stops at visit's first error, and returns it.
func (q *Queue) Parked(ctx context.Context, upstream string, visit func(Parked) error) error {
	var from, end uint64
	return readPages(ctx, q, visit, func(c *core) (items []Parked, more bool, err error) {
		dest, err := c.existing(upstream)
		if err != nil {
			return nil, false, err
		}
		end = cmp.Or(end, c.env.Meta.NextSeq)
		page, err := c.env.View.Scan(dest.ID.ParkedKey(from), dest.ID.ParkedKey(end), overlay.PageRecords)
		for _, record := range page.Records {
			r, err := format.DecodeParked(record.Value)
			if err != nil {
				return nil, false, err
			}
			parked, err := describeParked(c.env.Time, dest, r)
			if err != nil {
				return nil, false, err
			}
			items, from = append(items, parked), r.Seq+1
		}
		return items, page.More, err
	})
}

// ParkedMark returns a number to compare with Parked.Mark, which tells messages that are parked now from those parked later.
// Sequence numbers cannot do that, since an old message may be parked after a newer one.
func (q *Queue) ParkedMark(ctx context.Context) (uint64, error) {
	return runOnWriter(ctx, q, func(c *core) (uint64, error) { return c.table.ParkedMark(), nil })
}

// ParkedAt reads one parked message.
func (q *Queue) ParkedAt(ctx context.Context, ref ParkedRef) (Parked, error) {
	return runOnWriter(ctx, q, func(c *core) (Parked, error) {
		dest, record, err := c.readParked(ref)
		if err != nil {
			return Parked{}, err
		}
		return describeParked(c.env.Time, dest, record)
	})
}

func describeParked(clock *boottime.Keeper, dest *lanes.Destination, r *format.Parked) (Parked, error) {
	age, err := clock.Age(r.Received.At)
	parked := Parked{
		Stored: storedOf(messageOf(&r.Entry, dest.Name, r.Lane, r.Priority), &r.Entry, r.Received, age),
		Ref:    ParkedRef{Upstream: dest.Name, Seq: r.Seq}, Reason: r.Reason, LastError: r.LastError, Mark: r.Mark,
	}
	if err == nil && r.Retain {
		var newestSeq uint64
		newestSeq, err = dest.Newest.NewestSeq(&r.Entry)
		parked.Outdated = newestSeq > r.Seq
	}
	return parked, err
}

// Retry puts a parked message at its lane's tail, with the same id and no TTL. It loses its retain flag
// if a newer retained message has been queued on its topic.
func (q *Queue) Retry(ctx context.Context, ref ParkedRef) error {
	_, err := runAndSave(ctx, q, func(c *core) (string, error) { return c.requeue(ref, nil) })
	return err
}

// Amend is Retry with other content, and so a new id, which it returns.
func (q *Queue) Amend(ctx context.Context, ref ParkedRef, amendment Amendment) (id string, err error) {
	return runAndSave(ctx, q, func(c *core) (string, error) { return c.requeue(ref, &amendment) })
}

// RetryAll is Retry for many messages, in as few saves as the read budget allows. It skips those that are no longer parked.
func (q *Queue) RetryAll(ctx context.Context, refs []ParkedRef) (retried int, err error) {
	return q.eachParked(ctx, refs, func(c *core, ref ParkedRef) error {
		_, err := c.requeue(ref, nil)
		return err
	})
}

// DiscardAll is Discard for many messages, in as few saves as the read budget allows. It skips those that are no longer parked.
func (q *Queue) DiscardAll(ctx context.Context, refs []ParkedRef) (discarded int, err error) {
	return q.eachParked(ctx, refs, (*core).discard)
}

// eachParked takes as many turns as it needs to keep each one short.
func (q *Queue) eachParked(ctx context.Context, refs []ParkedRef, change func(*core, ParkedRef) error) (changed int, err error) {
	for len(refs) > 0 {
		var count int
		count, err = runAndSave(ctx, q, func(c *core) (count int, err error) {
			c.env.ResetReadBudget()
			for ; len(refs) > 0 && !c.env.ReadBudgetSpent(); refs = refs[1:] {
				if err := change(c, refs[0]); err == nil {
					count++
				} else if !errors.Is(err, ErrNotFound) {
					return count, err
				}
			}
			return count, nil
		})
		changed += count
		if err != nil {
			break
		}
	}
	return changed, err
}

// Discard removes a parked message for good.
func (q *Queue) Discard(ctx context.Context, ref ParkedRef) error {
	_, err := runAndSave(ctx, q, func(c *core) (struct{}, error) { return struct{}{}, c.discard(ref) })
	return err
}

func (c *core) readParked(ref ParkedRef) (*lanes.Destination, *format.Parked, error) {
	dest, err := c.existing(ref.Upstream)
	if err != nil {
		return nil, nil, err
	}
	parked, err := dest.Parked(ref.Seq)
	if parked == nil && err == nil {
		err = ErrNotFound
	}
	return dest, parked, err
}

func (c *core) discard(ref ParkedRef) error {
	dest, parked, err := c.readParked(ref)
	if err == nil {
		dest.DropParked(parked, DroppedDiscarded)
	}
	return err
}

// requeue is Retry, or Amend if there is an amendment.
func (c *core) requeue(ref ParkedRef, amendment *Amendment) (id string, err error) {
	dest, parked, err := c.readParked(ref)
	if err != nil {
		return "", err
	}
	l, err := dest.Lane(parked.Lane)
	if err != nil {
		return "", err
	}
	e := &backlog.Entry{Entry: parked.Entry}
	e.FixedID, e.TTL, e.LatestOnly, e.Live = parked.ID(), 0, false, false
	e.ParkedFor, _, _ = strings.Cut(parked.LastError, ": ")
	if amendment != nil {
		e.Topic, e.Payload, e.Properties = amendment.Topic, amendment.Payload, amendment.Properties
		e.FixedID, e.ParkedFor, e.Received.Nonce, e.ExtraCopy = "", "", c.nonce, false
	}
	if e.Retain {
		newestSeq, err := dest.Newest.NewestSeq(&e.Entry)
		if err != nil {
			return "", err
		}
		e.Retain = newestSeq <= parked.Seq
	}
	e.Seq = c.env.TakeSeq()
	e.SetSerial(parked.Serial()) // an amendment has a new id, and so a new serial
	placing := lanes.Placing{Priority: parked.Priority, ExpiryDue: c.expiry.FirstDue(&e.Entry)}
	if l.Record.Count > 0 {
		placing.Priority = l.Record.Priority
	}
	if amendment != nil {
		dest.DropParked(parked, DroppedAmended)
		l.Accept(e, placing)
	} else {
		l.Requeue(parked, e, placing)
	}
	return e.ID(), nil
}
