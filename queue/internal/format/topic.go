package format

// Newest points to a topic's newest message, so that the next one can replace it.
type Newest struct {
	Seq, Chunk uint64
	Lane       string
}

// Encode returns the stored form.
func (n Newest) Encode() []byte {
	value := newEncoder(24 + len(n.Lane))
	n.encode(&value)
	return value
}

func (n Newest) encode(value *encoder) {
	value.uint(n.Seq, n.Chunk)
	value.string(n.Lane)
}

// DecodeNewest undoes Encode, and also reads the start of a Retained record. A malformed value gives zeros.
func DecodeNewest(value []byte) Newest {
	d := newDecoder(value)
	return decodeNewest(&d)
}

func decodeNewest(d *decoder) Newest { return Newest{Seq: d.uint(), Chunk: d.uint(), Lane: d.string()} }

// DecodeNewestSeq is DecodeNewest(value).Seq, without a copy of the lane's name.
func DecodeNewestSeq(value []byte) uint64 {
	d := newDecoder(value)
	return d.uint()
}

// Retained describes the newest retained message that a topic has had. Format 1 has only its Newest.
type Retained struct {
	Newest
	ID       string
	Received Arrival
	Imported bool
	// Source is the publisher's name for the topic, if the upstream has another.
	Source string
	// SentIn tells whether the upstream has lost the message. It is RetainedState.Losses plus one, as of the delivery or the
	// last resend, so the message is lost once Losses has reached it. It is zero if the message is undelivered or live.
	SentIn uint64
	// Digest is a checksum of its content. It is set at delivery.
	Digest uint64
}

// Encode returns the stored form.
func (r *Retained) Encode() []byte {
	value := newEncoder(72 + len(r.Lane) + len(r.ID) + len(r.Source))
	r.encode(&value)
	value.string(r.ID)
	value.string(r.Source)
	value.uint(flagIf(r.Imported, 1), r.SentIn, r.Digest, r.Received.At.Boot, r.Received.At.Run, uint64(r.Received.Basis))
	value.int(r.Received.Wall)
	return value
}

// DecodeRetained undoes Encode.
func DecodeRetained(value []byte) (r Retained, err error) {
	d := newDecoder(value)
	r.Newest = decodeNewest(&d)
	if len(d.rest) > 0 {
		r.ID, r.Source, r.Imported = d.string(), d.string(), d.uint() == 1
		d.uints(&r.SentIn, &r.Digest, &r.Received.At.Boot, &r.Received.At.Run)
		r.Received.Basis, r.Received.Wall = TimeBasis(d.uint()), d.int()
	}
	return r, d.err
}

// RetainedState is what an upstream stores about its retained topics as a whole.
type RetainedState struct {
	// Losses counts the times that the upstream has lost its retained messages. Resent is what Losses was when the last resend
	// finished.
	Losses, Resent uint64
	// The newest sequence number and certain time among the Retained records that have been pruned.
	PrunedSeq  uint64
	PrunedTime int64
}

// Encode returns the stored form.
func (s RetainedState) Encode() []byte {
	value := newEncoder(32)
	value.uint(s.Losses, s.Resent, s.PrunedSeq)
	value.int(s.PrunedTime)
	return value
}

// DecodeRetainedState undoes Encode.
func DecodeRetainedState(value []byte) (RetainedState, error) {
	d := newDecoder(value)
	state := RetainedState{Losses: d.uint(), Resent: d.uint(), PrunedSeq: d.uint(), PrunedTime: d.int()}
	return state, d.err
}

// RulePeriod is a set of rules, as their Text, and the period in which they chose lanes. The period ended when the queue's
// Status.Generation reached Until.
type RulePeriod struct {
	Text string
	// Until is zero while no other rules have followed.
	Until uint64
}

// EncodeRulePeriods returns the value of a RulesKey.
func EncodeRulePeriods(periods []RulePeriod) []byte {
	value := newEncoder(64)
	value.uint(uint64(len(periods)))
	for _, period := range periods {
		value.uint(period.Until)
		value.string(period.Text)
	}
	return value
}

// DecodeRulePeriods undoes EncodeRulePeriods.
func DecodeRulePeriods(value []byte) (periods []RulePeriod, err error) {
	d := newDecoder(value)
	for range d.count() {
		periods = append(periods, RulePeriod{Until: d.uint(), Text: d.string()})
	}
	return periods, d.err
}

// Pin says which lane a topic's newest message joined.
type Pin struct {
	Seq  uint64
	Lane string
}

// Encode returns the stored form.
func (p Pin) Encode() []byte {
	value := newEncoder(12 + len(p.Lane))
	value.uint(p.Seq)
	value.string(p.Lane)
	return value
}

// DecodePin undoes Encode. A malformed value gives zeros.
func DecodePin(value []byte) Pin {
	d := newDecoder(value)
	return Pin{Seq: d.uint(), Lane: d.string()}
}
