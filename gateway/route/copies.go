package route

import (
	"cmp"
	"slices"

	"layover/mqtt/topic"
	"layover/queue"
)

// usualCopies is the size of the stack buffers that hold a message's matching routes. More matches than that allocate.
const usualCopies = 8

// appendMatches adds the routes that apply to a topic: each that matches, up to the first without Continue.
func appendMatches(matches, routes []*route, name string) []*route {
	for _, r := range routes {
		if topic.Match(r.Topic, name) {
			matches = append(matches, r)
			if !r.Continue {
				break
			}
		}
	}
	return matches
}

// appendReached appends the routes that apply to a topic, as appendMatches finds them in the table. It then appends the
// matching onward routes of the last one, which forward its downlink messages to other upstreams.
func (t *Table) appendReached(reached []*route, name string) []*route {
	reached = appendMatches(reached, t.routes, name)
	if len(reached) == 0 {
		return reached
	}
	return appendMatches(reached, reached[len(reached)-1].onward, name)
}

// applying returns the routes that decide where a message goes. It builds the list in buffer, which must be empty.
//
// origin is the upstream that a downlink message came from, and is otherwise empty. For a downlink message only two kinds
// of route count: those that bring the topic down from origin, and later up routes whose filter is wholly covered by one of
// those.
func (t *Table) applying(buffer []*route, name, origin string) []*route {
	if origin == "" {
		return appendMatches(buffer, t.routes, name)
	}
	reached := t.appendReached(buffer, name)
	kept := reached[:0]
	for _, r := range reached {
		passesOn := func(entry *route) bool {
			return r.Direction == Up && r.index >= 0 && slices.Contains(entry.from, origin) && covers(entry.levels, r.levels)
		}
		if slices.Contains(r.from, origin) || slices.ContainsFunc(kept, passesOn) {
			kept = append(kept, r)
		}
	}
	return kept
}

// appendCopies appends the copies that route r makes of a message. An upstream never gets two copies under the same topic.
// New refuses routes that would always cause that. It can still happen by chance, or when the later route is the default
// route, and then only the first copy is kept.
func (t *Table) appendCopies(copies []queue.Message, r *route, p Publish) []queue.Message {
	if len(r.to) == 0 {
		return copies
	}
	message, earlier := r.message(p), len(copies)
	message.Source.Rules = t.laneRules
	stamp := message.Note
	copies = slices.Grow(copies, len(r.to))
	for _, upstream := range r.to {
		if !t.sameReceiver(upstream, p.Origin) && !hasCopy(copies[:earlier], upstream, message.Topic) {
			message.Upstream, message.Note = upstream, r.noteFor(upstream, p, stamp)
			copies = append(copies, message)
		}
	}
	return copies
}

// markExtraCopies sets ExtraCopy on each copy whose topic differs from that of the last copy for the same receiver. The
// last copy is the main one: the receiver would get it even without the routes that have Continue. Comparing by receiver
// means that a standby and its main upstream mark the same topics, whichever copies each of them has.
func (t *Table) markExtraCopies(copies []queue.Message) {
	for i := range copies {
		for _, later := range copies[i+1:] {
			if t.sameReceiver(later.Upstream, copies[i].Upstream) {
				copies[i].ExtraCopy = later.Topic != copies[i].Topic
			}
		}
	}
}

func hasCopy(copies []queue.Message, upstream, name string) bool {
	for i := range copies {
		if copies[i].Upstream == upstream && copies[i].Topic == name {
			return true
		}
	}
	return false
}

// copyNamed finds the copy of a local topic that an upstream receives as the topic name, and the route that makes it. It
// does not consider who published the message. The route is nil if there is no such copy.
func (t *Table) copyNamed(upstream, topic, name string) (*route, queue.Message) {
	for _, r := range t.appendReached(nil, topic) {
		for _, m := range t.appendCopies(nil, r, Publish{Topic: topic}) {
			if m.Upstream == upstream && m.Topic == name {
				return r, m
			}
		}
	}
	return nil, queue.Message{}
}

// sharedUpstream names an upstream to which a route and a later one may each send a copy of one message.
func sharedUpstream(earlier, later *route) (upstream string, ok bool) {
	if !earlier.Continue || !overlap(earlier.levels, later.levels) {
		return "", false
	}
	at := slices.IndexFunc(earlier.to, func(name string) bool { return slices.Contains(later.to, name) })
	if at < 0 {
		return "", false
	}
	return earlier.to[at], true
}

// separateLanes handles routes that may each send a copy of one message to the same upstream. A copy whose topic is
// rewritten, and whose route sets no lane, gets a lane named after the rewritten topic. Otherwise both copies would be in
// the local topic's lane, and neither could go ahead of the other.
func (c *checker) separateLanes() *Error {
	for i, later := range c.routes {
		for _, earlier := range c.routes[:i] {
			if _, shared := sharedUpstream(earlier, later); shared {
				earlier.laneByName, later.laneByName = earlier.renamesOnly(), later.renamesOnly()
			}
		}
	}
	return nil
}

func (r *route) renamesOnly() bool { return r.rewrite != nil && r.Lane == "" }

// checkCopies refuses two routes that send one message to one upstream under the same name, or in one lane at two priorities.
func (c *checker) checkCopies() *Error {
	for i, later := range c.routes {
		for _, earlier := range c.routes[:i] {
			upstream, shared := sharedUpstream(earlier, later)
			if !shared {
				continue
			}
			for _, shape := range intersection(earlier, later).shapes(c.depth) {
				if err := c.checkPair(earlier, later, upstream, c.example(shape, nil)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (c *checker) checkPair(earlier, later *route, upstream, name string) *Error {
	p := Publish{ClientID: c.client, Topic: name}
	a, b := earlier.message(p), later.message(p)
	twice, clash := a.Topic == b.Topic, a.Lane == b.Lane && a.Priority != b.Priority
	switch {
	case !twice && !clash, twice && later.index < 0, !c.appliesTo(earlier, name), !c.appliesTo(later, name):
		return nil
	case twice:
		return earlier.errorf("continue", "this route and %v would both send %q to upstream %q as %q; give one of them a rewrite, such as "+
			`rewrite = "now/{topic}", or another upstream, or remove continue`, later, name, upstream, a.Topic)
	}
	at := earlier
	if earlier.Lane == "" && later.Lane != "" {
		at = later
	}
	return at.errorf("lane", "the copies of %q by %v and by %v would both be in lane %q, at priorities %d and %d, but a lane has one priority; "+
		"give them the same priority, or different lanes, such as lane = %q", name, earlier, later, a.Lane, a.Priority, b.Priority, "now/"+cmp.Or(at.Lane, "{topic}"))
}

// intersection is a route whose filter matches the topics that two overlapping ones both match.
func intersection(a, b *route) *route {
	var levels []string
	for i := 0; i < len(a.levels) && i < len(b.levels); i++ {
		switch x, y := a.levels[i], b.levels[i]; {
		case x == "#":
			return &route{levels: append(levels, b.levels[i:]...)}
		case y == "#":
			return &route{levels: append(levels, a.levels[i:]...)}
		case x == "+":
			levels = append(levels, y)
		default:
			levels = append(levels, x)
		}
	}
	return &route{levels: levels}
}
