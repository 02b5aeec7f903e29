package queue

import (
	"context"
	"time"

	"layover/queue/internal/boottime"
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/lanes"
	"layover/queue/internal/overlay"
)

// LaneInfo describes a lane that holds something.
type LaneInfo struct {
	Upstream, Name  string
	Priority        int
	Messages, Bytes uint64
	// Age is that of its oldest message.
	Age      Age
	InFlight int
	// Failures is how often its first message has failed in a row. Attempts is how many failures count toward MaxAttempts.
	Failures, Attempts uint64
	LastError          string
	// Waiting is set while the lane backs off, and RetryIn is how much of the backoff is left.
	Waiting bool
	RetryIn time.Duration
}

// Stored is a message as it waits in the queue.
type Stored struct {
	Message
	ID            string
	Time          time.Time
	TimeUncertain bool
	// Serial is Delivery.Serial, or zero if that follows from the ID alone.
	Serial uint32
	// Age is what counts against its TTL and Expiry.
	Age Age
	// PayloadSize is the payload's length. A Local message's Payload is left out from 2 KiB up.
	PayloadSize int
}

// Size is what the message counts for, with or without its Payload.
func (s *Stored) Size() int {
	return s.Message.Size() - len(s.Payload) + max(s.PayloadSize, len(s.Payload))
}

func storedOf(m Message, e *format.Entry, received format.Arrival, age Age) Stored {
	serial := e.FixedSerial
	if _, _, numbered := SplitID(e.ID()); !numbered {
		serial = e.Serial()
	}
	return Stored{
		Message: m, ID: e.ID(), Serial: serial, Age: age, PayloadSize: len(e.Payload) + e.Blob.Size,
		Time: time.UnixMilli(received.Wall), TimeUncertain: received.Basis != format.TimeCertain,
	}
}

// Lanes visits a destination's lanes by name, as of the last save. Like all the visiting methods it reads a
// page at a time, so visit may call the queue, and it stops at visit's first error and returns that.
func (q *Queue) Lanes(ctx context.Context, upstream string, visit func(LaneInfo) error) error {
	return q.listLanes(ctx, upstream, format.SpaceLane, visit)
}

// WaitingLanes visits only the lanes that are backing off, the soonest due first, and reads no others.
func (q *Queue) WaitingLanes(ctx context.Context, upstream string, visit func(LaneInfo) error) error {
	return q.listLanes(ctx, upstream, format.SpaceWaiting, visit)
}

func (q *Queue) listLanes(ctx context.Context, upstream string, space byte, visit func(LaneInfo) error) error {
	var from []byte
	return readPages(ctx, q, visit, func(c *core) (items []LaneInfo, more bool, err error) {
		dest, err := c.existing(upstream)
		if err != nil {
			return nil, false, err
		}
		prefix := dest.ID.Prefix(space)
		if from == nil {
			from = prefix
		}
		page, err := c.env.View.Scan(from, kv.PrefixEnd(prefix), overlay.PageRecords)
		for _, record := range page.Records {
			from = kv.Successor(record.Key)
			name, value := format.LaneNameOf(record.Key), record.Value
			if space == format.SpaceWaiting {
				name, value = format.DecodeLaneName(value), nil
			}
			info, err := describeLane(c.env.Time, dest, name, value)
			if err != nil {
				return nil, false, err
			}
			if info.Messages > 0 {
				items = append(items, info)
			}
		}
		return items, page.More, err
	})
}

// Lane describes one lane. One that holds nothing has no Messages.
func (q *Queue) Lane(ctx context.Context, upstream, name string) (LaneInfo, error) {
	return runOnWriter(ctx, q, func(c *core) (LaneInfo, error) {
		dest, err := c.existing(upstream)
		if err != nil {
			return LaneInfo{}, err
		}
		return describeLane(c.env.Time, dest, name, nil)
	})
}

// describeLane does not bring the lane into the cache. stored is the lane's record, or nil if the caller has not read it.
func describeLane(clock *boottime.Keeper, dest *lanes.Destination, name string, stored []byte) (LaneInfo, error) {
	r, inFlight, err := dest.Peek(name, stored)
	info := LaneInfo{
		Upstream: dest.Name, Name: name, Priority: r.Priority, Messages: r.Count, Bytes: r.Bytes, InFlight: inFlight,
		Failures: r.Retry.Failures, Attempts: r.Retry.Attempts, LastError: r.Retry.LastError,
		Waiting: r.Due != 0, RetryIn: boottime.Elapsed(clock.Now().Run, r.Due),
	}
	if err == nil && r.Count > 0 {
		info.Age, err = clock.Age(r.Oldest)
	}
	return info, err
}

// Oldest is the age of a destination's oldest message, or zero if it has none. It reads only the front of each
// index, so among thousands of waiting lanes it may miss the very oldest.
func (q *Queue) Oldest(ctx context.Context, upstream string) (Age, error) {
	return runOnWriter(ctx, q, func(c *core) (Age, error) {
		dest, err := c.existing(upstream)
		if err != nil {
			return Age{}, err
		}
		c.env.ResetReadBudget()
		oldest, err := dest.Oldest()
		if err != nil {
			return Age{}, err
		}
		return c.env.Time.Age(oldest)
	})
}
