package queue

import (
	"context"

	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/newest"
)

// An upstream keeps whichever retained message of a topic it receives last. So an older one loses its retain flag if it
// is imported or retried after a newer one, or waits in another lane. Package newest has the records for this.

// NoteRetained records that an upstream has just been given a retained value by somebody else, so that no import
// or retry of an older one replaces it. The message needs its Upstream, Topic and Source.Topic. It does not wait.
func (q *Queue) NoteRetained(m Message) {
	q.post(func(c *core) {
		dest := c.table.Destination(m.Upstream)
		r, err := dest.Newest.Retained(m.Topic)
		pending := false
		if err == nil {
			pending, err = dest.MayHold(r.Lane, r.Seq)
		}
		switch {
		case err != nil:
			c.env.ReadFailed(err)
		case pending: // our own message is on its way, and will land later
		default:
			dest.Newest.NoteForeign(m.Topic, m.Source.Topic, c.env.Time.Arrival(c.nonce, 0))
			dest.Touch()
		}
	})
}

// AdoptRetained tells the queue of retained values that may have been delivered before it kept records of them.
// Each message needs its Upstream, Topic and Source.Topic. They count as received now, so that no import of an
// older value replaces them. A topic that has a record keeps it.
func (q *Queue) AdoptRetained(ctx context.Context, messages []Message) error {
	_, err := runAndSave(ctx, q, func(c *core) (struct{}, error) {
		for _, m := range messages {
			dest := c.table.Destination(m.Upstream)
			adopted, err := dest.Newest.Adopt(m.Topic, m.Source.Topic, c.env.Time.Arrival(c.nonce, 0))
			if err != nil {
				return struct{}{}, err
			}
			if adopted {
				dest.Touch()
			}
		}
		return struct{}{}, nil
	})
	return err
}

// checkImport clears the retain flag of each imported message that is not known to be its topic's newest, and
// reports whether there was one.
func checkImport(table *lanes.Table, w *Write, received format.Arrival) (outdated bool, err error) {
	imported := newest.Import{ID: w.ID, Received: received, Began: w.ImportBegan, Relayed: w.Relayed}
	for i := range w.Messages {
		m := &w.Messages[i]
		if !m.Retain || m.Upstream == Local {
			continue
		}
		isNewest, err := table.Destination(m.Upstream).Newest.ImportIsNewest(m.Topic, imported)
		if err != nil {
			return false, err
		}
		m.Retain, outdated = isNewest, outdated || !isNewest
	}
	return outdated, nil
}

// PruneRetained bounds the records that an upstream keeps of topics that were cleared or are no longer retained. If there are
// more than Limits.RememberedIDs such records, it deletes those that are more than that many messages old. retained reports
// whether a Source.Topic still has a value, and runs on the caller's goroutine.
//
// Records of imported messages stay, because the caller has no copy of their values, so retained cannot answer for them.
func (q *Queue) PruneRetained(ctx context.Context, upstream string, retained func(topic string) bool) error {
	unused, limit := 0, 0
	err := q.eachUnusedRecord(ctx, upstream, retained, func(c *core, _ *lanes.Destination, _ newest.Topic) error {
		unused, limit = unused+1, c.options.Limits.RememberedIDs
		return nil
	})
	if err != nil || unused <= limit {
		return err
	}
	return q.eachUnusedRecord(ctx, upstream, retained, (*core).prune)
}

// eachUnusedRecord has the writer visit the records whose topics have no value.
func (q *Queue) eachUnusedRecord(ctx context.Context, upstream string, retained func(string) bool, visit func(*core, *lanes.Destination, newest.Topic) error) error {
	var unused []newest.Topic
	for from, more := "", true; ; {
		page, err := runOnWriter(ctx, q, func(c *core) (newest.Page, error) {
			dest, err := c.existing(upstream)
			for i := 0; i < len(unused) && err == nil; i++ {
				err = visit(c, dest, unused[i])
			}
			if err != nil || !more {
				return newest.Page{}, err
			}
			return dest.Newest.Scan(from, func(r *format.Retained) bool { return !r.Imported })
		})
		if err != nil || !more {
			return err
		}
		from, more, unused = page.Next, page.Next != "", nil
		for _, t := range page.Topics {
			if !retained(t.SourceName()) {
				unused = append(unused, t)
			}
		}
	}
}

// prune deletes a record that is old, has not changed since it was read, and whose message has left the queue.
func (c *core) prune(dest *lanes.Destination, t newest.Topic) error {
	seq := t.Record.Seq
	if c.env.Meta.NextSeq-seq <= uint64(c.options.Limits.RememberedIDs) {
		return nil
	}
	if r, err := dest.Newest.Retained(t.Name); err != nil || r.Seq != seq {
		return err
	}
	if pending, err := dest.MayHold(t.Record.Lane, seq); err != nil || pending {
		return err
	}
	if _, parked, err := c.env.View.Get(dest.ID.ParkedKey(seq)); err != nil || parked {
		return err
	}
	dest.Touch()
	return dest.Newest.Prune(t)
}
