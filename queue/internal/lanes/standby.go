package lanes

import (
	"errors"
	"slices"

	"layover/queue/internal/backlog"
	"layover/queue/internal/format"
	"layover/queue/internal/ledger"
)

// standby is the state with which a standby's copies are dropped once its main upstream has delivered the message. A standby
// stores a record for each of its messages, which says where the copies are. The record is deleted with the last copy. A
// message that the main upstream thins, drops or parks stays with the standby.
type standby struct {
	// standbys are the destinations that stand in for this one. active says that this one stands in for another.
	standbys []*Destination
	active   bool
	// hasRecords says that the store may have such records for this destination. It stays set if a reload clears active, so
	// that the records are still deleted when their messages leave.
	hasRecords bool
	// inFlight are copies that were being sent when the main upstream delivered theirs.
	inFlight []format.StandbyCopy
}

// SetStandbys replaces all that is known of standbys. mainOf names the upstream that a destination stands in for, if any.
func (t *Table) SetStandbys(mainOf func(*Destination) string) {
	for _, d := range t.destinations {
		d.standby.standbys = nil
	}
	for _, d := range t.destinations {
		d.standby.active = mainOf(d) != ""
		d.standby.hasRecords = d.standby.hasRecords || d.standby.active
		main := t.Find(mainOf(d))
		for main != nil && main != d && !slices.Contains(main.standby.standbys, d) {
			main.standby.standbys = append(main.standby.standbys, d)
			main = t.Find(mainOf(main))
		}
	}
}

// findStandbyRecords notes which destinations have records, with one read for each and one more.
func (t *Table) findStandbyRecords() error {
	for from := format.SpaceStart(format.SpaceStandby); ; {
		page, err := t.env.View.Scan(from, format.SpaceEnd(format.SpaceStandby), 1)
		if len(page.Records) == 0 {
			return err
		}
		id := format.DestOf(page.Records[0].Key)
		for _, d := range t.destinations {
			d.standby.hasRecords = d.standby.hasRecords || d.ID == id
		}
		from = (id + 1).Prefix(format.SpaceStandby)
	}
}

// SharesReceiver reports whether the destination is a standby, or has one.
func (d *Destination) SharesReceiver() bool { return d.standby.active || len(d.standby.standbys) > 0 }

// StandsInFor reports whether the destination is a standby of another, or of one of that one's standbys.
func (d *Destination) StandsInFor(main *Destination) bool {
	return slices.Contains(main.standby.standbys, d)
}

// editCopies changes the record of a message. After a failed read it does nothing, and the message may be sent twice.
func (d *Destination) editCopies(e *format.Entry, edit func(format.StandbyCopies) format.StandbyCopies) {
	view, key := d.table.env.View, d.ID.StandbyKey(e)
	var copies format.StandbyCopies
	value, found, err := view.Get(key)
	if found {
		copies, err = format.DecodeStandbyCopies(value)
	}
	if errors.Is(err, format.ErrMalformed) {
		copies = nil
	} else if err != nil {
		d.table.env.ReadFailed(err)
		return
	}
	copies = edit(copies)
	if len(copies) > 0 {
		view.Put(key, copies.Encode())
	} else if found {
		view.Delete(key)
	}
}

// noteCopy records a message that has joined one of a standby's lanes.
func (l *Lane) noteCopy(e *backlog.Entry) {
	if l.Dest.standby.active {
		l.Dest.addCopy(&e.Entry, format.StandbyCopy{Lane: l.Name, Chunk: e.ChunkNumber(), Seq: e.Seq})
	}
}

// NoteHeldCopy records a message that thinning holds back, if the destination is a standby.
func (d *Destination) NoteHeldCopy(e *format.Entry, topic format.TopicHash) {
	if d.standby.active {
		d.addCopy(e, format.StandbyCopy{Seq: e.Seq, Held: string(topic[:])})
	}
}

func (d *Destination) addCopy(e *format.Entry, c format.StandbyCopy) {
	if e.AwaitsOwnTopic {
		c.Topic = e.Topic
	}
	d.editCopies(e, func(copies format.StandbyCopies) format.StandbyCopies { return append(copies, c) })
}

// ForgetCopy removes a copy from a standby's record of its message. Call it when the copy leaves its lane or is no longer held
// back.
func (d *Destination) ForgetCopy(e *format.Entry) {
	if d.standby.hasRecords {
		d.editCopies(e, func(copies format.StandbyCopies) format.StandbyCopies {
			return slices.DeleteFunc(copies, func(c format.StandbyCopy) bool { return c.Seq == e.Seq })
		})
	}
}

// dropStandbyCopies drops the standbys' copies of a message that this destination has just delivered. A copy that cannot be
// dropped yet is listed for DropReturnedCopies.
func (d *Destination) dropStandbyCopies(delivered *format.Entry) {
	for _, standby := range d.standby.standbys {
		var found format.StandbyCopies
		standby.editCopies(delivered, func(copies format.StandbyCopies) (kept format.StandbyCopies) {
			for _, c := range copies {
				if c.Topic == "" || c.Topic == delivered.Topic {
					found = append(found, c)
				} else {
					kept = append(kept, c)
				}
			}
			return kept
		})
		for _, c := range found {
			if !standby.dropCopy(c) {
				standby.standby.inFlight = append(standby.standby.inFlight, c)
			}
		}
	}
}

// dropCopy drops a standby's copy, and reports whether it is gone. A copy that is in flight, or cannot be read, stays.
func (d *Destination) dropCopy(c format.StandbyCopy) (gone bool) {
	if len(c.Held) == len(format.TopicHash{}) {
		err := d.table.DropHeld(d, format.TopicHash([]byte(c.Held)), c.Seq)
		if err != nil {
			d.table.env.ReadFailed(err)
		}
		return err == nil
	}
	l, err := d.Lane(c.Lane)
	if err == nil && !l.MayHold(c.Seq) {
		return true
	}
	var k *backlog.Chunk
	if err == nil {
		k, err = l.Messages.Chunk(c.Chunk)
	}
	if err != nil {
		d.table.env.ReadFailed(err)
		return false
	}
	isCopy := func(e *backlog.Entry) bool { return e.Seq == c.Seq }
	if slices.ContainsFunc(k.Entries()[:k.Sent()], isCopy) {
		return false
	}
	l.Drop(k, ledger.DroppedStandby, isCopy)
	return true
}

// DropReturnedCopies drops what standbys have given back unsent, if their main upstreams delivered it meanwhile.
func (t *Table) DropReturnedCopies() {
	for _, d := range t.destinations {
		// A drop may let later messages of its lane count as delivered, which can append to an inFlight list. That is safe
		// here, because only the lists of d's own standbys can grow, never d's.
		d.standby.inFlight = slices.DeleteFunc(d.standby.inFlight, d.dropCopy)
	}
}
