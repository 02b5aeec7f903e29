package queue

import (
	"cmp"
	"context"

	"layover/queue/internal/backlog"
	"layover/queue/internal/boottime"
	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
)

// Selection picks pending messages. Its zero value picks those of every upstream.
type Selection struct {
	// Upstream, if set, is the one destination to look at. Local is left out unless it is named.
	Upstream string
	// Lane, if set, is the one lane to look at, and needs Upstream. No other lane is read.
	Lane *string
	// Before, if set, is an earlier Status.Generation. What was queued since is left out.
	Before uint64
	// Match, if set, narrows the selection. It runs on the writer, so it must not block or call the queue.
	Match func(*Stored) bool
	// Purged, if set, hears of each message that Purge removes. It runs on the writer too.
	Purged func(*Stored)
}

// Messages visits the selected messages in order of arrival, and then those that are held back. Those that come meanwhile are left out.
func (q *Queue) Messages(ctx context.Context, selection Selection, visit func(Stored) error) error {
	w := walk{Selection: selection}
	return readPages(ctx, q, visit, func(c *core) (items []Stored, more bool, err error) {
		more, err = w.step(c, func(_ *lanes.Lane, _ *backlog.Chunk, picked []pickedEntry) {
			for _, p := range picked {
				items = append(items, p.Stored)
			}
		})
		if err == nil && !more {
			more, err = w.stepHeld(c, func(held *Stored) bool {
				items = append(items, *held)
				return false
			})
		}
		return items, more, err
	})
}

// pickedEntry is a selected message, as callers see it and as its lane holds it.
type pickedEntry struct {
	Stored
	entry *backlog.Entry
}

// walk goes through the chunks of a selection, as many in a step as one turn may read.
type walk struct {
	Selection
	next, end uint64 // chunk numbers
	// stepHeld resumes here: heldDest is an index into the table's destinations, and heldFrom is the next key within that one.
	heldDest int
	heldFrom []byte
}

type laneChunk struct {
	lane  *lanes.Lane
	chunk *backlog.Chunk
}

// step calls each for the next chunks, with the selected messages in them.
func (w *walk) step(c *core, each func(*lanes.Lane, *backlog.Chunk, []pickedEntry)) (more bool, err error) {
	if w.end == 0 {
		w.end = min(c.env.Meta.NextChunk, cmp.Or(w.Before, c.env.Meta.NextChunk))
	}
	if w.next > w.end {
		return false, nil
	}
	// Decoded, a chunk takes several times its bytes, so a step also ends by its count of messages.
	const maxEntries = 2048
	for seen := 0; seen < maxEntries && c.env.HasReadBudget(); {
		chunks, err := w.nextChunks(c)
		if err != nil || w.next > w.end {
			return false, err
		}
		for _, found := range chunks {
			seen += 1 + len(found.chunk.Entries())
			picked, err := w.pick(c.env.Time, found.lane, found.chunk)
			if err != nil {
				return false, err
			}
			each(found.lane, found.chunk, picked)
		}
	}
	return true, nil
}

// nextChunks returns the selection's next chunks. When none are left, it moves w.next past w.end.
func (w *walk) nextChunks(c *core) (chunks []laneChunk, err error) {
	var only *lanes.Destination
	if w.Upstream != "" || w.Lane != nil {
		only, err = c.existing(w.Upstream)
		if err != nil {
			return nil, err
		}
	}
	if w.Lane != nil {
		return w.nextOfLane(only)
	}
	const pageChunks = 128
	page, err := c.env.View.Scan(format.ChunkKey(w.next), format.ChunkKey(w.end), pageChunks)
	if len(page.Records) == 0 {
		w.next = w.end + 1
	}
	for _, record := range page.Records {
		number, header := format.LastNumber(record.Key), format.NewChunkReader(record.Value)
		w.next = number + 1
		dest := c.table.ByID(header.Dest)
		selected := dest != nil && (dest == only || only == nil && !dest.Local)
		if !selected {
			continue
		}
		l, err := dest.Lane(header.Lane)
		if err != nil {
			return nil, err
		}
		k, err := l.Messages.ScannedChunk(number, record.Value)
		if err != nil {
			return nil, err
		}
		chunks = append(chunks, laneChunk{l, k})
	}
	return chunks, err
}

func (w *walk) nextOfLane(dest *lanes.Destination) ([]laneChunk, error) {
	l, err := dest.Lane(*w.Lane)
	if err != nil {
		return nil, err
	}
	k, err := l.Messages.ChunkFrom(w.next)
	if k == nil || k.Number() >= w.end {
		w.next = w.end + 1
		return nil, err
	}
	w.next = k.Number() + 1
	return []laneChunk{{l, k}}, err
}

func (w *walk) pick(clock *boottime.Keeper, l *lanes.Lane, k *backlog.Chunk) (picked []pickedEntry, err error) {
	for _, e := range k.Entries() {
		received, err := l.ReceiveTime(&e.Entry)
		if err != nil {
			return nil, err
		}
		age, err := clock.Age(e.Received.At)
		if err != nil {
			return nil, err
		}
		stored := storedOf(messageOf(&e.Entry, l.Dest.Name, l.Name, l.Record.Priority), &e.Entry, received, age)
		if w.Match == nil || w.Match(&stored) {
			picked = append(picked, pickedEntry{stored, e})
		}
	}
	return picked, nil
}
