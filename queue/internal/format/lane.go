package format

import (
	"math"
	"time"
)

// UnknownIndexEnd is the IndexTo of a lane of format 1, which has all of its chunks in the lane index.
const UnknownIndexEnd = math.MaxUint64

// Lane is the record of a lane that holds something.
type Lane struct {
	// ID is the number of its first chunk, so a lane that empties and fills again has a new one. It is zero while
	// the lane is empty.
	ID       uint64
	Priority int
	// Every message below the sequence number Floor has left, and so has every chunk below HeadChunk.
	Floor, HeadChunk uint64
	// Chunks lists the lane's chunks in order, except those numbered from IndexFrom up to IndexTo. The lane index lists those.
	Chunks             []ChunkRef
	IndexFrom, IndexTo uint64
	// Oldest is when the lane's first message came. It may be a little early: the time of a message that was just ahead of that
	// one.
	Oldest       Moment
	Count, Bytes uint64
	// Producer is a hash of who last wrote to it. It is set only where the oldest messages are dropped for room.
	Producer uint64

	// Started is when the attempt in flight began, or zero if there is none. Mark is the in-flight mark: no message with a
	// higher sequence number has been sent. So after a restart, only the messages up to Mark may be repeats.
	Started Moment
	Mark    uint64

	// SentGuesses say which messages went out with a guessed time, which a repeat must keep.
	SentGuesses []SentGuess

	// Due is the running time at which its backoff ends, or zero if it is not waiting.
	Due   uint64
	Retry Retry
}

// SentGuess says that a boot's messages, up to a sequence number, were sent while their time was still a guess.
type SentGuess struct {
	Boot, Through uint64
}

// Retry is the retry state of the message at a lane's head.
type Retry struct {
	// Seq is the message that failed, or zero if none has.
	Seq uint64
	// Failures counts the failures in a row, of any kind, and sets the delay. Attempts counts only those that lead to parking.
	Failures, Attempts uint64
	// AcksSeen is the Destination.Acks at the last attempt.
	AcksSeen  uint64
	Delay     time.Duration
	LastError string
}

// Encode returns the stored form.
func (l *Lane) Encode() []byte { return l.Append(make([]byte, 0, l.EncodedSize())) }

// EncodedSize is about the size of the stored form.
func (l *Lane) EncodedSize() int { return 64 + len(l.Retry.LastError) + 12*len(l.Chunks) }

// Append appends the stored form to a buffer.
func (l *Lane) Append(buffer []byte) []byte {
	r, value := &l.Retry, encoder(append(buffer, Version))
	value.int(int64(l.Priority))
	value.uint(l.ID, l.Floor, l.HeadChunk, l.Count, l.Bytes, l.Started.Boot, l.Started.Run, l.Mark, l.Due,
		r.Seq, r.Failures, r.Attempts, r.AcksSeen, 0, 0, l.Oldest.Boot, l.Oldest.Run, l.Producer)
	value.int(int64(r.Delay))
	value.string(r.LastError)
	value.uint(uint64(len(l.SentGuesses)))
	for _, guess := range l.SentGuesses {
		value.uint(guess.Boot, guess.Through)
	}
	value.uint(l.IndexFrom, l.IndexTo-l.IndexFrom)
	value.refs(l.head(), l.Chunks)
	return value
}

func (l *Lane) head() ChunkRef { return ChunkRef{Number: l.HeadChunk, First: l.Floor, Began: l.Oldest} }

// DecodeLane undoes Encode.
func DecodeLane(value []byte) (l Lane, err error) {
	var unused uint64 // two fields that format 1 used
	d, r := newDecoder(value), &l.Retry
	l.Priority = ClampPriority(int(d.int()))
	d.uints(&l.ID, &l.Floor, &l.HeadChunk, &l.Count, &l.Bytes, &l.Started.Boot, &l.Started.Run, &l.Mark, &l.Due,
		&r.Seq, &r.Failures, &r.Attempts, &r.AcksSeen, &unused, &unused, &l.Oldest.Boot, &l.Oldest.Run, &l.Producer)
	r.Delay, r.LastError = time.Duration(d.int()), d.string()
	for range d.count() {
		l.SentGuesses = append(l.SentGuesses, SentGuess{Boot: d.uint(), Through: d.uint()})
	}
	if len(d.rest) == 0 {
		l.IndexFrom, l.IndexTo = l.HeadChunk, UnknownIndexEnd
		return l, d.err
	}
	l.IndexFrom = d.uint()
	l.IndexTo = l.IndexFrom + d.uint()
	l.Chunks = d.refs(l.head())
	return l, d.err
}

// Position is a lane's entry in the ready or waiting index, whose value is the lane's name. The zero Position is
// in neither.
type Position struct {
	// Space is SpaceReady or SpaceWaiting. Each priority has a ready index of its own.
	Space    byte
	Priority int8
	// Order is the lane's Floor in a ready index, and its Due in the waiting index.
	Order, LaneID uint64
}

// Position is where the indexes should list a lane of an upstream. Local lanes are found by name, and are in none.
func (l *Lane) Position() Position {
	switch {
	case l.Count == 0:
		return Position{}
	case l.Due != 0:
		return Position{Space: SpaceWaiting, Order: l.Due, LaneID: l.ID}
	}
	return Position{Space: SpaceReady, Priority: int8(l.Priority), Order: l.Floor, LaneID: l.ID}
}

// Prefix is how all the keys in the position's index start.
func (p Position) Prefix(dest DestID) []byte {
	prefix := dest.key(p.Space, 1+16)
	if p.Space == SpaceReady {
		prefix = append(prefix, byte(p.Priority-MinPriority))
	}
	return prefix
}

// Key is the position's key.
func (p Position) Key(dest DestID) []byte { return appendNumbers(p.Prefix(dest), p.Order, p.LaneID) }

// EncodeLaneName returns the value of a Position.
func EncodeLaneName(name string) []byte {
	value := newEncoder(2 + len(name))
	value.string(name)
	return value
}

// DecodeLaneName undoes EncodeLaneName. A malformed value gives the empty name.
func DecodeLaneName(value []byte) string {
	d := newDecoder(value)
	return d.string()
}

// LaneAddress is how the expiry index refers to a lane.
type LaneAddress struct {
	Destination, Lane string
}

// Encode returns the stored form.
func (a LaneAddress) Encode() []byte {
	value := newEncoder(24 + len(a.Lane))
	value.string(a.Destination)
	value.string(a.Lane)
	return value
}

// DecodeLaneAddress undoes Encode.
func DecodeLaneAddress(value []byte) (LaneAddress, error) {
	d := newDecoder(value)
	address := LaneAddress{Destination: d.string(), Lane: d.string()}
	return address, d.err
}
