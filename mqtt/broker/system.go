package broker

import (
	"slices"
	"strings"

	"layover/queue"
)

// SystemMessage is a retained value that the gateway itself keeps, such as those under $SYS.
type SystemMessage struct {
	Topic string
	// Payload is empty to clear the value.
	Payload string
	QoS     byte
	// NotTo names an upstream that gets no copy, whatever the routes say.
	NotTo string
}

// PublishSystem publishes a value if it has changed. The value is held only in memory, so it touches the disk only if
// a route forwards it, or a persistent session takes it at QoS 1.
func (b *Broker) PublishSystem(m SystemMessage) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed || b.retained.holds(m.Topic, m.Payload) {
		return
	}
	p := publication{message: message{topic: m.Topic, payload: []byte(m.Payload), qos: m.QoS, retain: true, system: true}}
	p.route(b.policy.Load())
	p.write.Messages = slices.DeleteFunc(p.write.Messages, func(copied queue.Message) bool { return copied.Upstream == m.NotTo })
	p.write.Patient = true
	b.distribute(&p)
	if len(p.write.Messages) > 0 {
		b.queue.Submit(p.write, nil)
	}
}

// BridgeStateTopic is where a Mosquitto bridge with that client id says whether it is connected, at both its ends.
func BridgeStateTopic(clientID string) string { return "$SYS/broker/connection/" + clientID + "/state" }

// reserved reports whether a topic is one that clients may not publish to, apart from their own BridgeStateTopic.
func reserved(name string) bool {
	if !strings.HasPrefix(name, "$") {
		return false
	}
	first, _, _ := strings.Cut(name, "/")
	return first == "$SYS" || first == "$share"
}
