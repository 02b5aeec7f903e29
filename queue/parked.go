package queue

import (
	"context"
	"time"
)

// ParkReason says why a message was set aside.
type ParkReason string

const (
	// ParkedRejected: the upstream will not take this message.
	ParkedRejected ParkReason = "rejected"
	// ParkedExhausted: it failed MaxAttempts times while others got through.
	ParkedExhausted ParkReason = "exhausted"
)

// ParkedRef names a parked message.
type ParkedRef struct {
	Upstream string
	Seq      uint64
}

// Parked is a message that stays aside until someone retries, amends or discards it.
type Parked struct {
	Message
	Ref           ParkedRef
	ID            string
	Time          time.Time
	TimeUncertain bool
	Reason        ParkReason
	LastError     string
}

// Amendment is what replaces a parked message.
type Amendment struct {
	Topic      string
	Payload    []byte
	Properties []byte
}

// parkedRecord is a parked message as it is stored.
type parkedRecord struct {
	entry
	reason    ParkReason
	lastError string
}

func (r *parkedRecord) encode() []byte {
	value := newEncoder(r.Size() + len(r.Lane) + len(r.lastError) + 2*Overhead)
	value.string(r.Lane)
	value.int(int64(r.Priority))
	value.string(string(r.reason))
	value.string(r.lastError)
	r.entry.encode(&value, &entry{})
	return value
}

func (r *parkedRecord) decode(value []byte) error {
	d := newDecoder(value)
	r.Lane, r.Priority, r.reason, r.lastError = d.string(), int(d.int()), ParkReason(d.string()), d.string()
	r.entry.decode(&d, &entry{})
	return d.err
}

func (c *core) park(l *lane, e *entry) {
	record := parkedRecord{entry: *e, reason: ParkedRejected, lastError: e.outcome.Reason}
	if e.outcome.Verdict == exhausted {
		record.reason = ParkedExhausted
	}
	record.Lane, record.Priority, record.received, record.indexed = l.name, l.priority, e.sent, false
	c.view.put(l.dest.parkedKey(e.seq), record.encode())
	l.dest.ledger.Parked++
	l.dest.ledger.ParkedBytes += uint64(e.Size())
}

// Parked visits an upstream's parked messages, oldest first. It reads a page at a time, so visit may call
// the queue. It stops at visit's first error, and returns it.
func (q *Queue) Parked(ctx context.Context, upstream string, visit func(Parked) error) error {
	for from := uint64(0); ; {
		page, err := ask(ctx, q, func(c *core) (Page, error) {
			dest := c.destination(upstream)
			return c.view.scan(dest.parkedKey(from), prefixEnd(dest.key(spaceParked, 0)), pageRecords)
		})
		if err != nil {
			return err
		}
		for _, stored := range page.Records {
			var r parkedRecord
			if err := r.decode(stored.Value); err != nil {
				return err
			}
			r.Upstream, from = upstream, r.seq+1
			err := visit(Parked{
				Message: r.Message, Ref: ParkedRef{Upstream: upstream, Seq: r.seq}, ID: r.id(),
				Time: time.UnixMilli(r.received.wall), TimeUncertain: r.received.basis != timeCertain,
				Reason: r.reason, LastError: r.lastError,
			})
			if err != nil {
				return err
			}
		}
		if !page.More {
			return nil
		}
	}
}

// Retry puts a parked message at its lane's tail, with the same id and no TTL. It loses its retain flag
// if a newer retained message has been queued on its topic.
func (q *Queue) Retry(ctx context.Context, ref ParkedRef) error {
	_, err := order(ctx, q, func(c *core) (string, error) { return c.requeue(ref, nil) })
	return err
}

// Amend is Retry with other content, and so a new id, which it returns.
func (q *Queue) Amend(ctx context.Context, ref ParkedRef, amendment Amendment) (id string, err error) {
	return order(ctx, q, func(c *core) (string, error) { return c.requeue(ref, &amendment) })
}

// Discard removes a parked message for good.
func (q *Queue) Discard(ctx context.Context, ref ParkedRef) error {
	_, err := order(ctx, q, func(c *core) (struct{}, error) { return struct{}{}, c.discard(ref) })
	return err
}

func (c *core) readParked(ref ParkedRef) (*destination, *parkedRecord, error) {
	dest := c.destination(ref.Upstream)
	value, found, err := c.view.get(dest.parkedKey(ref.Seq))
	if err != nil {
		return nil, nil, err
	}
	if !found {
		return nil, nil, ErrNotFound
	}
	record := &parkedRecord{}
	return dest, record, record.decode(value)
}

func (c *core) unpark(dest *destination, record *parkedRecord) {
	c.view.change(Change{Key: dest.parkedKey(record.seq), Delete: true, Freed: record.Size()})
	dest.ledger.Parked--
	dest.ledger.ParkedBytes -= uint64(record.Size())
	dest.dirty = true
	c.forget(dest, &record.entry)
}

func (c *core) discard(ref ParkedRef) error {
	dest, record, err := c.readParked(ref)
	if err != nil {
		return err
	}
	c.unpark(dest, record)
	dest.ledger.Dropped[DroppedDiscarded]++
	return nil
}

func (c *core) requeue(ref ParkedRef, amendment *Amendment) (id string, err error) {
	dest, record, err := c.readParked(ref)
	if err != nil {
		return "", err
	}
	l, err := c.lane(dest, record.Lane)
	if err != nil {
		return "", err
	}
	e := &entry{Message: record.Message, seq: c.meta.nextSeq, received: record.received, fixedID: record.id()}
	e.TTL, e.LatestOnly = 0, false
	if l.count > 0 {
		e.Priority = l.priority
	}
	if amendment != nil {
		e.Topic, e.Payload, e.Properties = amendment.Topic, amendment.Payload, amendment.Properties
		e.fixedID, e.received.nonce = "", c.nonce
	}
	if e.Retain {
		newest, err := c.newestSeq(dest, &e.Message)
		if err != nil {
			return "", err
		}
		e.Retain = newest <= record.seq
	}
	c.meta.nextSeq++
	c.unpark(dest, record)
	if amendment != nil {
		dest.ledger.Dropped[DroppedAmended]++
		dest.ledger.Accepted++
	}
	c.enqueue(l, e)
	return e.id(), nil
}
