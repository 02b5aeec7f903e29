package queue

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"layover/queue/internal/backlog"
	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/newest"
	"layover/queue/internal/ownids"
	"layover/queue/internal/placement"
	"layover/queue/internal/thinning"
)

// maxSaveBytes bounds the memory of one save. Only a message for thousands of lanes comes near it.
const maxSaveBytes = 8 << 20

// target is one copy of a write, with all that had to be read for it.
type target struct {
	placement.Choice
	thinned
	message *Message
	ownID   []byte // its key in the index of callers' own ids, if it goes there
	// ordinal counts the write's earlier copies for the same upstream.
	ordinal   uint64
	duplicate bool
	// taken says that the copy is accounted for: it was queued or held back, or left out as a duplicate or an unchanged value.
	taken bool
}

// size is what a write adds to a save, and local is the part of that which goes to Local lanes.
func (w *Write) size() (size, local int) {
	size = Overhead
	var blob *byte // the payload that its Local copies share
	for i := range w.Messages {
		m := &w.Messages[i]
		bytes := m.Size() + Overhead
		if m.needsBlob() {
			if blob == &m.Payload[0] {
				bytes -= len(m.Payload)
			}
			blob = &m.Payload[0]
		}
		size += bytes
		if m.Upstream == Local {
			local += bytes
		}
	}
	for _, record := range w.Records {
		size += len(record.Key) + len(record.Value)
	}
	return size, local
}

// CutProducer gives the part of a producer's name that is stored with its messages, where it counts only as Overhead.
func CutProducer(name string) string {
	if len(name) <= Overhead {
		return name
	}
	return strings.Clone(strings.ToValidUTF8(name[:Overhead], ""))
}

func (w *Write) gated() bool { return w.Gate != nil && !w.PassGate }

// serial returns the serial for a write's messages. An imported or relayed message keeps the one that it came with. A new
// message's is made from nonce and seq, even if its publisher's own id looks like one that the queue made.
func (w *Write) serial(nonce, seq uint64) uint32 {
	if w.Received.IsZero() {
		return SerialOf(0, "", nonce, seq)
	}
	return w.Serial
}

// write applies a Submit.
func (c *core) write(cmd *command) {
	w := &cmd.write
	var waited time.Duration
	if !cmd.since.IsZero() {
		waited = time.Since(cmd.since)
	}
	receipt, err := c.accept(w, c.arrival(w, waited))
	if err != nil && w.Gate != nil && !errors.Is(err, ErrFull) {
		w.Gate.failure = err
	}
	if !receipt.Duplicate {
		changeRecords(c.env.View, w.Records)
	}
	if cmd.done != nil {
		c.callers = append(c.callers, caller{done: cmd.done, receipt: receipt, err: err})
	}
}

// arrival is when a write's messages were received, given how long it has waited for its turn.
func (c *core) arrival(w *Write, waited time.Duration) format.Arrival {
	received := c.env.Time.Arrival(c.nonce, waited)
	if !w.Received.IsZero() {
		received.Wall, received.Basis = w.Received.UnixMilli(), format.TimeCertain
		if w.ReceivedUncertain {
			received.Basis = format.TimeUncertain
		}
	}
	return received
}

