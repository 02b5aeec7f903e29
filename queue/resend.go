package queue

import (
	"context"
	"errors"

	"layover/queue/internal/backlog"
	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/newest"
)

// resendBytes is how much of the retained values ResendRetained holds at once, and adds to one save.
const resendBytes = 1 << 20

// NoteStateLost records that an upstream has lost the retained messages that it has acknowledged so far. Its
// Status has ResendDue from then until ResendRetained has been through them all, across restarts. It does not wait.
func (q *Queue) NoteStateLost(upstream string) {
	q.post(func(c *core) {
		dest := c.table.Destination(upstream)
		dest.Newest.NoteLoss()
		dest.Touch()
	})
}

// ResendRetained queues again, under their first id and time, the retained messages that an upstream has lost. current is
// called on the caller's goroutine with a publisher's topic and the upstream's name for that topic. It returns the topic's
// present retained value as a message for the upstream, or false if there is none to send. A value is queued only if it is the
// one that was last delivered, and is dropped if a newer one comes before it has been sent.
//
// Resends take only the first half of the upstream's share. When that is used, the call returns with ResendDue
// still set, and the next one carries on. Only one call for an upstream may run at a time.
func (q *Queue) ResendRetained(ctx context.Context, upstream string, current func(topic, name string) (Message, bool)) (queued int, err error) {
	for err == nil && q.Status().Upstreams[upstream].ResendDue {
		var count int
		count, err = q.resendPage(ctx, upstream, current)
		queued += count
	}
	if errors.Is(err, ErrFull) {
		return queued, nil
	}
	return queued, err
}

func (q *Queue) resendPage(ctx context.Context, upstream string, current func(topic, name string) (Message, bool)) (int, error) {
	var losses uint64
	page, err := runOnWriter(ctx, q, func(c *core) (newest.Page, error) {
		index := c.table.Destination(upstream).Newest
		losses = index.Losses()
		return index.NextLost()
	})
	if err != nil {
		return 0, err
	}
	var messages []Message
	size := 0
	for _, t := range page.Topics {
		if size >= resendBytes {
			page.Next = t.Name
			break
		}
		if m, ok := current(t.SourceName(), t.Name); ok && m.Topic == t.Name {
			messages, size = append(messages, m), size+m.Size()
		}
	}
	return runAndSave(ctx, q, func(c *core) (queued int, err error) {
		dest := c.table.Destination(upstream)
		if dest.Newest.Losses() != losses {
			return 0, nil // it has lost its state again, and the next page is the first
		}
		for _, m := range messages {
			dest.Newest.ResumeAt(m.Topic)
			resent, err := c.resend(dest, m)
			if err != nil {
				return queued, err
			}
			if resent {
				queued++
			}
		}
		dest.Newest.ResumeAt(page.Next)
		if page.Next == "" {
			dest.Newest.FinishResend()
			dest.Touch()
		}
		return queued, nil
	})
}

// resend reads the topic's record again, since a newer value may have come while the caller looked for this one.
func (c *core) resend(dest *lanes.Destination, m Message) (queued bool, err error) {
	m.Upstream, m.Retain, m.LatestOnly, m.TTL = dest.Name, true, true, 0
	e := &backlog.Entry{Entry: m.entry()}
	r, lost, err := dest.Newest.LostValue(&e.Entry)
	if !lost {
		return false, err
	}
	pending, err := dest.MayHold(r.Lane, r.Seq)
	if err != nil || pending {
		return false, err // the resend for an earlier loss has not gone yet
	}
	if !c.room.AdmitResend(dest, m.Size()) {
		return false, ErrFull
	}
	c.thinner.NoteRules(dest, m.Source.Rules)
	choice, err := c.placer.Choose(dest, m.Lane, &m.Source, m.Topic)
	if err != nil {
		return false, err
	}
	// It keeps its first wall time. Its expiry is what is left now, and so counts from now.
	e.Seq, e.FixedID, e.Received = c.env.TakeSeq(), r.ID, c.env.Time.Arrival(c.nonce, 0)
	e.Received.Wall, e.Received.Basis = r.Received.Wall, r.Received.Basis
	c.enqueue(choice, &m, e, false)
	dest.Newest.NoteResent(m.Topic, r, format.Newest{Seq: e.Seq, Chunk: e.ChunkNumber(), Lane: choice.Lane.Name})
	return true, nil
}
