package lanes

import "layover/queue/internal/format"

// links is what a destination knows of its consumers. An upstream is in an outage while it has no link or is paused.
// For priorities of zero and below, it is also in one while it takes only raised priorities. A restart is an outage too.
type links struct {
	attached int
	// raisedOnly is what the last request for a batch asked.
	raisedOnly bool
	// holdOrdinary is set by Destination.HoldOrdinary.
	holdOrdinary bool
	// A message whose sequence number is below these has met an outage. raisedFrom is for raised priorities, and bulkFrom is
	// for the others.
	raisedFrom, bulkFrom uint64
}

// Attach counts a new link.
func (d *Destination) Attach() { d.links.attached++ }

// Detach counts a link that has closed.
func (d *Destination) Detach() {
	d.links.attached--
	if d.links.attached > 0 {
		return
	}
	// Lanes that started from empty during this connection could go ahead of the backlog. For the next connection they are part
	// of it.
	for l := d.schedule.AnyWoken(); l != nil; l = d.schedule.AnyWoken() {
		l.place.Woken = false
		l.reschedule()
	}
	d.noteOutage()
}

// SetRaisedOnly notes whether the links are asking for raised priorities alone.
func (d *Destination) SetRaisedOnly(raisedOnly bool) {
	d.links.raisedOnly = raisedOnly
	d.noteOutage()
}

// Pause is how far an operator has stopped the upstream.
func (d *Destination) Pause() format.Pause { return d.pause }

// SetPause pauses or resumes the upstream.
func (d *Destination) SetPause(pause format.Pause) {
	d.pause = pause
	d.Touch()
	d.noteOutage()
}

// Carries reports whether the upstream is being sent messages of a priority.
func (d *Destination) Carries(priority int) bool {
	return d.links.attached > 0 && d.pause != format.Paused && (priority > 0 || d.pause != format.BulkPaused && !d.links.raisedOnly)
}

// noteOutage must be called after every change that may have begun an outage. If there is one, it marks all the messages queued
// so far as having met it.
func (d *Destination) noteOutage() {
	if d.links.attached == 0 {
		d.links.raisedOnly = false
	}
	if !d.Carries(format.MaxPriority) {
		d.links.raisedFrom = d.table.env.Meta.NextSeq
	}
	if !d.Carries(0) {
		d.links.bulkFrom = d.table.env.Meta.NextSeq
	}
}

// MetOutage reports whether one of the lane's messages is live and has met an outage, so that it must not be sent.
func (l *Lane) MetOutage(e *format.Entry) bool {
	return e.Live && l.Dest.HadOutage(e.Seq, l.Record.Priority)
}

// HadOutage reports whether there has been an outage for a priority since the message seq was queued.
func (d *Destination) HadOutage(seq uint64, priority int) bool {
	if priority > 0 {
		return seq < d.links.raisedFrom
	}
	return seq < d.links.bulkFrom
}

// AddConsumer counts a link to this Local lane, and keeps the lane in memory until RemoveConsumer.
func (l *Lane) AddConsumer() {
	l.cached.consumers++
	l.reschedule()
}

// RemoveConsumer undoes AddConsumer.
func (l *Lane) RemoveConsumer() {
	l.cached.consumers--
	l.Messages.Unload()
	l.reschedule()
}

func (l *Lane) hasConsumer() bool {
	if l.Dest.Local {
		return l.cached.consumers > 0
	}
	return l.Dest.links.attached > 0
}
