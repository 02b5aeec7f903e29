package lanes

// MayHaveRaised reports, without reading, whether a message of raised priority may be ready to send.
func (d *Destination) MayHaveRaised() bool { return d.schedule.MayHaveRaised() }

// OldestUnsent gives the lowest sequence number that waits to be sent at some priority or above, or math.MaxUint64. It
// leaves out the lanes that are backing off.
func (d *Destination) OldestUnsent(leastPriority int) (uint64, error) {
	oldest, err := d.schedule.Oldest(leastPriority)
	for _, l := range d.lanes {
		if l.lease.blocked && l.Record.Priority >= leastPriority {
			oldest = min(oldest, l.Messages.NextSeq())
		}
	}
	return oldest, err
}

// HoldOrdinary makes batches leave out the priorities of zero and below, or ends that. It does not count as an outage, so it
// drops no live messages.
func (d *Destination) HoldOrdinary(hold bool) { d.links.holdOrdinary = hold }
