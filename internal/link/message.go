package link

import (
	"fmt"
	"math"
	"time"

	"layover/internal/codec"
	"layover/queue"
)

// Message is a reading or a command. A Receiver checks none of its fields: the topic, lane, id and properties are
// whatever the other end sent.
type Message struct {
	// Nonce and Seq identify the message in its sender's queue. Seq increases within a lane.
	Nonce, Seq uint64
	// OwnID is the message's id. It is empty if the id is made from Nonce and Seq.
	OwnID string
	// FixedSerial is as in queue.Delivery.
	FixedSerial uint32
	// Time depends on the direction. From site to office, it is when the site received the message, in Unix milliseconds.
	// From office to site, it is the office's Conn.Clock minus the message's age in milliseconds, and TimeUncertain says
	// that the message may be older than that.
	Time          int64
	TimeUncertain bool

	Lane, Topic string
	Payload     []byte
	// Properties are encoded wire.MessageProperties.
	Properties []byte
	// Expiry is what is left of the publisher's expiry, or zero for none. It travels in whole seconds, rounded up.
	Expiry time.Duration
	Retain bool
	// Raised says that its lane's priority is above zero.
	Raised bool
	// ExtraCopy is as in queue.Message.
	ExtraCopy bool
	// Repeat tells a Sender that the message may have been sent before. It is not sent on the wire.
	Repeat bool
}

// ID is the id that the sender's queue gave the message.
func (m *Message) ID() string {
	if m.OwnID != "" {
		return m.OwnID
	}
	return queue.JoinID(m.Nonce, m.Seq)
}

// Serial is queue.Delivery.Serial.
func (m *Message) Serial() uint32 { return queue.SerialOf(m.FixedSerial, m.OwnID, m.Nonce, m.Seq) }

func (m *Message) headingSize() int {
	return len(m.OwnID) + len(m.Lane) + len(m.Topic) + len(m.Properties)
}

func (m *Message) size() int { return m.headingSize() + len(m.Payload) }

// The bits of codec.Message.Flags.
const (
	flagRetain uint8 = 1 << iota
	flagRaised
	flagTimeUncertain
	flagPieces   // the payload came in pieces
	flagTooLarge // a placeholder for a message that is over a limit, so that it gets its outcome in order
	flagAsks     // the big payload is left out, to learn first whether the receiver would take it
	flagExtraCopy
	knownFlags = flagExtraCopy<<1 - 1
)

func flagIf(set bool, flag uint8) uint8 {
	if set {
		return flag
	}
	return 0
}

func (m *Message) pack() codec.Message {
	return codec.Message{
		Nonce: m.Nonce, Seq: m.Seq, OwnID: m.OwnID, Serial: m.FixedSerial, Time: m.Time,
		Lane: m.Lane, Topic: m.Topic, Properties: m.Properties, Payload: m.Payload,
		Expiry: uint64(min((m.Expiry+time.Second-1)/time.Second, math.MaxUint32)),
		Flags: flagIf(m.Retain, flagRetain) | flagIf(m.Raised, flagRaised) | flagIf(m.TimeUncertain, flagTimeUncertain) |
			flagIf(m.ExtraCopy, flagExtraCopy),
	}
}

func unpack(m *codec.Message) Message {
	return Message{
		Nonce: m.Nonce, Seq: m.Seq, OwnID: m.OwnID, FixedSerial: m.Serial, Time: m.Time,
		Lane: m.Lane, Topic: m.Topic, Properties: m.Properties, Payload: m.Payload,
		Expiry: time.Duration(min(m.Expiry, math.MaxUint32)) * time.Second,
		Retain: m.Flags&flagRetain != 0, Raised: m.Flags&flagRaised != 0, TimeUncertain: m.Flags&flagTimeUncertain != 0,
		ExtraCopy: m.Flags&flagExtraCopy != 0,
	}
}

func tooLarge(maxPayload int) Outcome {
	return Outcome{Rejected, fmt.Sprintf("it is too large: the limits are %d bytes of payload, and %d of topic and properties", maxPayload, maxHeading)}
}

// slotOf is the index of a class of message: ordinary, or raised.
func slotOf(raised bool) int { return int(flagIf(raised, 1)) }
