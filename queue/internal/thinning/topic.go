package thinning

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"time"

	"layover/queue/internal/backlog"
	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/ledger"
	"layover/queue/internal/newest"
	"layover/queue/internal/placement"
)

// Topic is the record of one copy of a topic, while a turn works on it.
type Topic struct {
	format.Thinned
	*Thinner
	upstream *upstream
	hash     format.TopicHash
	// sinceSent is how long ago its last message was sent. idleBytes is what its stored record adds to IdleBytes.
	sinceSent time.Duration
	idleBytes uint64
}

// load reads a topic. One that has no record, or a malformed one, starts afresh.
func (t *Thinner) load(u *upstream, hash format.TopicHash) (*Topic, error) {
	topic := &Topic{Thinner: t, upstream: u, hash: hash}
	value, found, err := t.Env.View.Get(u.dest.ID.ThinnedKey(hash))
	if !found {
		return topic, err
	}
	stored, err := format.DecodeThinned(value)
	if errors.Is(err, format.ErrMalformed) {
		return topic, nil
	} else if err != nil {
		return nil, err
	}
	age, err := t.Env.Time.Age(stored.Sent.At)
	topic.Thinned, topic.sinceSent, topic.idleBytes = stored, age.Elapsed, idleSize(stored.Timer, value)
	return topic, err
}

func idleSize(timer uint64, record []byte) uint64 {
	if timer < format.IdleTimers {
		return 0
	}
	return uint64(len(record) + format.Overhead)
}

// Verdict is what becomes of a new message.
type Verdict uint8

// The zero value is that of a message that is not thinned.
const (
	// Send puts it in its lane now.
	Send Verdict = iota
	// HoldChanged holds it back until the rule's Sample has passed. HoldSimilar also waits until the topic has been silent.
	HoldChanged
	HoldSimilar
	// Drop leaves it out, since the upstream gets the very same value without it.
	Drop
)

// Judge decides about a message, and changes nothing.
func (t *Topic) Judge(rule *Rule, e *format.Entry) (Verdict, error) {
	similar, same := false, false
	if t.Sent.Seq >= t.upstream.Since && t.Sent.Retain == e.Retain && len(t.Sent.Digest) > 0 && !t.keepsAhead(e.Retain) {
		same = t.Recall > format.RecallTime && bytes.Equal(t.Sent.Digest, digest(e.Payload))
		similar = same && rule.DropRepeats || rule.similar(t.Sent.Payload, e.Payload)
	}
	if similar {
		lost, err := t.mayBeLost(e)
		if err != nil {
			return Send, err
		}
		similar = !lost
	}
	switch {
	case similar && same:
		return Drop, nil
	case similar:
		return HoldSimilar, nil
	case t.sampleAllows():
		return Send, nil
	}
	return HoldChanged, nil
}

func digest(payload []byte) []byte {
	sum := format.FingerprintOf("", "", payload)
	return sum[:]
}

// mayBeLost reports whether the upstream may lack the last message sent, or may have another retained value in its place. like
// is the new message that resembles it. The ledger does not say which topic a drop hit, so once the last message has left its
// lane, any drop since it was sent counts.
func (t *Topic) mayBeLost(like *format.Entry) (bool, error) {
	dest := t.upstream.dest
	if like.Retain {
		newestSeq, err := dest.Newest.NewestSeq(like)
		if err != nil || newestSeq > t.Sent.Seq {
			return true, err
		}
	}
	if t.Sent.Losses == losses(dest, like) {
		return false, nil
	}
	waiting, err := dest.MayHold(t.Sent.Lane, t.Sent.Seq)
	return !waiting, err
}

// losses adds up an upstream's losses of the kinds that could hit a message like e: drops, and for a retained message also the
// times that the upstream has lost its state.
func losses(dest *lanes.Destination, e *format.Entry) (count uint64) {
	dropped := dest.Book.Totals().Dropped
	dropped[ledger.DroppedThinned], dropped[ledger.DroppedSuperseded], dropped[ledger.DroppedEmpty] = 0, 0, 0
	dropped[ledger.DroppedStandby] = 0 // the receiver has those from the main upstream
	if e.TTL <= 0 && e.Expiry <= 0 {
		dropped[ledger.DroppedExpired] = 0
	}
	if !e.Live {
		dropped[ledger.DroppedOffline] = 0
	}
	for _, each := range dropped {
		count += each
	}
	if e.Retain {
		count += dest.Newest.Losses()
	}
	return count
}

