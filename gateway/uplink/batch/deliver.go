package batch

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/judge"
	"layover/internal/problem"
	"layover/queue"
)

const (
	// maxRepeats is how often a batch is sent again as it is, where the answer calls for that.
	maxRepeats = 2
	// After so many single messages have failed, the rest of a batch goes back, and the queue chooses anew.
	maxLoneFailures = 8
	// shortestTurn is the least time between the turns of suspects that are due together.
	shortestTurn = 5 * time.Millisecond
)

// batch is the messages that one link holds. If all is well, they go in one request. After a failure they go in ever smaller
// requests, taken from the front, so that order is kept while the message at fault is found.
type batch struct {
	*session
	link   *uplink.Link
	budget int // the bytes that it was gathered for
	full   bool
	taken  time.Time // the time from which each message's ExpiresIn counts

	suspected    int // how many messages at the front were in a request that failed
	failures     int // failed requests in a row
	loneFailures int
}

func (b *batch) deliver() {
	for len(b.link.Waiting) > 0 && b.loneFailures < maxLoneFailures && b.ctx.Err() == nil {
		// If the upstream is paused, wait only when a search for a bad message is under way. Otherwise give the batch back,
		// so that the queue chooses afresh after the pause.
		if b.suspected == 0 && b.Pacer.Held() || b.Pacer.Wait(b.ctx) != nil {
			return
		}
		if part, silences := b.nextPart(); len(part) > 0 && !b.send(part, silences) {
			return
		}
	}
}

// nextPart takes the messages of the next request out of those waiting. Suspects go alone, and last.
func (b *batch) nextPart() (part []queue.Delivery, silences int) {
	most := b.Limit()
	if b.suspected > 0 {
		// Halving finds a bad message soonest. But after several failures in a row it is probably at the very front, so
		// shrink faster.
		most = min(most, max(b.suspected>>max(b.failures, 1), 1))
	}
	room, encoded, held := min(b.budget, b.gauge.serverLimit()), 0, time.Since(b.taken)
	var aside []queue.Delivery // the first suspect, and what follows it in its lane
	part = b.link.Waiting[:0]  // it reuses the places of the messages that have been taken out
	for len(b.link.Waiting) > 0 && len(part) < most {
		if next := &b.link.Waiting[0]; len(part) > 0 && (next.Size() > room || b.overMaxBytes(encoded, next)) {
			break
		}
		m := b.link.Next()
		if len(aside) > 0 && m.Lane == aside[0].Lane {
			aside = append(aside, *m)
			continue
		}
		if m.ExpiresIn > 0 && held >= m.ExpiresIn {
			b.link.Skip(m, queue.Outcome{Verdict: queue.Expired})
			continue
		}
		switch plan := b.link.Plan(m, judge.Connection{}); {
		case plan.Action == judge.Settle:
		case plan.Action == judge.Send:
			part, room, encoded = append(part, *m), room-m.Size(), encoded+b.encodedSize(m)
		case len(aside) == 0:
			aside, silences = append(aside, *m), plan.Silences
		default:
			b.link.Defer(m, max(b.gauge.roundTrip()/time.Duration(b.options.Concurrency), shortestTurn))
		}
	}
	if len(part) == 0 && len(aside) > 0 {
		b.link.Waiting = aside[1:]
		return aside[:1], silences
	}
	b.putBack(aside)
	return slices.Clip(part), 0
}

func (b *batch) encodedSize(m *queue.Delivery) int {
	if b.options.MaxBytes == 0 {
		return 0
	}
	return b.options.Size(m)
}

func (b *batch) overMaxBytes(encoded int, next *queue.Delivery) bool {
	return encoded+b.encodedSize(next) > b.options.MaxBytes
}

func (b *batch) putBack(messages []queue.Delivery) {
	if len(messages) > 0 {
		b.link.Waiting = slices.Concat(messages, b.link.Waiting)
	}
}

// send makes a request and acts on its answer. It reports whether to go on with the batch.
func (b *batch) send(part []queue.Delivery, silences int) (goOn bool) {
	for repeats := 0; ; repeats++ {
		sentAt := b.Now()
		a := b.exchange(b.requests, sizeOf(part), silences, func(ctx context.Context) error { return b.client.Send(ctx, part) })
		if a.err == nil {
			b.accept(part, a, sentAt)
			return true
		}
		if unfit, ok := errors.AsType[*Unfit](a.err); ok {
			return b.removeUnfit(part, unfit)
		}
		if a.taken != nil {
			part = b.acceptSome(part, a.taken, sentAt)
		}
		// The end of a session cancels its dials. Such an error says nothing about the upstream, and must not hide why the
		// session ended.
		if b.requests.Err() != nil || b.ctx.Err() != nil && errors.As(a.err, new(dialError)) {
			return false
		}
		b.Health.Refused(a.err.Error())
		if busy, ok := errors.AsType[*Busy](a.err); ok {
			b.slowDown(part, busy)
			return false
		}
		refusal, refused := errors.AsType[*Refusal](a.err)
		switch {
		case !refused && isUnanswered(a.err):
			return b.unanswered(part, a, sentAt)
		case !refused:
			b.end(a.err)
			return false
		}
		b.Pacer.Hold(refusal.RetryAfter)
		if !refusal.Repeat || repeats == maxRepeats {
			b.gauge.refused(sizeOf(part), len(part), refusal.TooLarge)
			return b.fail(part, judge.Failure{Cause: refusal.Cause, Reason: refusal.Reason, Code: refusal.Code, SentAt: sentAt})
		}
		if dial.Sleep(b.ctx, b.Delay(repeats+1)) != nil || b.Pacer.Resend(b.ctx, part) != nil {
			return false
		}
	}
}

