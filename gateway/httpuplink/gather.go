package httpuplink

import (
	"context"
	"errors"
	"time"

	"layover/queue"
)

// gather takes the next batch on a link of its own. The batch is empty if the context ends first.
func (s *session) gather(ctx context.Context) *batch {
	budget := queue.Budget{Messages: maxBatchMessages, Bytes: s.gauge.batchBytes()}
	if s.options.Format == Raw {
		budget.Messages = 1
	}
	share := s.laneShare(budget)
	b := &batch{session: s, link: s.options.Queue.Attach(s.options.Name, queue.LinkOptions{Lanes: share})}
	lanes := map[string]bool{}
	for {
		taken, err := s.Pacer.Take(ctx, b.link, budget)
		if errors.Is(err, queue.ErrClosed) {
			s.end(err)
		}
		if err != nil {
			return b
		}
		if b.rest == nil {
			b.taken = time.Now()
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, s.gatherTime(taken))
			defer cancel()
		}
		urgent, largest := false, 0
		for _, delivery := range taken {
			if delivery.ExpiresIn > 0 {
				urgent = urgent || delivery.ExpiresIn < 2**s.options.BatchDelay
				delivery.ExpiresIn += time.Since(b.taken)
			}
			urgent, largest = urgent || delivery.Priority > 0, max(largest, delivery.Size())
			budget.Messages--
			budget.Bytes -= delivery.Size()
			lanes[delivery.Lane] = true
			b.rest = append(b.rest, delivery)
		}
		full := budget.Messages <= 0 || budget.Bytes < largest || len(lanes) == share
		if full || urgent || ctx.Err() != nil || s.Pacer.Exhausted() {
			return b
		}
	}
}

// laneShare spreads a backlog's lanes over the slots; otherwise the first batch would lease them all, and
// the link would idle for a round trip after each request. Zero is any number.
func (s *session) laneShare(budget queue.Budget) int {
	ledger, slots := s.ledger(), uint64(s.options.Concurrency)
	if ledger.PendingBytes <= slots*uint64(budget.Bytes) || slots == 1 {
		return 0
	}
	return int(min((ledger.Lanes-ledger.WaitingLanes+slots-1)/slots, maxBatchMessages))
}

// gatherTime is what remains of the batch delay, which counts from the oldest message's arrival. So a
// backlog has already waited. A step of the clock can only shorten one wait.
func (s *session) gatherTime(taken []queue.Delivery) time.Duration {
	now := time.Now()
	if s.options.Clock != nil {
		now = s.options.Clock().Wall
	}
	var waited time.Duration
	for i := range taken {
		waited = max(waited, now.Sub(taken[i].Time))
	}
	return *s.options.BatchDelay - waited
}
