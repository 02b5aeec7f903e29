package gateway

import (
	"context"
	"errors"
	"time"

	"layover/queue"
)

const (
	// resendInterval is how often the gateway checks whether an upstream needs its retained values sent again. A resend
	// that found no room in the queue is tried again at the same interval.
	resendInterval = time.Second
	// The queue's records of retained topics are pruned when an upstream has accepted pruneAfter more messages,
	// but at most once in pruneInterval.
	pruneAfter    = 100_000
	pruneInterval = 10 * time.Minute
)

// maintainRetained sends retained values again to the upstreams that have lost them, and prunes the queue's records.
func (g *Gateway) maintainRetained(ctx context.Context) {
	resend, prune := time.NewTicker(resendInterval), time.NewTicker(pruneInterval)
	defer resend.Stop()
	defer prune.Stop()
	prunedAt := map[string]uint64{}
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-resend.C:
			err = g.resendRetained(ctx)
		case <-prune.C:
			err = g.pruneRetained(ctx, prunedAt)
		}
		if err != nil && ctx.Err() == nil {
			// Status already reports a failing store as a problem, and the next tick tries again.
			g.log.Debug().Err(err).Msg("cannot go through the retained topics")
		}
	}
}

func (g *Gateway) resendRetained(ctx context.Context) error {
	var errs []error
	for name, upstream := range g.queue.Status().Upstreams {
		if !upstream.ResendDue {
			continue
		}
		queued, err := g.queue.ResendRetained(ctx, name, func(topic, upstreamTopic string) (queue.Message, bool) {
			m, routed := g.routes().Resend(name, topic, upstreamTopic)
			value, retained := g.broker.Retained(topic)
			m.Payload, m.Properties, m.Expiry = value.Payload, value.Properties, value.Expiry
			return m, routed && retained
		})
		if queued > 0 {
			g.log.Info().Str("upstream", name).Int("messages", queued).Msg("queued retained values again, since the upstream has lost its state")
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// pruneRetained removes the queue's records of topics that no longer have a retained value. prunedAt holds how many
// messages each upstream had accepted when it was last pruned, and is updated here.
func (g *Gateway) pruneRetained(ctx context.Context, prunedAt map[string]uint64) error {
	for name, upstream := range g.queue.Status().Upstreams {
		if name == queue.Local || upstream.Accepted < prunedAt[name]+pruneAfter {
			continue
		}
		err := g.queue.PruneRetained(ctx, name, func(topic string) bool {
			_, retained := g.broker.Retained(topic)
			return retained
		})
		if err != nil {
			return err
		}
		prunedAt[name] = upstream.Accepted
	}
	return nil
}
