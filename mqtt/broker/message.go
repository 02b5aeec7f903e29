package broker

import (
	"time"

	"layover/mqtt/wire"
)

// message is a publish in memory, shared by every outbox that holds it.
type message struct {
	topic      string
	payload    []byte
	properties []byte
	qos        byte
	retain     bool
	expires    time.Time // on the monotonic clock; zero is never

	// holders counts outbox entries. Their memory bound pays for the message unless the retained store does.
	holders  int
	retained bool
}

// messageOverhead is roughly what a message costs beyond its bytes.
const messageOverhead = 256

func (m *message) cost() int {
	return messageOverhead + len(m.topic) + len(m.payload) + len(m.properties)
}

func (m *message) expireIn(left time.Duration) {
	if left != 0 {
		m.expires = time.Now().Add(left)
	}
}

// timeLeft is zero for a message that never expires, and negative for one that has.
func (m *message) timeLeft() time.Duration {
	if m.expires.IsZero() {
		return 0
	}
	if left := time.Until(m.expires); left > 0 {
		return left
	}
	return -1
}

func (m *message) packet() wire.Publish {
	return wire.Publish{Topic: m.topic, Payload: m.payload, Properties: m.properties, QoS: m.qos, Retain: m.retain,
		Expiry: uint32((max(0, m.timeLeft()) + time.Second - 1) / time.Second)}
}

// grant is how one subscriber gets a message.
type grant struct {
	qos    byte
	retain bool
	ids    []uint32 // of the subscriptions that matched
}
