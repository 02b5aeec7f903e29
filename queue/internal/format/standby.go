package format

import "strconv"

// StandbyKey is the key of a standby's StandbyCopies of a message. All copies of the message give the same key, in any
// destination and under any topic.
func (d DestID) StandbyKey(e *Entry) []byte {
	// A publisher may give one id to several messages, which then differ in their time or payload.
	fingerprint := FingerprintOf(e.ID(), strconv.FormatUint(e.Received.At.Run, 10), e.Payload)
	return append(d.key(SpaceStandby, hashBytes), fingerprint[:]...)
}

// StandbyCopy is where one copy of a message waits: in a lane's chunk, or held back by thinning.
type StandbyCopy struct {
	Lane       string
	Chunk, Seq uint64
	// Held is the TopicHash of one that is held back, and otherwise empty.
	Held string
	// Topic, if set, is the name under which the main upstream must deliver the message. Otherwise any will do.
	Topic string
}

// StandbyCopies lists a standby's copies of one message, so that they are found when the main upstream delivers it.
type StandbyCopies []StandbyCopy

// Encode returns the stored form.
func (s StandbyCopies) Encode() []byte {
	value := newEncoder(64)
	value.uint(uint64(len(s)))
	for _, c := range s {
		value.string(c.Lane)
		value.uint(c.Chunk, c.Seq)
		value.string(c.Held)
		value.string(c.Topic)
	}
	return value
}

// DecodeStandbyCopies undoes Encode.
func DecodeStandbyCopies(value []byte) (s StandbyCopies, err error) {
	d := newDecoder(value)
	for range d.count() {
		s = append(s, StandbyCopy{Lane: d.string(), Chunk: d.uint(), Seq: d.uint(), Held: d.string(), Topic: d.string()})
	}
	return s, d.err
}
