package queue

import (
	"context"
	"math"
)

// Outlook is what an upstream has left to send, for a consumer that connects only when there is a reason to. It leaves
// out what is in flight, and the lanes that are backing off.
type Outlook struct {
	// Raised says that a message of raised priority waits.
	Raised bool
	// Oldest is the lowest Delivery.Seq that waits, and Next is the one that the next message will get. With nothing
	// waiting, they are the same.
	Oldest, Next uint64
}

// Outlook looks at the front of an upstream's lanes. That costs a turn of the writer, so a caller that only needs Raised can
// check UpstreamStatus.MayHaveRaised first.
func (q *Queue) Outlook(ctx context.Context, upstream string) (Outlook, error) {
	return runOnWriter(ctx, q, func(c *core) (Outlook, error) {
		dest := c.table.Destination(upstream)
		raised, err := dest.OldestUnsent(1)
		if err != nil {
			return Outlook{}, err
		}
		oldest, err := dest.OldestUnsent(MinPriority)
		next := c.env.Meta.NextSeq
		return Outlook{Raised: raised != math.MaxUint64, Oldest: min(oldest, next), Next: next}, err
	})
}

// HoldOrdinary gives an upstream's links only raised priorities, or ends that. It lets a connection fall quiet before it
// is closed. It does not wait, and is not stored.
func (q *Queue) HoldOrdinary(upstream string, hold bool) {
	q.post(func(c *core) { c.table.Destination(upstream).HoldOrdinary(hold) })
}
