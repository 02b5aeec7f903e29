package queue

import (
	"context"
	"maps"
	"slices"

	"layover/queue/internal/lanes"
)

// Local lanes may use their own share of the disk, and all that the upstreams are not using of theirs. The queue
// works out that limit, but refuses and drops nothing for it: only the lanes' owner knows which consumers are
// alive. It reads LocalRoom before it writes, and calls Trim.

// LocalDrop names a message that has left a Local lane undelivered: its Lane, ID and Topic, and the Reason.
type LocalDrop = lanes.LocalDrop

// LocalRoom is how many bytes the Local lanes take, writes that are still on their way included, and how many
// they may take. A limit of zero is none. It never waits for the disk.
func (q *Queue) LocalRoom() (used, limit int64) {
	return q.localUsed.Load(), q.localLimit.Load()
}

// Trim drops the oldest messages of the Local lanes that keep names, as DroppedOverflow, until each holds at most keep[lane]
// bytes. A message counts for its Size plus Overhead. What is in flight stays. Trim returns how many messages each lane lost,
// even after an error.
func (q *Queue) Trim(ctx context.Context, keep map[string]int64) (map[string]uint64, error) {
	lost := map[string]uint64{}
	for names := slices.Sorted(maps.Keys(keep)); len(names) > 0; {
		step, err := runAndSave(ctx, q, func(c *core) (map[string]uint64, error) {
			step := map[string]uint64{}
			c.env.ResetReadBudget()
			for len(names) > 0 && !c.env.ReadBudgetSpent() {
				dropped, more, err := c.room.Trim(c.table.Destination(Local), names[0], keep[names[0]])
				if err != nil {
					c.env.ReadFailed(err)
					return step, err
				}
				step[names[0]] += dropped
				if !more {
					names = names[1:]
				}
			}
			return step, nil
		})
		for name, count := range step {
			lost[name] += count
		}
		if err != nil {
			return lost, err
		}
	}
	return lost, nil
}