func (b *batch) accept(part []queue.Delivery, a *answer, sentAt time.Time) {
	b.gauge.accepted(sizeOf(part), a)
	b.Carried(a.bytes, a.took)
	b.accepted()
	for i := range part {
		b.link.Accepted(sentAt, queue.Done, &part[i])
	}
	b.suspected, b.failures = max(b.suspected-len(part), 0), 0
}

// acceptSome settles each lane's messages up to its first that was not taken, and gives the rest.
func (b *batch) acceptSome(part []queue.Delivery, taken []bool, sentAt time.Time) (rest []queue.Delivery) {
	stopped := map[string]bool{}
	for i := range part {
		if m := &part[i]; taken[i] && !stopped[m.Lane] {
			b.link.Accepted(sentAt, queue.Done, m)
		} else {
			stopped[m.Lane], rest = true, append(rest, *m)
		}
	}
	if len(rest) < len(part) {
		b.accepted()
	}
	return rest
}

// removeUnfit settles the messages that the upstream can never take. The others go to the front of the link's waiting messages,
// once the rate limits allow a resend. goOn is false if the batch should stop.
func (b *batch) removeUnfit(part []queue.Delivery, unfit *Unfit) (goOn bool) {
	settle := b.link.Skip
	if unfit.Sent {
		settle = b.link.Settle
	}
	var rest []queue.Delivery
	for i := range part {
		outcome, isUnfit := unfit.Outcomes[i]
		if !isUnfit {
			rest = append(rest, part[i])
			continue
		}
		if outcome.Reason != "" {
			b.Health.Refused(outcome.Reason)
		}
		settle(&part[i], outcome)
	}
	b.suspected = max(b.suspected-len(unfit.Outcomes), 0)
	b.putBack(rest)
	return !unfit.Sent || b.Pacer.Resend(b.ctx, rest) == nil
}

// fail handles a failed request. Several messages are put back, to be sent in smaller requests. A single one goes to the
// judge.
func (b *batch) fail(part []queue.Delivery, failure judge.Failure) (goOn bool) {
	if len(part) > 1 {
		b.suspected, b.failures = len(part), b.failures+1
		b.putBack(part)
		return b.Pacer.Resend(b.ctx, part) == nil
	}
	b.suspected, b.failures, b.loneFailures = 0, 0, b.loneFailures+1
	ruling := b.link.Failed(&part[0], failure)
	if ruling.Explained && ruling.Schedule != nil && b.Refused() {
		b.end(refusing{errors.New(ruling.Reason)})
	}
	return true
}

// slowDown handles a Busy answer: the batch goes back to the queue, and the whole upstream waits. The answer may be about
// one message only. So if that was sent alone and other lanes are ready, its lane is delayed and they go first.
func (b *batch) slowDown(part []queue.Delivery, busy *Busy) {
	urls := b.options.URLs
	failOver := busy.Unavailable && len(urls) > 1
	if busy.Unavailable && !failOver {
		b.Pacer.SlowDown() // before the hold, during which it would not make the batches smaller
	}
	if !failOver || b.target == urls[len(urls)-1] { // the next address need not wait for this one
		b.Pacer.Hold(busy.RetryAfter)
	}
	if failOver {
		b.end(&uplink.Fault{Code: problem.UpstreamRefusing, Err: busy})
		return
	}
	b.Pacer.SlowDown()
	if ledger := b.Ledger(); len(part) == 1 && ledger.Lanes-ledger.WaitingLanes > 1 {
		b.link.Settle(&part[0], queue.Outcome{Verdict: queue.Later, Reason: busy.Reason})
	}
}

// unanswered handles a hang-up or a silence. A ping tells whether the link is to blame.
func (b *batch) unanswered(part []queue.Delivery, a *answer, sentAt time.Time) (goOn bool) {
	if a.silent && b.ctx.Err() == nil {
		b.Health.Failed(b.address, a.err)
	}
	b.gauge.cut(sizeOf(part))
	b.client.Close() // the idle connections are likely to be as dead
	failure := judge.Failure{
		Cause: judge.Unanswered, SentAt: sentAt, Took: a.took, Proof: judge.Pinged, Silent: a.silent, RoundTrip: a.roundTrip, Crossing: a.crossing,
	}
	if err := b.ping(); err != nil {
		b.end(err)
		// A host that refuses the connection is within reach, so the message may have crashed the server.
		if len(part) == 1 && !a.silent && errors.Is(err, syscall.ECONNREFUSED) {
			b.link.Failed(&part[0], failure)
			return false
		}
		// This counts against no message, but if it keeps happening the judge makes the batches smaller.
		failure.Proof, failure.ServerGone = judge.NoProof, len(part) == 1 && b.pingErr == nil
		b.link.Failed(&part[0], failure)
		b.link.LinkFailed(&part[0])
		return false
	}
	b.answered()
	return b.fail(part, failure)
}

func sizeOf(part []queue.Delivery) (size int) {
	for i := range part {
		size += part[i].Size()
	}
	return size
}
