package lanes

import (
	"layover/queue/internal/attempt"
	"layover/queue/internal/backlog"
	"layover/queue/internal/ledger"
)

// Settle applies a consumer's outcome for a message. sendNumber is the entry's Send.Number when it was sent. An outcome
// for an earlier sending, a second outcome, or one from another holder is ignored.
func (l *Lane) Settle(h *Holder, e *backlog.Entry, sendNumber uint32, outcome attempt.Outcome) {
	if !h.Holds(l) || e.Send.Number != sendNumber || e.Send.Outcome.Verdict != 0 {
		return
	}
	outcome = attempt.Checked(outcome)
	e.Send.Outcome = outcome
	l.Dest.activity.InFlight--
	if outcome.Verdict == attempt.Done || outcome.Verdict == attempt.Unheard {
		l.Dest.acks++
	}
	l.Attempt.Settle(outcome, l.LookingAhead(), l.Dest.acks)
	l.Advance()
}

// Advance applies the outcomes at the head of the lane, ends its attempt when nothing is in flight, and reschedules it.
// A message leaves only when all before it have, so a lane on disk is always an unbroken run of messages.
func (l *Lane) Advance() {
	for {
		for len(l.Messages.Window()) > 0 && l.countIfFinal(l.Messages.Window()[0]) {
			l.removeHead()
		}
		if l.Attempt.InFlight > 0 {
			break
		}
		if l.lease.holder != nil {
			l.endLease()
			l.Touch()
		}
		if len(l.Messages.Window()) == 0 {
			l.Attempt.Halted = false
			break
		}
		if !l.handleFailure() {
			break
		}
	}
	if l.Record.Count == 0 && l.Record.ID != 0 {
		l.reset()
	}
	l.reschedule()
}

// countIfFinal moves the head message out of the ledger's pending count, if its outcome means that it leaves the lane.
func (l *Lane) countIfFinal(e *backlog.Entry) (final bool) {
	dest := l.Dest
	var reason ledger.DropReason
	switch verdict := e.Send.Outcome.Verdict; verdict {
	case attempt.Done, attempt.Unheard:
		dest.Book.Deliver(e.Size(), verdict == attempt.Unheard)
		if tell := dest.table.options.OnLocalDelivery; tell != nil && dest.Local {
			tell(e.ID())
		}
		dest.dropStandbyCopies(&e.Entry)
		if e.Retain && !e.Live && !e.Send.Outdated && !dest.Local {
			dest.Newest.NoteDelivered(&e.Entry, l.Name, e.Send.Received)
		}
		return true
	case attempt.Rejected, attempt.Exhausted:
		if !dest.Local {
			l.park(e)
			return true
		}
		reason = ledger.DroppedAbandoned
	case attempt.Offline:
		reason = ledger.DroppedOffline
	case attempt.Expired:
		reason = ledger.DroppedExpired
	case attempt.Damaged:
		reason = ledger.DroppedDamaged
	case attempt.Superseded:
		reason = ledger.DroppedSuperseded
	case attempt.Empty:
		reason = ledger.DroppedEmpty
	default:
		return false
	}
	l.countDrop(e, reason)
	return true
}

func (l *Lane) removeHead() {
	l.Dest.forget(&l.Messages.Window()[0].Entry)
	l.Messages.PopHead()
	if l.Record.Retry.Seq != 0 {
		attempt.ClearFailures(&l.Record.Retry)
	}
	l.Touch()
}
