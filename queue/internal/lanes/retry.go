package lanes

import (
	"slices"
	"time"

	"layover/queue/internal/attempt"
	"layover/queue/internal/backlog"
)

// LookingAhead reports whether the lane is going on past a Suspect message at its head.
func (l *Lane) LookingAhead() bool {
	window := l.Messages.Window()
	return len(window) > 0 && window[0].Send.Outcome.Verdict == attempt.Suspect
}

// handleFailure decides what a lane does when nothing is in flight and its head has failed. It reports whether the
// window should be looked at again.
func (l *Lane) handleFailure() (again bool) {
	window := l.Messages.Window()
	head := &window[0].Send.Outcome
	if head.Verdict == attempt.Unsent {
		l.rewind(0)
		return true
	}
	if head.Verdict == attempt.Suspect {
		at := slices.IndexFunc(window, endsLookAhead)
		var stop attempt.Outcome
		if at >= 0 {
			stop = window[at].Send.Outcome
		}
		switch {
		case at < 0 && l.Messages.HasUnsent():
			l.noteFailure()
			return false
		case stop.Verdict == attempt.Unsent:
			l.rewind(at)
			return true
		case stop.Verdict == attempt.Later && stop.Schedule != nil:
			l.wait(stop.Schedule.Delay, at)
			return false
		case (stop.Verdict == attempt.Done || stop.Verdict == attempt.Unheard) && head.Schedule != nil:
			l.Attempt.Width = 1
			l.rewind(0)
			return true
		}
	}
	counts := head.Verdict != attempt.Later && head.Schedule == nil
	exhausted := counts && attempt.Spend(&l.Record.Retry, window[0].Seq, l.Dest.acks, l.Dest.MaxAttempts)
	if !exhausted {
		l.BackOff()
		return false
	}
	head.Verdict = attempt.Exhausted
	l.Attempt.Halted = slices.ContainsFunc(window, func(e *backlog.Entry) bool { return e.Send.Outcome.Verdict == attempt.Retry })
	return true
}

// endsLookAhead reports whether a message's outcome stops the lane from looking further past its Suspect head. It does if the
// message was accepted, or must be sent again.
func endsLookAhead(e *backlog.Entry) bool {
	switch e.Send.Outcome.Verdict {
	case attempt.Done, attempt.Unheard, attempt.Retry, attempt.Later, attempt.Unsent:
		return true
	}
	return false
}

func (l *Lane) noteFailure() {
	head := l.Messages.Window()[0]
	attempt.NoteFailure(&l.Record.Retry, head.Seq, head.Send.Outcome)
	l.Dest.activity.LastRetry = head.Send.Outcome.Reason
}

// BackOff makes a lane whose head has failed wait, and then resend from its head, one message at first. Nothing may be
// in flight.
func (l *Lane) BackOff() {
	l.noteFailure()
	l.Attempt.Width = 1
	if schedule := l.Messages.Window()[0].Send.Outcome.Schedule; schedule != nil {
		l.wait(schedule.Delay, 0)
		return
	}
	retry, options := &l.Record.Retry, &l.Dest.table.options
	retry.Failures++
	l.wait(options.Backoff.Delay(int(min(retry.Failures, 64)), options.Random.Float64()), 0)
}

// wait makes the lane wait, and then resend from an index in its window.
func (l *Lane) wait(delay time.Duration, from int) {
	if delay > 0 {
		env := l.Dest.table.env
		l.Record.Retry.Delay = delay
		l.setDue(env.Time.After(delay))
		env.WakeBy(l.Record.Due)
	}
	l.rewind(from)
	l.Touch()
}

// rewind makes the window unsent again from an index on, and forgets those outcomes.
func (l *Lane) rewind(from int) {
	l.Messages.Rewind(from)
	l.Attempt.Halted = false
}

func (l *Lane) setDue(due uint64) {
	if l.Record.Due != 0 {
		l.Dest.Book.EndBackoff()
	}
	if due != 0 {
		l.Dest.Book.StartBackoff()
	}
	l.Record.Due = due
}

// wake ends the lane's backoff.
func (l *Lane) wake() {
	l.setDue(0)
	l.Touch()
	l.reschedule()
}

// WakeIfDue ends the lane's backoff if that is over. Otherwise it asks for a turn when it will be.
func (l *Lane) WakeIfDue() {
	env := l.Dest.table.env
	switch {
	case l.Record.Due == 0:
	case l.Record.Due > env.Time.Now().Run:
		env.WakeBy(l.Record.Due)
	default:
		l.wake()
	}
}

// ForgetFailure ends the backoff that a message caused, because it is about to be dropped. The messages behind it need
// not wait.
func (l *Lane) ForgetFailure(seq uint64) {
	if seq == l.Record.Retry.Seq && len(l.Messages.Window()) == 0 {
		attempt.ClearFailures(&l.Record.Retry)
		l.wake()
	}
}

// WakeDueLanes ends the backoffs that are over, if the destination is a connected upstream.
func (d *Destination) WakeDueLanes() {
	for d.links.attached > 0 && !d.Local && d.Book.WaitingLanes() > 0 {
		l, _ := d.schedule.FirstWaiting() // it reports its own failure
		if l == nil {
			return
		}
		l.WakeIfDue()
		if l.Record.Due != 0 {
			return
		}
	}
}

// WakeLanes ends up to limit backoffs at once, as far as the read budget goes.
func (d *Destination) WakeLanes(limit int) (woken int, err error) {
	for ; woken < limit; woken++ {
		l, err := d.schedule.FirstWaiting()
		if l == nil || err != nil {
			return woken, err
		}
		l.wake()
	}
	return woken, nil
}

// EndLookAheads returns each lane to its Suspect head, unless it has something in flight.
func (d *Destination) EndLookAheads() {
	for _, l := range d.lanes {
		if l.LookingAhead() && l.Attempt.InFlight == 0 {
			l.rewind(0)
			l.wake()
		}
	}
}
