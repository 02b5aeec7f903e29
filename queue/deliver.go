package queue

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"
)

// DefaultConcurrency is how many lanes Deliver runs at once unless told otherwise.
const DefaultConcurrency = 4

// Deliver is the simple way to consume an upstream's lanes. It calls send for one message at a time in each
// lane, and for up to concurrency lanes at once (zero means DefaultConcurrency), until the context ends or
// the queue closes. A consumer that can pipeline or batch uses Attach.
func (q *Queue) Deliver(ctx context.Context, upstream string, concurrency int, send func(context.Context, *Delivery) Outcome) error {
	var workers errgroup.Group
	for range cmp.Or(concurrency, DefaultConcurrency) {
		workers.Go(func() error {
			link := q.Attach(upstream, LinkOptions{Lanes: 1})
			defer link.Close()
			for {
				batch, err := link.Take(ctx, Budget{Messages: 1})
				if err != nil {
					return err
				}
				link.Settle(&batch[0], send(ctx, &batch[0]))
			}
		})
	}
	return workers.Wait()
}
