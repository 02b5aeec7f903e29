package layover

import (
	"context"
	"errors"
	"slices"
	"time"

	"layover/gateway/uplink"
	"layover/internal/link"
	"layover/internal/wakeup"
	"layover/queue"
)

// feed is a session's hold on the queue.
type feed struct {
	link *uplink.Link
	// While a Take is under way, cancel is not nil. Its result comes on taken.
	cancel context.CancelFunc
	budget queue.Budget
	taken  chan taken
	// latest has the waiting messages that a newer one on their topic would replace.
	latest map[latestKey]replaceable
}

type taken struct {
	batch []queue.Delivery
	err   error
}

type latestKey struct {
	topic  string
	retain bool
}

type replaceable struct {
	delivery *queue.Delivery
	due      time.Time
}

// take keeps a Take under way for what the sender wants now.
func (s *session) take() {
	f := &s.feed
	budget, wanted := s.sender.Wants()
	switch {
	case f.cancel != nil:
		if !wanted || budget.RaisedOnly != f.budget.RaisedOnly || budget.Busy != f.budget.Busy || !slices.Equal(budget.Except, f.budget.Except) {
			f.cancel()
		}
	case wanted:
		var ctx context.Context
		ctx, f.cancel = context.WithCancel(context.Background())
		f.budget = budget
		s.helpers.Go(func() {
			batch, err := f.link.Take(ctx, budget)
			f.taken <- taken{batch, err}
		})
	}
}

// stopTaking ends any Take that is under way and adds its result to the sender, which then has every message taken from the
// queue.
func (s *session) stopTaking() error {
	if s.feed.cancel == nil {
		return nil
	}
	s.feed.cancel()
	return s.add(<-s.feed.taken)
}

// add gives the result of a Take to the sender.
func (s *session) add(result taken) error {
	s.feed.cancel()
	s.feed.cancel = nil
	if result.err != nil && !errors.Is(result.err, context.Canceled) {
		return result.err
	}
	now := time.Now()
	for i := range result.batch {
		d := &result.batch[i]
		due := now.Add(s.delayOf(d))
		if d.LatestOnly {
			due = s.replace(d, due)
		}
		s.sender.Add(uplink.LinkMessage(d), d, now, due.Sub(now))
	}
	if s.Pacer.Exhausted() {
		s.sender.Flush() // no more messages can join the block until these are acknowledged
	}
	return nil
}

// delayOf is what is left of a message's batch delay. The delay is at most half of the message's ttl or expiry.
func (s *session) delayOf(d *queue.Delivery) time.Duration {
	delay := s.options.BatchDelay
	for _, life := range [...]time.Duration{d.TTL, d.Expiry} {
		if life > 0 {
			delay = min(delay, life/2)
		}
	}
	if !d.Age.Known || d.Queued.Run < s.flushedBefore.Load() { // it is from an earlier boot, or from before a flush
		return -time.Hour
	}
	return delay - d.Age.Elapsed
}

// replace drops the waiting message that d supersedes. It gives d's due time, which is no later than the dropped message's.
func (s *session) replace(d *queue.Delivery, due time.Time) time.Time {
	key := latestKey{d.Topic, d.Retain}
	older, found := s.feed.latest[key]
	if found && s.sender.Withdraw(func(other *queue.Delivery) bool { return other == older.delivery }) {
		s.feed.link.Skip(older.delivery, queue.Outcome{Verdict: queue.Superseded})
		due = wakeup.Earlier(due, older.due)
	}
	s.feed.latest[key] = replaceable{d, due}
	return due
}

// sent notes that the messages of blocks no longer wait.
func (f *feed) sent(blocks []link.Block[*queue.Delivery]) {
	for _, block := range blocks {
		for _, d := range block.Tags {
			f.release(d)
		}
	}
}

func (f *feed) release(d *queue.Delivery) {
	key := latestKey{d.Topic, d.Retain}
	if d.LatestOnly && f.latest[key].delivery == d {
		delete(f.latest, key)
	}
}

// settle gives the queue outcomes, and counts the accepted messages.
func (s *session) settle(settled []link.Settled[*queue.Delivery]) (accepted int) {
	for _, m := range settled {
		outcome := outcomeOf(m.Outcome)
		if m.Sent {
			s.feed.link.Settle(m.Tag, outcome)
		} else {
			s.feed.release(m.Tag)
			s.feed.link.Skip(m.Tag, outcome)
		}
		if m.Verdict == link.Accepted {
			accepted++
		} else if outcome.Reason != "" {
			s.deferring = s.deferring || m.Verdict == link.Later
			s.Health.Refused(outcome.Reason)
		}
	}
	return accepted
}

func outcomeOf(outcome link.Outcome) queue.Outcome {
	reason := func(start string) string {
		if outcome.Reason == "" {
			return start
		}
		return start + ": " + uplink.Excerpt(outcome.Reason)
	}
	switch outcome.Verdict {
	case link.Accepted:
		return queue.Outcome{Verdict: queue.Done}
	case link.Rejected:
		return queue.Outcome{Verdict: queue.Rejected, Reason: reason("the office refused it")}
	case link.Later:
		return queue.Outcome{Verdict: queue.Later, Reason: reason("the office does not take it yet")}
	case link.Expired:
		return queue.Outcome{Verdict: queue.Expired}
	default:
		return queue.Outcome{Verdict: queue.Unsent}
	}
}
