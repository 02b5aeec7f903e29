package broker

// Reach is how far an injected message got.
type Reach uint8

const (
	// ReachedNobody means that nothing received it or kept it.
	ReachedNobody Reach = iota
	// ReachedStore means that it is kept for a session that is away, for a site or an upstream, or as a retained value.
	ReachedStore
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
			reach = ReachedStore
		}
	}
	return reach
}
