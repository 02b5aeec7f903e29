package newest

import (
	"hash/crc64"

	"layover/queue/internal/format"
)

var digestTable = crc64.MakeTable(crc64.ECMA)

func digest(e *format.Entry) uint64 {
	return crc64.Update(crc64.Update(uint64(len(e.Payload)), digestTable, e.Payload), digestTable, e.Properties)
}

// NoteDelivered records that the upstream has acknowledged a retained message. sent is the receive time that the message went
// out with. It does nothing if the topic has a newer message.
func (x *Index) NoteDelivered(e *format.Entry, lane string, sent format.Arrival) {
	r, err := x.Retained(e.Topic)
	if err != nil {
		x.env.ReadFailed(err)
		return
	}
	if r.Seq > e.Seq {
		return
	}
	r.Seq, r.Lane, r.ID, r.Received = e.Seq, lane, e.ID(), sent
	r.SentIn, r.Digest = x.state.Losses+1, digest(e)
	x.putRetained(e.Topic, &r)
}

// NoteLoss records that the upstream has lost all that it has acknowledged. A resend starts again from the first topic.
func (x *Index) NoteLoss() {
	x.state.Losses++
	x.resendFrom = ""
	x.putState()
}

// Losses counts the calls of NoteLoss, over all runs.
func (x *Index) Losses() uint64 { return x.state.Losses }

// ResendDue reports whether no resend has finished since the last loss.
func (x *Index) ResendDue() bool { return x.state.Resent < x.state.Losses }

// lost reports whether the upstream acknowledged a message before its last loss, and was not given it since.
func (x *Index) lost(r *format.Retained) bool { return r.SentIn != 0 && r.SentIn <= x.state.Losses }

// NextLost reads the next page of topics whose values the upstream has lost.
func (x *Index) NextLost() (Page, error) { return x.Scan(x.resendFrom, x.lost) }

// ResumeAt makes NextLost start at a topic.
func (x *Index) ResumeAt(topic string) { x.resendFrom = topic }

// FinishResend records that every lost value has been queued again.
func (x *Index) FinishResend() {
	x.state.Resent = x.state.Losses
	x.putState()
}

// LostValue reads the record of e's topic, and reports whether e has the very content that the upstream lost.
func (x *Index) LostValue(e *format.Entry) (r format.Retained, lost bool, err error) {
	r, err = x.Retained(e.Topic)
	return r, err == nil && x.lost(&r) && r.Digest == digest(e), err
}

// NoteResent stores r, a record from LostValue, so that it points to the newly queued message that resends its value.
func (x *Index) NoteResent(topic string, r format.Retained, resend format.Newest) {
	r.Newest, r.SentIn = resend, x.state.Losses+1
	x.putRetained(topic, &r)
}
