package format

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"strings"
	"time"
)

// Entry is a stored message. The fields from Topic to ExtraCopy are those of queue.Message.
type Entry struct {
	Seq      uint64
	Received Arrival

	Topic                     string
	Payload, Properties, Note []byte
	TTL, Expiry               time.Duration
	Retain, LatestOnly, Live  bool
	ExtraCopy                 bool

	// Indexed says that FixedID is in the index of callers' own ids.
	Indexed bool
	// FixedID is the id, if that is not made from the nonce and Seq: a caller's own, or that of an earlier sending.
	FixedID string
	// FixedSerial is the serial, if that does not follow from the id or the entry. Only an entry with a FixedID has one.
	FixedSerial uint32
	// Blob, if it is set, refers to the payload, and Payload is empty.
	Blob Blob
	// ParkedFor is queue.Delivery.ParkedFor.
	ParkedFor string
	// Producer is queue.Delivery.Producer.
	Producer string
	// GuessNumber is set if the receive time is a guess and the message has another copy that may reach the same receiver.
	// Those copies have the same number. It names their bit in a GuessBlock, which makes them all go out with the same time.
	GuessNumber uint64
	// AwaitsOwnTopic is set on a standby's copy if the main upstream gets the message under several topics, and this copy's
	// Topic is one of them. The copy is then dropped only when the main upstream delivers the message under that Topic.
	AwaitsOwnTopic bool
}

// InlineSize is the size of what the entry itself holds, which leaves out a Blob.
func (e *Entry) InlineSize() int {
	return len(e.Topic) + len(e.Payload) + len(e.Properties) + len(e.Note)
}

// Size is what the message counts for, wherever its payload is.
func (e *Entry) Size() int { return e.InlineSize() + e.Blob.Size }

// ID returns the message's id, which never changes.
func (e *Entry) ID() string {
	if e.FixedID != "" {
		return e.FixedID
	}
	return JoinID(e.Received.Nonce, e.Seq)
}

// JoinID makes a message's id.
func JoinID(nonce, seq uint64) string {
	var raw [8]byte
	var text [16 + 1 + 20]byte
	binary.BigEndian.PutUint64(raw[:], nonce)
	return string(strconv.AppendUint(append(hex.AppendEncode(text[:0], raw[:]), '-'), seq, 10))
}

// SplitID undoes JoinID. ok is false for an id that JoinID cannot have made.
func SplitID(id string) (nonce, seq uint64, ok bool) {
	first, second, _ := strings.Cut(id, "-")
	nonce, nonceErr := strconv.ParseUint(first, 16, 64)
	seq, seqErr := strconv.ParseUint(second, 10, 64)
	return nonce, seq, cmp.Or(nonceErr, seqErr) == nil && id == JoinID(nonce, seq)
}

// Serials is how many serials there are. They run from one.
const Serials = 1_000_000

// SerialOf returns a message's serial. That is fixedSerial if it is set. Otherwise it is computed from a nonce and a sequence
// number: those in fixedID if JoinID made that id, or else nonce and seq.
func SerialOf(fixedSerial uint32, fixedID string, nonce, seq uint64) uint32 {
	if fixedSerial != 0 {
		return fixedSerial
	}
	if fixedID != "" {
		if idNonce, idSeq, ok := SplitID(fixedID); ok {
			nonce, seq = idNonce, idSeq
		}
	}
	return uint32((nonce%Serials+seq%Serials)%Serials) + 1
}

// Serial is queue.Delivery.Serial.
func (e *Entry) Serial() uint32 { return SerialOf(e.FixedSerial, e.FixedID, e.Received.Nonce, e.Seq) }

// SetSerial gives the entry a serial, and must be called after any change to its id or Seq. It leaves FixedSerial zero if
// serial is zero, or is what Serial would compute anyway.
func (e *Entry) SetSerial(serial uint32) {
	e.FixedSerial = 0
	if e.FixedID != "" && serial != e.Serial() {
		e.FixedSerial = serial
	}
}

// An entry's flags say which of its fields are stored. The common ones fit the first byte.
const (
	hasArrival = 1 << iota // otherwise it is that of the previous entry
	hasTopic               // otherwise it is that of the previous entry
	isRetained
	hasProperties
	hasNote
	hasLifetime
	isLatestOnly
	hasFixedID
	isIndexed
	isLive
	hasBlob
	hasParkedFor
	hasFixedSerial
	hasProducer // otherwise it is that of the previous entry
	isExtraCopy
	hasGuessNumber
	awaitsOwnTopic
)

// previous has the fields of the entry before, which the next one stores only where it differs.
type previous struct {
	seq      uint64
	received Arrival
	topic    string
	producer string
}

