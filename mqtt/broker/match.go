package broker

// target is one copy of a message.
type target struct {
	session *session
	grant   grant
	// extra is set when another copy for the same session's lane follows.
	extra bool
}

// matcher is scratch space for findTargets.
type matcher struct {
	nodes   []*node
	targets []target
	// replaying has the matching subscriptions that are still being given their retained messages.
	replaying []*subscription
	round     uint64
}

// mark is the index of a session's entry in matcher.targets. It is valid only if its round equals matcher.round.
type mark struct {
	round uint64
	index int
}

// findTargets gives one copy to each session whose own subscriptions match, however many do, and one to a
// member of each shared subscription. The result is good until the next call.
func (b *Broker) findTargets(p *publication) []target {
	a, policy := &b.matcher, b.policy.Load()
	a.nodes, a.targets = b.tree.match(p.topic, a.nodes[:0]), a.targets[:0]
	a.replaying = a.replaying[:0]
	a.round++
	for _, matched := range a.nodes {
		for _, sub := range matched.plain.list {
			if sub.replay != nil {
				a.replaying = append(a.replaying, sub)
			}
			switch s := sub.session; {
			case sub.ownMessage(p):
			case s.mark.round == a.round:
				a.targets[s.mark.index].grant.widen(sub, &p.message)
			case s.rights(policy).MayReceive(p.topic):
				a.add(sub, &p.message)
			}
		}
	}
	for _, matched := range a.nodes {
		for _, group := range matched.groups {
			if sub := group.choose(b, p.topic); sub != nil {
				a.add(sub, &p.message)
			}
		}
	}
	return a.targets
}

// ownMessage reports whether a subscription passes over a publication because its own client sent it.
func (sub *subscription) ownMessage(p *publication) bool {
	return sub.NoLocal && sub.session.clientID == p.clientID
}

func (a *matcher) add(sub *subscription, m *message) {
	s, next := sub.session, target{session: sub.session}
	next.grant.widen(sub, m)
	if s.mark.round == a.round {
		earlier := &a.targets[s.mark.index]
		earlier.extra = earlier.grant.qos > 0 && next.grant.qos > 0
		if next.grant.qos == 0 {
			a.targets = append(a.targets, next) // QoS 0 is never stored, so the mark stays on the earlier copy
			return
		}
	}
	s.mark = mark{round: a.round, index: len(a.targets)}
	a.targets = append(a.targets, next)
}

func (g *grant) widen(sub *subscription, m *message) {
	g.qos = max(g.qos, min(sub.QoS, m.qos))
	if sub.session.forCommands {
		g.qos = 1 // a command waits for its site, whatever its QoS
	}
	g.retain = g.retain || m.retain && sub.RetainAsPublished
	if sub.group != "" {
		g.share = sub.Filter
	}
	if sub.id != 0 {
		g.ids = append(g.ids, sub.id)
	}
}

// choose picks the member of a shared subscription that gets a message, round robin. It skips members that are away, stuck
// or behind, as long as a better one exists.
func (m *members) choose(b *Broker, name string) *subscription {
	const unfit, away, stuck, behind, free = 0, 1, 2, 3, 4
	policy, now := b.policy.Load(), b.uptime()
	best, bestRank := 0, unfit
	for step := 0; step < len(m.list) && bestRank < free; step++ {
		i := (m.next + step) % len(m.list)
		rank := free
		switch s := m.list[i].session; {
		case !s.rights(policy).MayReceive(name):
			rank = unfit
		case s.conn == nil:
			rank = away
		case s.stuck(now):
			rank = stuck
		case len(s.conn.out.inFlight) >= s.conn.out.window || s.conn.out.bytes > policy.Limits.lead()/2:
			rank = behind
		}
		if rank > bestRank {
			best, bestRank = i, rank
		}
	}
	if bestRank == unfit {
		return nil
	}
	m.next = best + 1
	return m.list[best]
}
