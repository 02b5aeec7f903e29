package mqtt

import (
	"context"
	"fmt"

	"layover/gateway/uplink"
	"layover/queue"
)

// retainedTopicsBytes bounds the topics that are remembered, at queue.Overhead each besides their length.
const retainedTopicsBytes = 2 << 20

// retainedTopics are the topics that an MQTT 3 upstream is known to retain. MQTT 3 sets the retain flag only on the messages
// sent for a new subscription, and not on live updates. Without this list, the site's retained copies would never be
// updated.
type retainedTopics struct {
	queue  *queue.Queue
	prefix string
	topics map[string]struct{}
	bytes  int
}

func loadRetainedTopics(ctx context.Context, q *queue.Queue, upstream string) (*retainedTopics, error) {
	r := &retainedTopics{queue: q, prefix: fmt.Sprintf("u/retained/%q/", upstream), topics: map[string]struct{}{}}
	return r, q.Records(ctx, []byte(r.prefix), func(record queue.Record) error {
		r.add(string(record.Key[len(r.prefix):]))
		return nil
	})
}

func (r *retainedTopics) add(topic string) {
	r.topics[topic] = struct{}{}
	r.bytes += len(topic) + queue.Overhead
}

// restoreFlag marks a message on a retained topic as retained. The queue saves in order, so what is learnt
// here is on disk by the time that the message is.
func (r *retainedTopics) restoreFlag(message *uplink.Incoming, spoken dialect) {
	if spoken.suitsBridges() {
		return
	}
	_, known := r.topics[message.Topic]
	message.Retain = message.Retain || known
	cleared := len(message.Payload) == 0
	switch {
	case known && cleared:
		delete(r.topics, message.Topic)
		r.bytes -= len(message.Topic) + queue.Overhead
	case !known && !cleared && message.Retain && r.bytes < retainedTopicsBytes:
		r.add(message.Topic)
	default:
		return
	}
	// A repair of the store keeps only records that have a value.
	change := queue.Change{Key: []byte(r.prefix + message.Topic), Value: []byte{1}, Delete: cleared}
	r.queue.Submit(queue.Write{Records: []queue.Change{change}}, nil)
}
