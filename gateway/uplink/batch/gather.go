package batch

import (
	"context"
	"errors"
	"slices"
	"time"

	"layover/queue"
)

// gather takes the next batch on a link of its own. The batch is empty if the context ends first.
func (s *session) gather(ctx context.Context) *batch {
	laneShare := s.laneShare()
	b := &batch{session: s, link: s.Attach(queue.LinkOptions{Lanes: laneShare})}
	most, size := min(s.options.MaxMessages, s.Limit()), 0
	latest := map[string]bool{} // the topics in the batch that have keep = "latest"
	b.budget = s.batchBytes()
	for {
		taken, err := b.link.Take(ctx, queue.Budget{Messages: s.options.MaxMessages - len(b.link.Waiting), Bytes: b.budget - size})
		if errors.Is(err, queue.ErrClosed) {
			s.end(err)
		}
		if err != nil {
			return b
		}
		if b.taken.IsZero() {
			// Take may have waited for an earlier request in this lane. That request has measured the link again, so the
			// budget may be larger now.
			b.taken, b.budget = time.Now(), max(b.budget, s.batchBytes())
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, s.gatherTime(taken, b.budget, laneShare > 0))
			defer cancel()
		}
		if len(b.link.Waiting) == 0 {
			b.link.Waiting = taken[:0] // filled in place, which spares a copy of the whole batch
		}
		urgent, largest := false, 0
		for _, delivery := range taken {
			if delivery.ExpiresIn > 0 {
				urgent = urgent || delivery.ExpiresIn/2 < s.options.Delay
				delivery.ExpiresIn += time.Since(b.taken)
			}
			urgent, largest = urgent || delivery.Priority > 0 || delivery.BehindSuspect, max(largest, delivery.Size())
			size += delivery.Size()
			if delivery.LatestOnly && latest[delivery.Topic] {
				size -= b.supersede(&delivery)
			} else if delivery.LatestOnly {
				latest[delivery.Topic] = true
			}
			b.link.Waiting = append(b.link.Waiting, delivery)
		}
		b.full = len(b.link.Waiting) >= most || size+largest > b.budget
		if b.full || urgent || ctx.Err() != nil || s.Pacer.Exhausted() {
			return b
		}
	}
}

// supersede drops the message that a newer one replaces, and returns its size. The queue cannot do that itself, because it
// regards the batch as in flight.
func (b *batch) supersede(newer *queue.Delivery) (size int) {
	at := slices.IndexFunc(b.link.Waiting, func(m queue.Delivery) bool {
		return m.LatestOnly && m.Topic == newer.Topic && m.Retain == newer.Retain
	})
	if at < 0 {
		return 0
	}
	older := b.link.Waiting[at]
	b.link.Waiting = slices.Delete(b.link.Waiting, at, at+1)
	b.link.Skip(&older, queue.Outcome{Verdict: queue.Superseded})
	return older.Size()
}

// batchBytes is the size of the next batch. The link's capacity is divided among the full batches only, because a trickle of
// live messages needs little of it.
func (s *session) batchBytes() int {
	return s.gauge.batchBytes(max(slices.Max(s.recentSharers[:]), int(s.fullOut.Load())+1))
}

// laneShare is how many lanes one batch may take from; zero is any number. It spreads a backlog's lanes over the concurrent
// requests. Otherwise the first batch would hold all the lanes, and the link would be idle for a round trip after each
// request.
func (s *session) laneShare() int {
	ledger, slots := s.Ledger(), s.options.Concurrency
	if slots == 1 || ledger.PendingBytes <= 2*uint64(s.gauge.batchBytes(1)) {
		return 0
	}
	return (int(min(ledger.Lanes-ledger.WaitingLanes, 1<<20)) + slots - 1) / slots
}

// gatherTime is how long to wait for more messages: what remains of the batch delay, counted from the oldest message's
// arrival. A backlog has already waited, so it gets only a moment to fill the batch. A jump of the clock can at worst
// shorten one wait.
func (s *session) gatherTime(taken []queue.Delivery, budget int, confined bool) time.Duration {
	now := time.Now()
	if s.options.Clock != nil {
		now = s.options.Clock().Wall
	}
	left := s.options.Delay
	for i := range taken {
		left = min(left, s.options.Delay-max(now.Sub(taken[i].Time), 0))
	}
	if confined {
		left = 0 // a link that is kept to some lanes would leave an alarm in another one waiting
	}
	if s.Ledger().PendingBytes > uint64(budget) {
		return max(left, s.gauge.roundTrip()/20)
	}
	return left
}