// keepsAhead reports whether a message that is held back must stay ahead of a new one. A plain message does not replace a
// retained one, or the upstream's retained value would stay out of date.
func (t *Topic) keepsAhead(retain bool) bool { return !retain && len(t.Held) > 0 && t.Held[0].Retain }

// kept returns how many of the held-back messages stay when a new message with that retain flag comes. It replaces the rest.
func (t *Topic) kept(retain bool) int {
	if t.keepsAhead(retain) {
		return 1
	}
	return 0
}

// Frees is the size of the messages that a new one replaces.
func (t *Topic) Frees(retain bool) (size int) {
	for i := t.kept(retain); i < len(t.Held); i++ {
		size += t.Held[i].Size()
	}
	return size
}

func (t *Topic) sampleAllows() bool { return t.Sent.Seq == 0 || t.sinceSent >= t.Sample }

// NoteSent carries out the verdict Send. Call it once the message is in its lane.
func (t *Topic) NoteSent(e *format.Entry, lane string) {
	t.dropFrom(0)
	t.remember(e, lane)
	t.store()
}

// Hold carries out HoldChanged or HoldSimilar, and counts the message as accepted.
func (t *Topic) Hold(verdict Verdict, h format.Held) {
	t.dropFrom(t.kept(h.Retain))
	h.Generation = t.Env.TakeChunkNumber()
	t.Held, t.Changed = append(t.Held, h), verdict == HoldChanged
	t.upstream.dest.Book.HoldBack(h.Size())
	t.upstream.dest.NoteHeldCopy(&h.Entry, t.hash)
	t.store()
}

// DropRepeat carries out Drop, and counts the message.
func (t *Topic) DropRepeat() {
	t.upstream.dest.Book.AcceptAndDrop(ledger.DroppedThinned)
	if len(t.Held) > 0 {
		t.dropFrom(0)
		t.store()
	}
}

// dropFrom drops the messages that are held back, from an index on, for a newer one.
func (t *Topic) dropFrom(index int) {
	for len(t.Held) > index {
		t.drop(index, ledger.DroppedThinned)
	}
}

func (t *Topic) drop(index int, reason ledger.DropReason) {
	h := t.take(index)
	t.upstream.dest.Book.DropHeldBack(reason, h.Size())
}

// take removes a message from those that are held back. The caller sees to the ledger.
func (t *Topic) take(index int) format.Held {
	h, u := t.Held[index], t.upstream
	t.Held = slices.Delete(t.Held, index, index+1)
	u.dest.ForgetCopy(&h.Entry)
	if h.Seq < u.Since && u.HeldBefore > 0 {
		u.HeldBefore--
		u.touch()
	}
	return h
}

func (t *Topic) remember(e *format.Entry, lane string) {
	t.Sent = format.Sent{At: t.Env.Time.Now(), Seq: e.Seq, Lane: lane, Retain: e.Retain, Losses: losses(t.upstream.dest, e)}
	t.sinceSent = 0
	if t.Recall >= format.RecallDigest {
		t.Sent.Digest = digest(e.Payload)
	}
	if t.Recall >= format.RecallPayload && len(e.Payload) <= MaxCompared {
		t.Sent.Payload = e.Payload
	}
}

// releaseWhile puts the messages that are held back in their lanes for as long as due holds, and stores any change.
func (t *Topic) releaseWhile(due func() bool) (err error) {
	before := len(t.Held)
	for err == nil && len(t.Held) > 0 && due() {
		err = t.releaseFirst()
	}
	if len(t.Held) < before {
		t.store()
	}
	return err
}

