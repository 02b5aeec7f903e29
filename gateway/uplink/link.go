package uplink

import (
	"context"
	"slices"
	"time"

	"layover/gateway/uplink/judge"
	"layover/internal/wakeup"
	"layover/queue"
)

// Link wraps a queue.Link, so that the messages taken and settled through it pass the upstream's pacer and judge. Each
// connection, or each batch, has its own Link. One goroutine owns it, but Take may be called from another. A message must
// have been removed from Waiting before it is passed to any method.
type Link struct {
	upstream *Upstream
	link     *queue.Link
	// Waiting holds the messages that have been taken and not yet sent, in order. Settling a message may give the later
	// messages of its lane back to the queue, which removes them from here.
	Waiting []queue.Delivery
}

// Attach opens a link.
func (u *Upstream) Attach(options queue.LinkOptions) *Link {
	return &Link{upstream: u, link: u.options.Queue.Attach(u.options.Name, options)}
}

// Take waits for messages that may be sent at once. The caller adds them to Waiting.
func (l *Link) Take(ctx context.Context, budget queue.Budget) ([]queue.Delivery, error) {
	u := l.upstream
	if err := u.Pacer.Wait(ctx); err != nil {
		return nil, err
	}
	u.consult(func(j *judge.Judge, _ time.Time) {
		// A suspect that is not yet due is taken only to be given back. So the more were skipped, the more messages are
		// taken.
		budget.Messages = min(budget.Messages, j.Limit()+2*int(u.skipped.Swap(0)))
		budget.AcceptedFirst = j.PreferAcceptedLanes()
	})
	return u.Pacer.Take(ctx, l.link, budget)
}

// Next removes the first waiting message.
func (l *Link) Next() *queue.Delivery {
	m := &l.Waiting[0]
	l.Waiting = l.Waiting[1:]
	return m
}

// Plan asks the judge what to do with a message. If the plan's action is judge.Settle, Plan has already settled the message.
func (l *Link) Plan(m *queue.Delivery, c judge.Connection) (plan judge.Plan) {
	if !l.upstream.hasRecentSuspect(m) {
		return plan
	}
	l.upstream.consult(func(j *judge.Judge, now time.Time) { plan = j.Plan(m, c, now) })
	if plan.Action == judge.Settle {
		l.upstream.skipped.Add(1)
		l.Skip(m, plan.Outcome)
	}
	return plan
}

// Defer gives back a suspect that is due while another is being sent alone. Deferred suspects get turns that are spacing
// apart.
func (l *Link) Defer(m *queue.Delivery, spacing time.Duration) {
	var outcome queue.Outcome
	l.upstream.consult(func(j *judge.Judge, now time.Time) { outcome = j.Defer(m, spacing, now) })
	l.upstream.skipped.Add(1)
	l.Skip(m, outcome)
}

// Accepted settles messages that were sent together and that the upstream has acknowledged, as Done or Unheard.
func (l *Link) Accepted(sentAt time.Time, verdict queue.Verdict, messages ...*queue.Delivery) {
	var wake bool
	l.upstream.consult(func(j *judge.Judge, now time.Time) {
		for _, m := range messages {
			wake = j.Accepted(m, sentAt, now) || wake
		}
	})
	l.settleAll(messages, queue.Outcome{Verdict: verdict})
	l.upstream.refusals.Store(0)
	l.upstream.failovers.Store(0)
	if wake {
		wakeup.Signal(l.upstream.wake)
	}
}

// Failed settles a message as the judge rules.
func (l *Link) Failed(m *queue.Delivery, failure judge.Failure) (ruling judge.Ruling) {
	l.upstream.consult(func(j *judge.Judge, now time.Time) { ruling = j.Failed(m, failure, now) })
	l.Settle(m, ruling.Outcome)
	return ruling
}

// LinkFailed tells the judge that an idle connection ended while a suspect waited for its trial.
func (l *Link) LinkFailed(waiting *queue.Delivery) {
	l.upstream.consult(func(j *judge.Judge, _ time.Time) { j.LinkFailed(waiting) })
}

// TrialMissed tells the judge that a busy connection ended while a suspect waited for its trial.
func (l *Link) TrialMissed(waiting *queue.Delivery) {
	l.upstream.consult(func(j *judge.Judge, _ time.Time) { j.TrialMissed(waiting) })
}

// Settle records the outcome of a sent message without asking the judge. It is for outcomes that say nothing about whether
// the message is bad, or that need no ruling.
func (l *Link) Settle(m *queue.Delivery, outcome queue.Outcome) {
	l.settleAll([]*queue.Delivery{m}, outcome)
}

func (l *Link) settleAll(messages []*queue.Delivery, outcome queue.Outcome) {
	if count := l.upstream.options.OnSent; count != nil {
		for _, m := range messages {
			count(m)
		}
	}
	l.upstream.Pacer.SettleAll(l.link, messages, outcome)
	for _, m := range messages {
		l.follow(m, outcome.Verdict)
	}
}

// Skip is Settle for a message that was not sent, and so does not count against the rate limits.
func (l *Link) Skip(m *queue.Delivery, outcome queue.Outcome) {
	l.upstream.Pacer.Skip(l.link, m, outcome)
	l.follow(m, outcome.Verdict)
}

// follow applies an outcome to what waits behind the message in its lane.
func (l *Link) follow(m *queue.Delivery, verdict queue.Verdict) {
	accepted := verdict == queue.Done || verdict == queue.Unheard
	switch {
	case verdict == queue.Later, verdict == queue.Unsent, accepted && m.BehindSuspect:
		l.ReturnLane(m.Lane)
	case verdict == queue.Suspect && !m.BehindSuspect:
		for i := range l.Waiting {
			l.Waiting[i].BehindSuspect = l.Waiting[i].BehindSuspect || l.Waiting[i].Lane == m.Lane
		}
	}
}

// ReturnLane gives back what waits in one lane.
func (l *Link) ReturnLane(lane string) {
	l.giveBack(func(m *queue.Delivery) bool { return m.Lane == lane })
}

// ReturnAll gives back all that waits.
func (l *Link) ReturnAll() { l.giveBack(func(*queue.Delivery) bool { return true }) }

// Return gives back a batch that was not added to Waiting.
func (l *Link) Return(batch []queue.Delivery) {
	for i := range batch {
		l.upstream.Pacer.Skip(l.link, &batch[i], queue.Outcome{Verdict: queue.Unsent})
	}
}

func (l *Link) giveBack(chosen func(*queue.Delivery) bool) {
	l.Waiting = slices.DeleteFunc(l.Waiting, func(m queue.Delivery) bool {
		if !chosen(&m) {
			return false
		}
		l.upstream.Pacer.Skip(l.link, &m, queue.Outcome{Verdict: queue.Unsent})
		return true
	})
}

// Close gives back all that has no outcome. It may be called again, after a Take that was under way.
func (l *Link) Close() {
	l.ReturnAll()
	l.upstream.Pacer.Close(l.link)
}
