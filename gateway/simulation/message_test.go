package simulation

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"sync"

	"layover/mqtt/wire"
)

// message is one publish, however often it is sent. Its last three fields are under the journal's lock.
type message struct {
	// number rises across all publishers, in the order in which messages are first sent.
	number int
	topic  string
	size   int
	qos    byte
	retain bool
	ownID  bool

	sends        int
	acknowledged bool
	// refused is set once the gateway has said no to it, or may have, on a connection that ended with it unanswered.
	refused bool
}

// payload starts with the number, and the rest does not compress.
func (m *message) payload() []byte {
	payload := fmt.Appendf(nil, "%d ", m.number)
	var seed [32]byte
	copy(seed[:], payload)
	filler := make([]byte, m.size)
	_, _ = rand.NewChaCha8(seed).Read(filler) // it cannot fail
	return append(payload, filler...)
}

// repeatMark is a user property on a repeat of an acknowledged message. No receiver may ever see it.
var repeatMark = wire.UserProperty{Key: "repeat", Value: "yes"}

func (m *message) packet(id uint16, more ...wire.UserProperty) *wire.Publish {
	packet := &wire.Publish{ID: id, Topic: m.topic, Payload: m.payload(), QoS: m.qos, Retain: m.retain}
	if m.ownID {
		properties := wire.MessageProperties{User: append(more, wire.UserProperty{Key: "layover-id", Value: fmt.Sprint("own-", m.number)})}
		packet.Properties = properties.Encode()
	}
	return packet
}

// mayBeQueuedTwice is true of a resend that the gateway cannot tell from a new message.
func (m *message) mayBeQueuedTwice() bool { return m.sends > 1 && m.qos == 1 && !m.ownID }

// journal is all that was published and received. It is safe for concurrent use.
type journal struct {
	mutex     sync.Mutex
	messages  []*message // by number
	checksums []uint32
	faults    []string
}

func (j *journal) locked(do func()) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	do()
}

// faultf needs the lock.
func (j *journal) faultf(format string, args ...any) {
	j.faults = append(j.faults, fmt.Sprintf(format, args...))
}

func (j *journal) add(m *message) {
	j.locked(func() {
		m.number = len(j.messages)
		j.messages, j.checksums = append(j.messages, m), append(j.checksums, crc32.ChecksumIEEE(m.payload()))
	})
}

// receiver is an upstream, or one session of a subscriber. It is under the journal's lock.
type receiver struct {
	name string
	// from is the number of the first message that it is owed.
	from int
	// retained has, by topic, the oldest value that it may be given on subscribing.
	retained map[string]int
	arrivals []arrival
}

type arrival struct {
	*message
	// replayed says that it came with the retain flag.
	replayed bool
}

// subscribing starts a receiver before its SUBSCRIBE is sent. It is owed nothing more until subscribed is called.
func (j *journal) subscribing(name string) *receiver {
	r := &receiver{name: name, from: never, retained: map[string]int{}}
	j.locked(func() {
		for _, m := range j.messages {
			if m.retain && m.acknowledged {
				r.retained[m.topic] = m.number
			}
		}
	})
	return r
}

func (j *journal) subscribed(r *receiver) { j.locked(func() { r.from = min(r.from, len(j.messages)) }) }

// receive records an arrival, and checks what can be told from it alone.
func (j *journal) receive(r *receiver, packet *wire.Publish) {
	number, checksum := -1, crc32.ChecksumIEEE(packet.Payload)
	_, _ = fmt.Fscanf(bytes.NewReader(packet.Payload), "%d ", &number) // -1 is a fault below
	properties, err := wire.DecodeMessageProperties(packet.Properties)
	j.locked(func() {
		switch {
		case err != nil || number < 0 || number >= len(j.messages) || j.checksums[number] != checksum || j.messages[number].topic != packet.Topic:
			j.faultf("%s got what was never published: %s %.20q, %d bytes", r.name, packet.Topic, packet.Payload, len(packet.Payload))
		case slices.Contains(properties.User, repeatMark):
			j.faultf("%s got a repeat of %d, whose layover-id was known", r.name, number)
		default:
			r.arrivals = append(r.arrivals, arrival{j.messages[number], packet.Retain})
		}
	})
}
