package codec

// Message is what a block carries. Every field is decoded exactly as it was encoded, with two exceptions: Serial is carried
// only with an OwnID, and empty Properties or an empty Payload comes back as nil. The comments on the fields say which
// values compress well.
type Message struct {
	// Nonce and Seq are the id that the sender's queue gave it. Nonce seldom changes, and Seq rises by a steady step.
	Nonce, Seq uint64
	// OwnID is the publisher's own id, usually empty.
	OwnID string
	// Serial is carried only with an OwnID. It is usually zero, or close to the last Serial that was not zero.
	Serial uint32
	// Time is when it was received, in Unix milliseconds.
	Time int64
	// Flags and Expiry are opaque, and usually as in the topic's last message.
	Flags  uint8
	Expiry uint64
	// Lane is usually the topic, or as in the topic's last message.
	Lane  string
	Topic string
	// Properties are opaque, and usually as in the topic's last message.
	Properties []byte
	Payload    []byte
}

// Size is what the message counts for against Limits.Bytes. A lane that equals the topic counts for nothing.
func (m *Message) Size() int {
	size := len(m.OwnID) + len(m.Topic) + len(m.Properties) + len(m.Payload)
	if m.Lane != m.Topic {
		size += len(m.Lane)
	}
	return size
}
