package queue

import (
	"context"

	"layover/queue/internal/attempt"
	"layover/queue/internal/lanes"
)

// Received is the other side's report on a message that was sent to it earlier. Lane, Nonce and Seq are those of the message's
// Delivery. The Outcome must be a final one, with which a message leaves its lane.
type Received struct {
	Lane       string
	Nonce, Seq uint64
	Outcome    Outcome
}

// receivedLane holds the reports for one lane, by Seq. last is the highest Seq among them.
type receivedLane struct {
	name     string
	last     uint64
	messages map[uint64]*Received
}

// SettleReceived gives messages their outcomes without sending them again, and returns when those and all earlier outcomes are
// on disk. It works from each lane's head, and stops at the first message that still has to be sent, so the messages behind
// that one are sent again too. It skips a lane that has anything in flight. settled, if not nil, is called on the writer's
// goroutine for each reported message that is settled, with only Message and Producer set.
func (q *Queue) SettleReceived(ctx context.Context, upstream string, received []Received, settled func(*Delivery)) error {
	left := groupByLane(received)
	for more := true; more; {
		var err error
		more, err = runAndSave(ctx, q, func(c *core) (bool, error) {
			c.env.ResetReadBudget()
			for ; len(left) > 0; left = left[1:] {
				l, err := c.table.Destination(upstream).Lane(left[0].name)
				if err != nil {
					return false, err
				}
				finished, err := c.dispatcher.settleReceived(l, left[0], settled)
				if !finished {
					return true, err
				}
			}
			return false, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func groupByLane(received []Received) (groups []*receivedLane) {
	byName := map[string]*receivedLane{}
	for i := range received {
		r := &received[i]
		group := byName[r.Lane]
		if group == nil {
			group = &receivedLane{name: r.Lane, messages: map[uint64]*Received{}}
			byName[r.Lane], groups = group, append(groups, group)
		}
		group.last, group.messages[r.Seq] = max(group.last, r.Seq), r
	}
	return groups
}

// settleReceived does one lane, as far as the read budget goes.
func (d *dispatcher) settleReceived(l *lanes.Lane, received *receivedLane, settled func(*Delivery)) (finished bool, err error) {
	if len(l.Messages.Window()) > 0 {
		return true, nil
	}
	defer l.Advance()
	for !d.env.ReadBudgetSpent() {
		k, err := l.NextChunk()
		if k == nil || err != nil {
			return err == nil, err
		}
		e := k.NextUnsent()
		if e == nil || e.Seq > received.last {
			return true, nil
		}
		// A message with no report may have been dropped unsent, and the drop not saved. So check again whether to drop it.
		var outcome Outcome
		outcome.Verdict, _, err = d.check(l, e)
		r := received.messages[e.Seq]
		if err == nil && r != nil && r.Nonce == e.Received.Nonce {
			outcome = attempt.Checked(r.Outcome)
			e.Send.Received, err = l.ReceiveTime(&e.Entry)
			if err == nil && settled != nil {
				settled(&Delivery{Message: messageOf(&e.Entry, l.Dest.Name, l.Name, l.Record.Priority), Producer: e.Producer})
			}
		}
		if outcome.Verdict == 0 || err != nil {
			return err == nil, err
		}
		l.Skip(e, outcome.Verdict)
		e.Send.Outcome.Reason = outcome.Reason
	}
	return false, nil
}
