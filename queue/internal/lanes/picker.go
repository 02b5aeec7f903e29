package lanes

import (
	"cmp"
	"slices"

	"layover/queue/internal/format"
	"layover/queue/internal/schedule"
)

// Picker chooses the lanes of one batch for an upstream. It follows the schedule, within what the holder can take.
type Picker struct {
	dest       *Destination
	holder     *Holder
	raisedOnly bool

	choice   schedule.Choice[Lane] // the last one
	setAside []*Lane

	acceptedFirst bool
	listed        bool
	preferred     []*Lane // for acceptedFirst, in the order to send them
}

// NewPicker starts a batch. raisedOnly and acceptedFirst are as in queue.Budget. Close must follow in the same turn.
func (d *Destination) NewPicker(h *Holder, raisedOnly, acceptedFirst bool) Picker {
	raisedOnly = raisedOnly || d.pause == format.BulkPaused || d.links.holdOrdinary
	return Picker{dest: d, holder: h, raisedOnly: raisedOnly, acceptedFirst: acceptedFirst}
}

// Idle reports, without reading, that an upstream has nothing to send at a running time.
func (d *Destination) Idle(now uint64) bool { return d.schedule.Idle(now) }

// Next returns the lane to send from, or nil if there is none. It may be leased to another holder.
func (p *Picker) Next() *Lane {
	p.choice = p.scheduled()
	if l := p.choice.Lane; p.acceptedFirst && l != nil {
		preferred := p.firstPreferred()
		if preferred != nil && preferred.Record.Priority >= l.Record.Priority {
			p.choice = schedule.Choice[Lane]{Lane: preferred}
		}
	}
	return p.choice.Lane
}

// scheduled asks the schedule, unless the holder is full. Then only its own lanes can be chosen.
func (p *Picker) scheduled() schedule.Choice[Lane] {
	if !p.holder.Full() {
		return p.dest.schedule.Choose(p.raisedOnly)
	}
	for _, l := range p.holder.lanes {
		if l.Sendable() && (l.Record.Priority > 0 || !p.raisedOnly) {
			return schedule.Choice[Lane]{Lane: l}
		}
	}
	return schedule.Choice[Lane]{}
}

func (p *Picker) firstPreferred() *Lane {
	if !p.listed {
		p.listPreferred()
	}
	for len(p.preferred) > 0 && !p.holder.MayTake(p.preferred[0]) {
		p.preferred = p.preferred[1:]
	}
	if len(p.preferred) == 0 {
		return nil
	}
	return p.preferred[0]
}

// listPreferred lists the lanes whose last message was accepted. Only lanes in memory remember that. In every second batch it
// adds one more: of the lanes that have not failed, the one whose next message is the newest. In order of arrival alone, a
// device that has just begun to publish would wait behind any number of bad messages.
func (p *Picker) listPreferred() {
	var newest *Lane
	for _, l := range p.dest.lanes {
		switch {
		case !p.holder.MayTake(l):
		case l.Attempt.AcceptedAt > 0:
			p.preferred = append(p.preferred, l)
		case l.Record.Retry.Seq == 0 && (newest == nil || l.Messages.NextSeq() > newest.Messages.NextSeq()):
			newest = l
		}
	}
	slices.SortFunc(p.preferred, func(a, b *Lane) int {
		return cmp.Or(cmp.Compare(b.Record.Priority, a.Record.Priority), cmp.Compare(b.Attempt.AcceptedAt, a.Attempt.AcceptedAt))
	})
	if newest != nil && p.dest.newestNext {
		p.preferred = append(p.preferred, newest)
	}
	p.listed, p.dest.newestNext = true, !p.dest.newestNext
}

// Charge counts the bytes that the last lane from Next has sent. priority is what the lane had before it sent them.
func (p *Picker) Charge(priority, bytes int) { p.dest.schedule.Charge(p.choice, priority, bytes) }

// SetAside keeps a lane that has nothing for this holder out of the rest of the batch.
func (p *Picker) SetAside(l *Lane) {
	p.preferred = slices.DeleteFunc(p.preferred, func(other *Lane) bool { return other == l })
	l.place.Leave()
	p.setAside = append(p.setAside, l)
}

// Close returns the lanes that were set aside to the schedule.
func (p *Picker) Close() {
	for _, l := range p.setAside {
		l.reschedule()
	}
}
