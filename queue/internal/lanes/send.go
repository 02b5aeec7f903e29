package lanes

import (
	"slices"

	"layover/queue/internal/attempt"
	"layover/queue/internal/backlog"
	"layover/queue/internal/format"
)

// Holder is a consumer that lanes are leased to. A limit of zero is none.
type Holder struct {
	// MaxLanes is how many lanes it may hold at once, and MaxInFlight how many messages of each.
	MaxLanes, MaxInFlight int
	lanes                 []*Lane
}

// lease ties a lane to a holder while anything is in flight.
type lease struct {
	holder  *Holder
	index   int  // in holder.lanes
	blocked bool // the lane has more to send but must wait for an outcome; Table.blocked counts these
}

// Busy reports whether the holder has anything in flight.
func (h *Holder) Busy() bool { return len(h.lanes) > 0 }

// Full reports whether it holds all the lanes that it may.
func (h *Holder) Full() bool { return h.MaxLanes != 0 && len(h.lanes) >= h.MaxLanes }

// Holds reports whether a lane is leased to it.
func (h *Holder) Holds(l *Lane) bool { return l.lease.holder == h }

// MayTake reports whether the holder may be given a lane's next message.
func (h *Holder) MayTake(l *Lane) bool {
	return l.Sendable() && (h.Holds(l) || l.lease.holder == nil && !h.Full())
}

// ReturnAll settles all that the holder has in flight as Unsent.
func (h *Holder) ReturnAll() {
	for _, l := range slices.Clone(h.lanes) {
		for _, e := range slices.Clone(l.Messages.Window()) {
			l.Settle(h, e, e.Send.Number, attempt.Outcome{Verdict: attempt.Unsent})
		}
	}
}

// Sendable reports whether the lane has a message that may be sent now: by its holder, or by any holder if it is not leased.
func (l *Lane) Sendable() bool {
	if !l.Messages.HasUnsent() || l.Record.Due != 0 || l.Attempt.Halted {
		return false
	}
	return l.lease.holder == nil || l.Attempt.HasRoom(l.lease.holder.MaxInFlight)
}

// Skip gives the first unsent message, which must be e, a final verdict without sending it. Call Advance when done
// with the lane.
func (l *Lane) Skip(e *backlog.Entry, verdict attempt.Verdict) {
	e.Send.Outcome = attempt.Outcome{Verdict: verdict}
	l.Messages.EnterWindow(e)
}

// Send puts the first unsent message, which must be e, in flight. If needsSave is true, the message must not leave
// before the next save has succeeded. Call Advance when done with the lane.
func (l *Lane) Send(h *Holder, e *backlog.Entry) (needsSave bool, err error) {
	env, r := l.Dest.table.env, &l.Record
	e.Send.Received = e.Received
	if e.Received.Basis == format.TimeGuessed {
		needsSave, err = l.freezeGuessedTime(e)
		if err != nil {
			return false, err
		}
	}
	starting := l.lease.holder == nil
	if starting {
		l.lease.holder, l.lease.index = h, len(h.lanes)
		h.lanes = append(h.lanes, l)
		r.Started = env.Time.Now()
		if r.Retry.Attempts == 0 {
			r.Retry.AcksSeen = l.Dest.acks
		}
	}
	if starting || e.Seq > r.Mark {
		// The in-flight mark must be saved before the message leaves. For an upstream it is set ahead, to the last message
		// known, so that the next batches need not wait for a save. For Local it is exact, because a Local consumer tells its
		// subscriber whether a message may be a repeat.
		r.Mark = max(r.Mark, e.Seq)
		if !l.Dest.Local {
			r.Mark = max(r.Mark, l.Messages.LastKnownSeq())
		}
		needsSave = true
		l.Touch()
	}
	l.Attempt.Sent(e.Seq)
	l.Dest.activity.InFlight++
	e.Send.Outcome = attempt.Outcome{}
	l.Messages.EnterWindow(e)
	return needsSave || e.Seq >= env.SavedSeq, nil
}

func (l *Lane) endLease() {
	h := l.lease.holder
	if h == nil {
		return
	}
	end := len(h.lanes) - 1
	last := h.lanes[end]
	h.lanes[l.lease.index], last.lease.index = last, l.lease.index
	h.lanes[end] = nil
	h.lanes = h.lanes[:end]
	l.lease.holder = nil
	l.Record.Started, l.Record.Mark = format.Moment{}, l.Attempt.HighestSent
}
