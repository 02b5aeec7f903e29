package broker

import "layover/queue"

// Reach is how far an injected message got.
type Reach uint8

const (
	// ReachedNobody means that nothing received it or kept it.
	ReachedNobody Reach = iota
	// ReachedStore means that it is kept only for an upstream, or as a retained value.
	ReachedStore
	// ReachedSession means that it is kept for a session that is away, or for a site.
	ReachedSession
	// ReachedSubscriber means that a connected client is handed it.
	ReachedSubscriber
)

func reachOf(p *publication, targets []target) Reach {
	reach := ReachedNobody
	if p.retain || len(p.write.Messages) > 0 {
		reach = ReachedStore
	}
	for _, target := range targets {
		switch {
		case target.session.conn != nil:
			return ReachedSubscriber
		case target.grant.qos > 0:
			reach = ReachedSession
		}
	}
	return reach
}

func localLanes(write *queue.Write) (lanes []string) {
	for i := range write.Messages {
		if write.Messages[i].Upstream == queue.Local {
			lanes = append(lanes, write.Messages[i].Lane)
		}
	}
	return lanes
}
