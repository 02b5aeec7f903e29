package broker

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"layover/internal/wakeup"
	"layover/queue"
)

// When a session ends, what it was given through a shared subscription and has not acknowledged goes to the
// group's other members (MQTT 5, section 4.8.2). The rest of its lane is counted as abandoned.

// handoverPause is how long to wait for a lane that yields no message, or after a disk error, before trying the next lane.
const handoverPause = time.Second

// retireLane disposes of the lane of a session that is ending.
func (b *Broker) retireLane(s *session) {
	b.stopFeed(s)
	switch {
	case s.lane.name == "":
	case s.everShared:
		b.ended = append(b.ended, &s.lane)
		wakeup.Signal(b.laneEnded)
	default:
		b.queue.DropLane(queue.Local, s.lane.name, queue.DroppedAbandoned)
	}
}

// handOverLanes empties the lanes of ended sessions, a batch at a time and in turns, until the broker stops.
func (b *Broker) handOverLanes() {
	for !b.findEndedLanes() {
		if !b.pause(handoverPause) {
			return
		}
	}
	for b.running.Err() == nil {
		var next *lane
		b.locked(func() {
			if len(b.ended) > 0 {
				next, b.ended = b.ended[0], b.ended[1:]
			}
		})
		if next == nil {
			select {
			case <-b.laneEnded:
			case <-b.running.Done():
			}
			continue
		}
		empty, err := b.handOverBatch(next)
		// After a power cut, a message that has an expiry is held back until its age is known.
		held := errors.Is(err, context.DeadlineExceeded)
		b.locked(func() {
			delete(b.heldLanes, next.name)
			if held {
				b.heldLanes[next.name] = true
			}
			if !empty {
				b.ended = append(b.ended, next)
			}
		})
		if err != nil && !held {
			b.pause(handoverPause)
		}
	}
}

// findEndedLanes adds to b.ended the lanes that a stop or a crash left without a session. It reports whether the lanes could
// be listed.
func (b *Broker) findEndedLanes() bool {
	if b.queue.Status().Upstreams[queue.Local].Lanes == 0 {
		return true
	}
	return nil == b.queue.Lanes(b.running, queue.Local, func(info queue.LaneInfo) error {
		b.locked(func() {
			known := func(l *lane) bool { return l.name == info.Name }
			if b.sessionOf(info.Name) == nil && !slices.ContainsFunc(b.ended, known) {
				b.ended = append(b.ended, &lane{name: info.Name, sent: unknownProgress})
			}
		})
		return nil
	})
}

// unknownProgress is the value of lane.sent for a lane whose session is no longer known. Only Delivery.Repeat then says
// whether a message may have been sent.
const unknownProgress = ^uint64(0)

// sessionOf is the session that has a lane, or nil.
func (b *Broker) sessionOf(laneName string) *session {
	if s := b.sessions[LaneOwner(laneName)]; s != nil && s.lane.name == laneName {
		return s
	}
	return nil
}

func (b *Broker) handOverBatch(l *lane) (empty bool, err error) {
	info, err := b.queue.Lane(b.running, queue.Local, l.name)
	if err != nil || info.Messages == 0 {
		return err == nil, err
	}
	link := b.queue.Attach(queue.Local, queue.LinkOptions{Lane: l.name})
	defer link.Close()
	ctx, cancel := context.WithTimeout(b.running, handoverPause)
	defer cancel()
	batch, err := link.Take(ctx, queue.Budget{Messages: maxTake / heldOverhead, Bytes: maxTake})
	if err != nil {
		return false, err
	}
	// A message leaves its old lane only once it is on disk in its new one.
	var failed atomic.Bool
	outcomes := make([]queue.Outcome, len(batch))
	b.locked(func() {
		for i := range batch {
			outcomes[i] = b.handOver(l, &batch[i], func(_ queue.Receipt, err error) {
				if err != nil && !queue.AwaitsSave(err) {
					failed.Store(true)
				}
			})
		}
	})
	// After a failed save the new copies go with the next one, and so do these outcomes.
	_, err = b.queue.Commit(b.closeDeadline, queue.Write{})
	if failed.Load() || err != nil && !queue.AwaitsSave(err) {
		return false, errors.Join(err, queue.ErrNotConfirmed)
	}
	for i := range batch {
		link.Settle(&batch[i], outcomes[i])
	}
	return false, err
}

// handOver gives a message to another member of its group, if it has one, and returns its outcome in the old lane.
func (b *Broker) handOver(from *lane, delivery *queue.Delivery, saved func(queue.Receipt, error)) queue.Outcome {
	abandoned := queue.Outcome{Verdict: queue.Rejected, Reason: "its session has ended"}
	n, ok := noteOf(delivery)
	seq, was := n.seq, n.grant
	switch {
	case !ok:
		return queue.Outcome{Verdict: queue.Damaged}
	case seq <= from.done || slices.Contains(from.early, seq):
		return from.outcomeOf(seq)
	case was.share == "":
		return abandoned
	case was.qos == 2 && seq <= from.sent && (from.sent != unknownProgress || delivery.Repeat):
		return abandoned // the member may have acted on it, so no other may have it
	}
	member := b.tree.group(was.share).choose(b, delivery.Topic)
	if member == nil {
		return abandoned
	}
	m := messageOf(delivery, n)
	m.qos, m.retain = was.qos, delivery.Retain
	var how grant
	how.widen(member, m)
	var write queue.Write
	b.deliver(member.session, m, how, &write, false)
	b.queue.Submit(write, saved)
	return queue.Outcome{Verdict: queue.Done}
}
