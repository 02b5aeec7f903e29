package mqtt

import (
	"maps"
	"time"

	"layover/mqtt/wire"
	"layover/queue"
)

// retainLimit enforces the minimum time that a service wants between two retained messages on one topic.
type retainLimit struct {
	interval time.Duration
	// last is when each topic's last retained message was sent. The acknowledgement moves that time on, because the message
	// may have reached the service at any time until then.
	last     map[string]time.Time
	prunedAt time.Time
}

// admit gives how long a message must wait. One that a newer retained message will replace goes at once, without
// its flag, so that a busy topic's backlog still drains.
func (r *retainLimit) admit(m *wire.Publish, delivery *queue.Delivery, now time.Time) (wait time.Duration) {
	if r.interval == 0 || !m.Retain {
		return 0
	}
	wait = r.last[m.Topic].Add(r.interval).Sub(now)
	switch {
	case wait <= 0:
		r.note(m.Topic, now)
	case delivery.Outdated:
		m.Retain = false
	default:
		return wait
	}
	return 0
}

func (r *retainLimit) note(topic string, now time.Time) {
	if r.interval == 0 {
		return
	}
	if now.Sub(r.prunedAt) > r.interval {
		r.prunedAt = now
		maps.DeleteFunc(r.last, func(_ string, at time.Time) bool { return now.Sub(at) > r.interval })
	}
	r.last[topic] = now
}
