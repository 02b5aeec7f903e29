package broker

import (
	"slices"
	"time"

	"layover/mqtt/wire"
	"layover/queue"
)

// message is a publish in memory, shared by every outbox that holds it.
type message struct {
	topic      string
	payload    []byte
	properties []byte
	qos        byte
	retain     bool
	system     bool      // it is a SystemMessage
	expires    time.Time // on the monotonic clock; zero is never
	// site is the name of the site that published the message, if a site did.
	site string

	// blob stands in for the payload of a large message from a lane.
	blob queue.Blob
	// joined holds the properties followed by the payload, when the properties are large. The two are then stored and sent
	// like one large payload. joinedProperties is how many bytes at the start of joined, or of blob, are properties.
	joined           []byte
	joinedProperties int

	// holders counts the outbox entries that share the message. Its memory is counted in Broker.buffered only once.
	holders int
	// retained is set while it is its topic's retained message, and version says since when.
	retained bool
	version  uint64
}

// messageOverhead is roughly what a message costs beyond its bytes.
const messageOverhead = 256

func (m *message) cost() int {
	return messageOverhead + len(m.topic) + len(m.payload) + len(m.properties)
}

// retainedCost is how much the message counts against max_retained_bytes. System messages count as zero, so that they leave
// the whole limit to devices.
func (m *message) retainedCost() int {
	if m.system {
		return 0
	}
	return m.cost()
}

func (m *message) payloadSize() int {
	if m.blob.Size > 0 {
		return m.blob.Size - m.joinedProperties
	}
	return len(m.payload)
}

// largeProperties is the size from which properties are not copied for each subscriber.
const largeProperties = 2 << 10

// joinLargeProperties sets joined, if the properties are large. It needs the broker's lock.
func (m *message) joinLargeProperties() {
	if m.joined == nil && len(m.properties) >= largeProperties {
		m.setJoined(slices.Concat(m.properties, m.payload), len(m.properties))
	}
}

func (m *message) setJoined(joined []byte, properties int) {
	m.joined, m.joinedProperties = joined, properties
	m.properties, m.payload = joined[:properties:properties], joined[properties:]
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

// outgoingPacket returns the PUBLISH for a subscriber. For a large message in memory, rest is the bytes to send after the
// packet's head, without copying them.
func (m *message) outgoingPacket() (packet wire.Publish, rest []byte) {
	packet = m.packet()
	switch {
	case m.joined != nil:
		packet.Properties, packet.StreamedProperties = nil, m.joinedProperties
		packet.Payload, packet.StreamedSize = nil, len(m.payload)
		return packet, m.joined
	case m.blob.Size > 0:
		packet.StreamedProperties, packet.StreamedSize = m.joinedProperties, m.blob.Size-m.joinedProperties
	case len(m.payload) > writeChunk:
		return packet, m.payload
	}
	return packet, nil
}

// grant is how one subscriber gets a message.
type grant struct {
	qos    byte
	retain bool
	ids    []uint32 // of the subscriptions that matched
	share  string   // the filter of the shared subscription that it came through, if any
	// age is how old a site's command was when it got here, or UnknownAge.
	age time.Duration
}