// releaseFirst gives the message a new place at its lane's tail, with the id and time that it has had since it came.
func (t *Topic) releaseFirst() error {
	dest, first := t.upstream.dest, &t.Held[0]
	if first.Live && dest.HadOutage(first.Seq, first.Priority) {
		t.drop(0, ledger.DroppedOffline)
		return nil
	}
	source := placement.Source{Topic: t.Topic, Client: first.Client, PerClient: first.Client != ""}
	choice, err := t.Placer.Rejoin(dest, first.Lane, first.EarlierLane, &source, t.Name)
	if err != nil {
		return err
	}
	outdated, err := t.isOutdated(&first.Entry)
	if err != nil {
		return err
	}
	h, l := t.take(0), choice.Lane
	e := &backlog.Entry{Entry: h.Entry}
	e.FixedID, e.Seq, e.Retain = h.ID(), t.Env.TakeSeq(), h.Retain && !outdated
	e.SetSerial(h.Serial())
	placing := lanes.Placing{Priority: h.Priority, ExpiryDue: t.Expiry.FirstDue(&e.Entry), Origin: newest.Origin{Topic: t.Topic}}
	if l.Record.Count > 0 && h.Seq < t.upstream.Since {
		placing.Priority = l.Record.Priority // the rules have changed since it came, so keep the lane's present priority
	}
	l.Release(e, placing)
	t.Placer.Pin(choice, e.Seq)
	t.remember(&e.Entry, l.Name)
	if len(t.Held) > 0 {
		t.Held[0].EarlierLane = l.Name
	}
	return nil
}

// isOutdated reports whether the upstream has been given a newer retained value while a message was held back.
func (t *Topic) isOutdated(e *format.Entry) (bool, error) {
	if !e.Retain {
		return false, nil
	}
	index := t.upstream.dest.Newest
	newestSeq, err := index.NewestSeq(e)
	if err != nil || newestSeq <= e.Seq {
		return false, err
	}
	received, err := t.Env.Time.Corrected(e.Received)
	if err != nil {
		return false, err
	}
	isNewest, err := index.ImportIsNewest(e.Topic, newest.Import{ID: e.ID(), Received: received, Relayed: true})
	return !isNewest, err
}

// due is the running time at which the first message that is held back may go, or else at which the sample's period ends.
func (t *Topic) due() uint64 {
	due := t.Env.Time.Now().Run
	if !t.sampleAllows() {
		due += uint64((t.Sample - t.sinceSent + time.Millisecond - 1).Milliseconds())
	}
	if len(t.Held) > 0 && !t.Changed {
		silence := min(cmp.Or(t.Sample, Silence), Silence)
		due = max(due, t.Held[0].Received.At.Run+uint64(silence.Milliseconds()))
	}
	return due
}

// store saves the topic's record, or deletes it if there is nothing left to remember. It only ever moves the timer to an
// earlier time. A timer that fires too soon is simply set again, which spares a busy topic two changes to the index for each
// message.
func (t *Topic) store() {
	timer := t.due()
	if len(t.Held) == 0 && t.sampleAllows() {
		if t.Recall == format.RecallTime {
			t.forget()
			return
		}
		timer = format.IdleTimers + t.Env.Meta.NextSeq
	}
	u := t.upstream
	if t.Timer == 0 || timer < t.Timer {
		t.clearTimer()
		t.Timer, u.next = max(timer, 1), min(u.next, timer)
		t.Env.View.Put(u.dest.ID.TimerKey(t.Timer, t.hash), format.TimerValue)
	}
	record := t.Encode()
	t.Env.View.Put(u.dest.ID.ThinnedKey(t.hash), record)
	t.countIdle(idleSize(t.Timer, record))
}

func (t *Topic) forget() {
	t.clearTimer()
	t.Env.View.Delete(t.upstream.dest.ID.ThinnedKey(t.hash))
	t.countIdle(0)
}

func (t *Topic) clearTimer() {
	if t.Timer != 0 {
		t.Env.View.Delete(t.upstream.dest.ID.TimerKey(t.Timer, t.hash))
		t.Timer = 0
	}
}

func (t *Topic) countIdle(size uint64) {
	if u := t.upstream; size != t.idleBytes {
		u.IdleBytes = u.IdleBytes - min(u.IdleBytes, t.idleBytes) + size
		t.idleBytes = size
		u.touch()
	}
}
