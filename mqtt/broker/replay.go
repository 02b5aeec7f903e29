package broker

import (
	"slices"
	"time"

	"layover/internal/wakeup"
	"layover/queue"
)

// A replay sends a new subscription its retained messages. They come straight from the retained store, a batch at a time, as
// fast as the subscriber takes them. So all that a replay keeps, in memory or on disk, is its position. A persistent session
// resumes from that position after a reconnect or a restart.

const (
	// replaySearch bounds how many bytes of topics a replay scans before it releases the broker's lock.
	replaySearch = 32 << 10
	// replayCheck is how long a replay waits before it asks whether its last batch was dropped from the lane.
	replayCheck = time.Second
)

// replay is how far a subscription has got with its retained messages. It is stored with the subscription.
type replay struct {
	// Since is the broker's version when the subscription was made. Later values reach it as ordinary publishes.
	Since uint64 `json:"since"`
	// Through is the last topic that the replay has dealt with.
	Through string `json:"through,omitzero"`
	// Provisional marks the replay of a site that has not sent its filters yet. It sends nothing, and only keeps Since for
	// the site's real subscriptions to inherit.
	Provisional bool `json:"provisional,omitzero"`
}

// replayPace is the part of a connection's outbox that keeps its replays to the subscriber's pace.
type replayPace struct {
	// spent is the size of the current batch. seq is the number of the batch's last message at QoS 1 or 2, and stamp is the
	// outbox stamp of its last message at QoS 0.
	spent      int
	seq, stamp uint64
	// wake is set while a goroutine runs the replays.
	wake chan struct{}
	// suback is set while the reader is handling a SUBSCRIBE.
	suback *reply
}

// versionAt is the lowest version that is given out at a moment. Versions thereby rise across restarts.
func versionAt(moment queue.Moment) uint64 { return moment.Run << 20 }

func (b *Broker) nextVersion() uint64 {
	b.version = max(b.version+1, versionAt(b.queue.Now()))
	return b.version
}

func (b *Broker) beginReplay(sub *subscription, r *replay) {
	sub.replay, b.version = r, max(b.version, r.Since)
	sub.session.replays = append(sub.session.replays, sub)
}

func (sub *subscription) endReplay() {
	s := sub.session
	if at := slices.Index(s.replays, sub); at == 0 {
		s.replays = s.replays[1:]
	} else if at > 0 {
		s.replays = slices.Delete(s.replays, at, at+1)
	}
	sub.replay = nil
}

// replayRetained sends retained messages until there are no more, or the subscriber has to take some first.
func (c *conn) replayRetained() (finished bool) {
	b := c.broker
	for more := true; more; {
		b.locked(func() {
			finished = c.out.closed || len(c.session.replays) == 0 || c.handlingStopped.Load()
			more = !finished && c.replayMayGoOn()
			if more {
				c.replayStep(c.session.replays[0])
			}
		})
	}
	return finished
}

// continueReplays leaves the rest of a session's replays to a goroutine. It needs the lock.
func (c *conn) continueReplays() {
	b, pace := c.broker, &c.out.replay
	if pace.wake != nil || len(c.session.replays) == 0 {
		return
	}
	pace.wake = make(chan struct{}, 1)
	wake := pace.wake
	b.busy++
	c.helpers.Go(func() {
		for !c.replayRetained() {
			_ = b.queue.Admit(b.closeDeadline) // fails only once the connection has been abandoned
			select {
			case <-wake:
			case <-c.left:
			case <-time.After(replayCheck):
				c.skipDroppedBatch()
			}
		}
		b.locked(func() {
			pace.wake = nil
			b.busy--
			if !c.out.closed && !c.handlingStopped.Load() {
				c.continueReplays() // one may have begun meanwhile
			}
		})
	})
}

func (c *conn) wakeReplay() {
	if pace := &c.out.replay; pace.wake != nil && c.batchSent() {
		wakeup.Signal(pace.wake)
	}
}

