package lanes

import (
	"layover/queue/internal/attempt"
	"layover/queue/internal/backlog"
	"layover/queue/internal/format"
	"layover/queue/internal/ledger"
)

// park stores a copy of the head message among the parked ones.
func (l *Lane) park(e *backlog.Entry) {
	outcome := e.Send.Outcome
	record := format.Parked{Entry: e.Entry, Lane: l.Name, Priority: l.Record.Priority, Reason: format.ParkedRejected, LastError: outcome.Reason}
	if outcome.Verdict == attempt.Exhausted {
		record.Reason = format.ParkedExhausted
	}
	record.Received, record.Indexed = e.Send.Received, false
	record.Mark = l.Dest.table.advanceParkedMark(0)
	l.Dest.table.env.View.Put(l.Dest.ID.ParkedKey(e.Seq), record.Encode())
	l.Dest.Book.Park(e.Size())
}

// ParkedMark returns a number above the Mark of every message that is parked, and not above that of any parked later.
func (t *Table) ParkedMark() uint64 { return t.advanceParkedMark(1) }

// advanceParkedMark raises the mark to the running time if it is behind, adds step, and returns it. Using running time keeps
// marks rising after a restart without their being saved.
func (t *Table) advanceParkedMark(step uint64) uint64 {
	t.parkedMark = max(t.parkedMark, t.env.Time.Now().Run) + step
	return t.parkedMark
}

// Parked reads a parked message, or returns nil if there is none with that sequence number.
func (d *Destination) Parked(seq uint64) (*format.Parked, error) {
	value, found, err := d.table.env.View.Get(d.ID.ParkedKey(seq))
	if !found {
		return nil, err
	}
	return format.DecodeParked(value)
}

// DropParked removes a parked message for good.
func (d *Destination) DropParked(parked *format.Parked, reason ledger.DropReason) {
	d.deleteParked(parked)
	d.Book.DropParked(reason, parked.Size())
}

// Requeue puts a parked message at the lane's tail, as the entry e, which must have the same size.
func (l *Lane) Requeue(parked *format.Parked, e *backlog.Entry, placing Placing) {
	l.Dest.deleteParked(parked)
	l.Dest.Book.Requeue(parked.Size())
	l.enqueue(e, placing)
}

func (d *Destination) deleteParked(parked *format.Parked) {
	d.table.env.View.Free(d.ID.ParkedKey(parked.Seq), parked.Size())
	d.forget(&parked.Entry)
}