// accept queues a write's messages. It reads first and changes after, so a failed read changes nothing.
func (c *core) accept(w *Write, received format.Arrival) (Receipt, error) {
	if len(w.Messages) > 0 && w.gated() && w.Gate.failure != nil {
		return Receipt{}, c.refuse(w.Messages, w.Gate.failure)
	}
	if len(w.Messages) > 0 && c.saveError != nil && c.env.View.UnsavedBytes()+c.table.Chunks.UnsavedBytes() > c.options.Limits.UnsavedBytes {
		return Receipt{}, c.refuse(w.Messages, c.saveError)
	}
	targets, duplicate, err := c.resolve(w)
	imported, outdated := !w.Received.IsZero() && !w.Relayed, false
	if err == nil && !w.Received.IsZero() {
		outdated, err = checkImport(c.table, w, received)
	}
	if err != nil {
		c.env.ReadFailed(err)
		return Receipt{}, c.refuse(w.Messages, fmt.Errorf("%w: %w", ErrNotConfirmed, err))
	}
	defer clear(targets)

	receipt := Receipt{ID: w.ID, Duplicate: duplicate, Outdated: outdated}
	seq := c.env.Meta.NextSeq // the sequence number in the id that the copies share
	var queuedIDs, missedIDs [][]byte
	var full []*target // the upstreams' copies that there is no room for
	for i := range targets {
		if !duplicate && !w.unsplit && c.table.Chunks.UnsavedBytes() > maxSaveBytes {
			changeRecords(c.env.View, w.Records)
			c.save()
			if c.saveError != nil {
				err = c.refuse(w.Messages[i:], c.saveError)
				break
			}
		}
		t := &targets[i]
		m, dest := t.message, t.Lane.Dest
		// A live message is dropped and never refused, because its producer would offer it again when it is old.
		switch {
		case duplicate || t.duplicate:
			dest.Book.Duplicate()
			t.taken = true
		case m.Live && !dest.Carries(m.Priority):
			dest.Book.AcceptAndDrop(DroppedOffline)
		case !m.Live && w.gated() && slices.Contains(w.Gate.full, dest):
			full = append(full, t)
		case t.verdict == thinning.Drop:
			t.topic.DropRepeat()
			t.taken = true
		case !w.Relayed && !c.hasRoom(t, w.Producer):
			if m.Live {
				dest.Book.AcceptAndDrop(DroppedOverflow)
			} else {
				full = append(full, t)
			}
		default:
			t.taken, c.env.Meta.NextSeq = true, max(c.env.Meta.NextSeq, seq+t.ordinal+1)
			e := &backlog.Entry{Entry: m.entry()}
			e.Seq, e.Received, e.FixedID, e.Indexed = seq+t.ordinal, received, w.ID, t.ownID != nil && t.verdict == thinning.Send
			if t.ordinal > 0 && w.ID == "" {
				e.FixedID = format.JoinID(c.nonce, seq) // an upstream's entries each need a number of their own
			}
			e.SetSerial(w.serial(c.nonce, seq))
			if !dest.Local {
				e.Producer = CutProducer(w.Producer)
			}
			t.relateToOthers(&e.Entry, targets, seq)
			c.place(t, e, imported)
			if e.Indexed {
				queuedIDs = append(queuedIDs, t.ownID)
			}
		}
		if t.verdict != thinning.Send && t.taken && t.ownID != nil && !duplicate && !t.duplicate {
			missedIDs = append(missedIDs, t.ownID)
		}
	}
	if receipt.ID == "" && c.env.Meta.NextSeq > seq {
		receipt.ID = format.JoinID(c.nonce, seq)
	}
	stored := len(full) > 0 && storedElsewhere(targets, full)
	for _, t := range full {
		if !slices.Contains(receipt.Full, t.Lane.Dest.Name) {
			receipt.Full = append(receipt.Full, t.Lane.Dest.Name)
		}
		// This copy is counted as dropped. A repeat must not bring it back behind newer messages.
		if stored && t.ownID != nil {
			missedIDs = append(missedIDs, t.ownID)
		}
	}
	// After a failed save part way through, some lanes lack their copies, so the write must not pass for a repeat.
	if err == nil {
		rememberIDs(c.table, queuedIDs, missedIDs, w.Fingerprint)
	}
	if len(full) > 0 {
		err = cmp.Or(err, countMissingCopies(w, full, stored))
	}
	if w.Once != nil && err == nil {
		c.env.View.Put(format.OpaqueKey(w.Once), nil)
	}
	return receipt, err
}

// hasRoom reports whether a copy fits. It first drops others if that is the upstream's policy.
func (c *core) hasRoom(t *target, producer string) bool {
	return t.replacesHeld() && !c.room.NoRoom(t.Lane.Dest) || c.room.Admit(t.Lane, t.message.Size(), t.message.Priority, producer)
}

// place queues or holds back a copy, whose entry is e.
func (c *core) place(t *target, e *backlog.Entry, imported bool) {
	if t.verdict != thinning.Send {
		t.holdBack(&e.Entry)
		return
	}
	c.enqueue(t.Choice, t.message, e, imported)
	if t.topic != nil {
		t.topic.NoteSent(&e.Entry, t.Lane.Name)
	}
}