func (c *conn) batchSent() bool {
	out, lane := &c.out, &c.session.lane
	return max(lane.sent, lane.done) >= out.replay.seq && (len(out.qos0) == 0 || out.qos0[0].stamp > out.replay.stamp)
}

func (c *conn) replayMayGoOn() bool {
	pace := &c.out.replay
	if pace.spent >= c.broker.allowance() && c.batchSent() {
		pace.spent = 0
	}
	return pace.spent < c.broker.allowance()
}

// skipDroppedBatch lets a replay go on if its last batch will never be sent, as it has expired or been trimmed.
func (c *conn) skipDroppedBatch() {
	b := c.broker
	var name string
	b.locked(func() {
		if len(c.out.ready)+len(c.out.inFlight) == 0 {
			name = c.session.lane.name
		}
	})
	if name == "" {
		return
	}
	if info, err := b.queue.Lane(b.running, queue.Local, name); err == nil && info.Messages == 0 {
		b.locked(func() { c.out.replay.seq = 0 })
	}
}

// replayStep goes on with a replay for a short while.
func (c *conn) replayStep(sub *subscription) {
	b, r, pace := c.broker, sub.replay, &c.out.replay
	searched, allowance := 0, b.allowance()
	finished := b.retained.search(sub.pattern, r.Through, func(m *message, matches bool) bool {
		r.Through = m.topic
		if matches && m.version <= r.Since && b.sendRetained(sub, m) {
			pace.spent += m.cost() + heldOverhead
			if min(sub.QoS, m.qos) == 0 {
				pace.stamp = c.out.stamps
			} else {
				pace.seq = c.session.lane.last
			}
		}
		searched += len(m.topic) + len(sub.pattern) + entryOverhead
		return searched < replaySearch && pace.spent < allowance
	})
	if finished {
		sub.endReplay()
		if sub.session.persistent {
			b.saveLater(sub.record())
		}
	}
}

// sendEarly is called before a publish is delivered, because the publish must not overtake its topic's retained message. It
// sends the retained message to the subscriptions whose replays have not reached it yet. It then gives that message a new
// version, so that those replays skip it.
func (b *Broker) sendEarly(p *publication, replaying []*subscription) {
	m := b.retained.get(p.topic)
	if m == nil {
		return
	}
	waiting := slices.DeleteFunc(replaying, func(sub *subscription) bool {
		return m.version > sub.replay.Since || m.topic <= sub.replay.Through
	})
	for _, sub := range waiting {
		b.sendRetained(sub, m)
	}
	m.version = b.nextVersion()
	// After a restart, a retained message's version comes from the time at which it was stored. Storing it again keeps the
	// replays of persistent sessions from sending it twice.
	persistent := func(sub *subscription) bool { return sub.session.persistent }
	if !p.retain && !reserved(m.topic) && b.retained.live(m) && slices.ContainsFunc(waiting, persistent) {
		p.write.Records = append(p.write.Records, retainedRecord(m, b.queue.Now()))
	}
}

// sendRetained delivers a retained message to a subscription, if the message is live and the client may read it. It reports
// whether it did.
func (b *Broker) sendRetained(sub *subscription, m *message) bool {
	s := sub.session
	if !b.retained.live(m) || !s.rights(b.policy.Load()).MayReceive(m.topic) {
		return false
	}
	if s.conn != nil {
		s.conn.holdForSuback()
	}
	how := grant{retain: true}
	how.widen(sub, m)
	var write queue.Write
	b.deliver(s, m, how, &write, false)
	if len(write.Messages) > 0 {
		if s.persistent {
			write.Records = append(write.Records, sub.record())
		}
		b.submitAhead(write)
	}
	return true
}

// holdForSuback makes deliveries wait for the SUBACK, if a SUBSCRIBE is being handled.
func (c *conn) holdForSuback() {
	if answer := c.out.replay.suback; answer != nil && !answer.endsHold {
		answer.endsHold = true
		c.out.holds++
	}
}