// encode appends the entry, and then makes it the previous one.
func (e *Entry) encode(value *encoder, before *previous) {
	flags := flagIf(e.Received != before.received, hasArrival) | flagIf(e.Topic != before.topic, hasTopic) |
		flagIf(e.Retain, isRetained) | flagIf(len(e.Properties) > 0, hasProperties) |
		flagIf(len(e.Note) > 0, hasNote) | flagIf(e.TTL > 0 || e.Expiry > 0, hasLifetime) |
		flagIf(e.LatestOnly, isLatestOnly) | flagIf(e.FixedID != "", hasFixedID) | flagIf(e.Indexed, isIndexed) |
		flagIf(e.Live, isLive) | flagIf(e.Blob.Size > 0, hasBlob) | flagIf(e.ParkedFor != "", hasParkedFor) |
		flagIf(e.FixedSerial != 0, hasFixedSerial) | flagIf(e.Producer != before.producer, hasProducer) |
		flagIf(e.ExtraCopy, isExtraCopy) | flagIf(e.GuessNumber != 0, hasGuessNumber) | flagIf(e.AwaitsOwnTopic, awaitsOwnTopic)
	value.uint(flags, e.Seq-before.seq)
	before.seq = e.Seq
	if flags&hasArrival != 0 {
		value.uint(e.Received.Nonce, e.Received.At.Boot, uint64(e.Received.Basis), e.Received.At.Run)
		// The difference barely changes within a boot, so it compresses well.
		value.int(e.Received.Wall - int64(e.Received.At.Run))
		before.received = e.Received
	}
	if flags&hasTopic != 0 {
		value.string(e.Topic)
		before.topic = e.Topic
	}
	if flags&hasProperties != 0 {
		value.bytes(e.Properties)
	}
	if flags&hasNote != 0 {
		value.bytes(e.Note)
	}
	if flags&hasLifetime != 0 {
		value.int(int64(e.TTL))
		value.int(int64(e.Expiry))
	}
	if flags&hasFixedID != 0 {
		value.string(e.FixedID)
	}
	if flags&hasBlob != 0 {
		value.uint(e.Blob.ID, uint64(e.Blob.Size))
	}
	if flags&hasParkedFor != 0 {
		value.string(e.ParkedFor)
	}
	if flags&hasFixedSerial != 0 {
		value.uint(uint64(e.FixedSerial))
	}
	if flags&hasProducer != 0 {
		value.string(e.Producer)
		before.producer = e.Producer
	}
	if flags&hasGuessNumber != 0 {
		value.uint(e.Seq - e.GuessNumber)
	}
	value.bytes(e.Payload)
}

// decode fills an empty entry, and then makes it the previous one.
func (e *Entry) decode(d *decoder, before *previous) {
	flags := d.uint()
	before.seq += d.uint()
	if flags&hasArrival != 0 {
		received := &before.received
		received.Nonce, received.At.Boot = d.uint(), d.uint()
		received.Basis, received.At.Run = TimeBasis(d.uint()), d.uint()
		received.Wall = d.int() + int64(received.At.Run)
	}
	if flags&hasTopic != 0 {
		before.topic = d.string()
	}
	e.Seq, e.Received, e.Topic = before.seq, before.received, before.topic
	e.Retain, e.LatestOnly = flags&isRetained != 0, flags&isLatestOnly != 0
	e.Indexed, e.Live = flags&isIndexed != 0, flags&isLive != 0
	e.ExtraCopy, e.AwaitsOwnTopic = flags&isExtraCopy != 0, flags&awaitsOwnTopic != 0
	if flags&hasProperties != 0 {
		e.Properties = d.bytes()
	}
	if flags&hasNote != 0 {
		e.Note = d.bytes()
	}
	if flags&hasLifetime != 0 {
		e.TTL, e.Expiry = time.Duration(d.int()), time.Duration(d.int())
	}
	if flags&hasFixedID != 0 {
		e.FixedID = d.string()
	}
	if flags&hasBlob != 0 {
		e.Blob = Blob{ID: d.uint(), Size: int(d.uint() & math.MaxInt32)}
	}
	if flags&hasParkedFor != 0 {
		e.ParkedFor = d.string()
	}
	if flags&hasFixedSerial != 0 {
		e.FixedSerial = uint32(d.uint())
	}
	if flags&hasProducer != 0 {
		before.producer = d.string()
	}
	if flags&hasGuessNumber != 0 {
		e.GuessNumber = e.Seq - d.uint()
	}
	e.Producer, e.Payload = before.producer, d.bytes()
}

// ParkReason says why a message was set aside.
type ParkReason string

// Package queue documents each reason.
const (
	ParkedRejected  ParkReason = "rejected"
	ParkedExhausted ParkReason = "exhausted"
)

// Parked is a message that has been set aside, with what is needed to return it to its lane.
type Parked struct {
	Entry
	Lane      string
	Priority  int
	Reason    ParkReason
	LastError string
	// Mark tells when the message was parked, for comparison with the results of lanes.Table.ParkedMark. It is zero in format
	// 1.
	Mark uint64
}

// Encode returns the stored form.
func (p *Parked) Encode() []byte {
	value := newEncoder(p.Size() + len(p.Lane) + len(p.LastError) + 2*Overhead)
	value.string(p.Lane)
	value.int(int64(p.Priority))
	value.string(string(p.Reason))
	value.string(p.LastError)
	p.encode(&value, &previous{})
	if p.Mark != 0 {
		value.uint(p.Mark)
	}
	return value
}

// DecodeParked undoes Encode.
func DecodeParked(value []byte) (*Parked, error) {
	d := newDecoder(value)
	p := &Parked{Lane: d.string(), Priority: int(d.int()), Reason: ParkReason(d.string()), LastError: d.string()}
	p.decode(&d, &previous{})
	if len(d.rest) > 0 {
		p.Mark = d.uint()
	}
	return p, d.err
}