// storedElsewhere reports whether the write may be accepted without the missing copies, because another upstream has taken a
// copy and had room for all of its own. A live copy does not count. A thinned copy counts only if all the missing copies are
// thinned too.
func storedElsewhere(targets []target, missing []*target) bool {
	return slices.ContainsFunc(targets, func(t target) bool {
		return t.taken && !t.Lane.Dest.Local && !t.message.Live && !slices.ContainsFunc(missing, func(other *target) bool {
			return other.Lane.Dest == t.Lane.Dest || t.topic != nil && other.topic == nil
		})
	})
}

// enqueue puts e, which is the entry of a new message m, in its chosen lane.
func (c *core) enqueue(choice placement.Choice, m *Message, e *backlog.Entry, imported bool) {
	if m.needsBlob() {
		choice.Lane.Dest.MoveToBlob(&e.Entry)
	}
	origin := newest.Origin{Topic: m.Source.Topic, Imported: imported}
	choice.Lane.Accept(e, lanes.Placing{Priority: m.Priority, ExpiryDue: c.expiry.FirstDue(&e.Entry), Origin: origin})
	c.placer.Pin(choice, e.Seq)
}

// countMissingCopies counts the copies that their upstreams had no room for. If another upstream has stored the message, they
// count as dropped and the write succeeds, because holding the producer back would starve that upstream too. Otherwise they
// count as refused, and the write fails with ErrFull.
func countMissingCopies(w *Write, full []*target, stored bool) error {
	for _, t := range full {
		dest := t.Lane.Dest
		if stored {
			dest.Book.AcceptAndDrop(DroppedOverflow)
			continue
		}
		dest.Book.Refuse()
		if w.Gate != nil && !slices.Contains(w.Gate.full, dest) {
			w.Gate.full = append(w.Gate.full, dest)
		}
	}
	if stored {
		return nil
	}
	return ErrFull
}

// refuse counts messages as refused, and returns err.
func (c *core) refuse(messages []Message, err error) error {
	for i := range messages {
		c.table.Destination(messages[i].Upstream).Book.Refuse()
	}
	return err
}

// resolve finds a write's lanes, and whether all of it has been accepted before.
func (c *core) resolve(w *Write) (targets []target, duplicate bool, err error) {
	if w.Once != nil {
		_, duplicate, err = c.env.View.Get(format.OpaqueKey(w.Once))
		if err != nil {
			return nil, false, err
		}
	}
	targets = c.targets[:0]
	indexed, repeated := 0, 0
	for i := range w.Messages {
		m := &w.Messages[i]
		t, dest := target{message: m}, c.table.Destination(m.Upstream)
		if !dest.Local {
			t.ordinal = nextOrdinal(targets, dest)
			t.thinned, err = c.judgeThinning(dest, m)
		}
		if err == nil {
			t.Choice, err = c.placer.Choose(dest, m.Lane, &m.Source, m.Topic)
		}
		if err != nil {
			return nil, false, err
		}
		if w.ID != "" && !dest.Local && !w.Relayed {
			t.ownID = ownids.Key(dest.ID, w.ID, m.Topic, m.Payload)
			t.duplicate, err = c.table.OwnIDs.Has(t.ownID)
			if err != nil {
				return nil, false, err
			}
			indexed++
			if t.duplicate {
				repeated++
			}
		}
		targets = append(targets, t)
	}
	c.targets = targets
	// A write whose copies are all repeats is a duplicate as a whole, unless it has a Fingerprint. That caller has asked
	// FindRepeats, and has already acted on the answer.
	return targets, duplicate || w.Fingerprint == nil && indexed > 0 && repeated == indexed, nil
}

// nextOrdinal counts the targets that are for a destination.
func nextOrdinal(targets []target, dest *lanes.Destination) uint64 {
	for i := len(targets) - 1; i >= 0; i-- {
		if targets[i].Lane.Dest == dest {
			return targets[i].ordinal + 1
		}
	}
	return 0
}
