package queue

import (
	"context"

	"layover/queue/internal/backlog"
	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/overlay"
)

// Pause is how far an operator has stopped an upstream. It is stored.
type Pause = format.Pause

const (
	// Running is no pause.
	Running = format.Running
	// BulkPaused lets only raised priorities go.
	BulkPaused = format.BulkPaused
	// Paused lets nothing go.
	Paused = format.Paused
)

// SetPause pauses or resumes an upstream. What is in flight may still be settled.
func (q *Queue) SetPause(ctx context.Context, upstream string, pause Pause) error {
	_, err := runAndSave(ctx, q, func(c *core) (struct{}, error) {
		dest, err := c.existing(upstream)
		if err == nil {
			dest.SetPause(pause)
		}
		return struct{}{}, err
	})
	return err
}

// Backoff is how long a lane waits after a Retry.
func (q *Queue) Backoff() Backoff { return q.backoff }

// Flush ends the backoff of all an upstream's lanes, and returns how many lanes were waiting.
func (q *Queue) Flush(ctx context.Context, upstream string) (woken int, err error) {
	// The count is fixed at the start, so that lanes which back off again cannot keep the loop going.
	for left := int(q.Status().Upstreams[upstream].WaitingLanes); ; {
		most := min(left, 4*overlay.PageRecords) // the writer may read it after ctx has ended the wait
		count, err := runAndSave(ctx, q, func(c *core) (int, error) {
			dest, err := c.existing(upstream)
			if err != nil {
				return 0, err
			}
			dest.EndLookAheads()
			c.env.ResetReadBudget()
			return dest.WakeLanes(most)
		})
		woken, left = woken+count, left-count
		if err != nil || count == 0 || left == 0 {
			return woken, err
		}
	}
}

// Purged is what a purge removed.
type Purged struct {
	Messages, Bytes uint64
}

// Purge drops the selected messages, other than those in flight, and counts them as DroppedPurged. Messages
// shows beforehand what it would drop.
func (q *Queue) Purge(ctx context.Context, selection Selection) (total Purged, err error) {
	w := walk{Selection: selection}
	for more := true; more; {
		type progress struct {
			Purged
			more bool
		}
		step, err := runAndSave(ctx, q, func(c *core) (step progress, err error) {
			c.env.ResetReadBudget()
			for _, dest := range c.table.Destinations() {
				dest.EndLookAheads() // otherwise the messages behind a Suspect one would be spared as in flight
			}
			count := func(m *Stored) bool {
				step.Messages++
				step.Bytes += uint64(m.Size())
				if selection.Purged != nil {
					selection.Purged(m)
				}
				return true
			}
			step.more, err = w.step(c, func(l *lanes.Lane, k *backlog.Chunk, picked []pickedEntry) {
				selected := make(map[*backlog.Entry]*Stored, len(picked))
				for i, p := range picked {
					selected[p.entry] = &picked[i].Stored
					l.ForgetFailure(p.entry.Seq)
				}
				l.Drop(k, DroppedPurged, func(e *backlog.Entry) bool { return selected[e] != nil && count(selected[e]) })
			})
			if err == nil && !step.more {
				step.more, err = w.stepHeld(c, count)
			}
			return step, err
		})
		total.Messages += step.Messages
		total.Bytes += step.Bytes
		if err != nil {
			return total, err
		}
		more = step.more
	}
	return total, nil
}
