package route

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"layover/mqtt/topic"
)

// To see what a rewrite does to a filter, each wildcard is replaced by a mark and the result is rewritten like a
// topic. A mark is the level's index between NULs, which no topic can hold.
var markPattern = regexp.MustCompile("\x00([0-9]+)\x00")

func mark(index int) string { return "\x00" + strconv.Itoa(index) + "\x00" }

// markIndex returns the index that a mark holds. ok is false unless the level is exactly one mark.
func markIndex(level string) (index int, ok bool) {
	index, err := strconv.Atoi(strings.Trim(level, "\x00"))
	return index, err == nil && level == mark(index)
}

func (r *route) rewriteMarked(filter []string) []string {
	marked := slices.Clone(filter)
	for i, level := range marked {
		if isWildcard(level) {
			marked[i] = mark(i)
		}
	}
	return strings.Split(r.rewrite.expand(Publish{Topic: strings.Join(marked, "/")}), "/")
}

// rewriteKeepsTopicsApart reports whether the rewrite keeps every level that a wildcard matches, so that different
// topics get different names.
func (r *route) rewriteKeepsTopicsApart() bool {
	if r.rewrite == nil || r.rewrite.has(topicPart) {
		return true
	}
	for i, level := range r.levels {
		kept := slices.ContainsFunc(r.rewrite, func(p part) bool {
			return p.kind == tailPart && p.level <= i+1 || level == "+" && p.level == i+1
		})
		if isWildcard(level) && !kept {
			return false
		}
	}
	return true
}

// planSubscription works out the filter to subscribe to at the upstream. It refuses a rewrite that cannot be undone,
// because the local topic must be recovered from the upstream's topic.
func (r *route) planSubscription() *Error {
	r.remote = r.rewriteMarked(r.levels)
	last := len(r.levels) - 1
	ok := r.rewriteKeepsTopicsApart() && topic.CheckFilter(r.subscription()) == nil
	for _, level := range r.remote {
		if _, whole := markIndex(level); !whole && strings.Contains(level, "\x00") {
			ok = false
		}
	}
	for _, p := range r.rewrite {
		if r.endsInHash() && (p.level > last+1 || p.kind == levelPart && p.level == last+1) {
			ok = false // the rewrite uses only some of the levels that # matches
		}
	}
	if !ok {
		return r.errorf("rewrite", "messages cannot come down through this rewrite, because it cannot be undone; keep each + of %q "+
			`as a whole level and its # at the end, as "sites/{hostname}/{topic}" does`, r.Topic)
	}
	if r.remote[0] == "$share" {
		return r.errorf("rewrite", `a route cannot be a shared subscription; leave out "$share/GROUP/"`)
	}
	return nil
}

func (r *route) subscription() string {
	levels := slices.Clone(r.remote)
	for i, level := range levels {
		if index, ok := markIndex(level); ok {
			levels[i] = r.levels[index]
		}
	}
	return strings.Join(levels, "/")
}

// localTopic undoes the rewrite. The caller must still check that this route is the one that applies to the resulting
// topic.
func (r *route) localTopic(remoteTopic string) (string, bool) {
	if r.rewrite == nil {
		return remoteTopic, true
	}
	local, remote := slices.Clone(r.levels), strings.SplitN(remoteTopic, "/", len(r.remote))
	for i, level := range r.remote {
		index, ok := markIndex(level)
		switch {
		case !ok:
		case i < len(remote):
			local[index] = remote[i]
		case r.levels[index] == "#":
			local = local[:index]
		default:
			return "", false
		}
	}
	name := strings.Join(local, "/")
	return name, topic.CheckName(name) == nil && r.rewrite.expand(Publish{Topic: name}) == remoteTopic
}

func (c *checker) planDownlink() *Error {
	for _, upstream := range c.upstreams {
		needed, err := c.minimalSubscriptions(upstream.Name)
		if err != nil {
			return err
		}
		sending := c.outgoingTo(upstream.Name)
		for _, down := range needed {
			c.subscriptions[upstream.Name] = append(c.subscriptions[upstream.Name], down.text)
			sent, found := c.findEcho(upstream.Name, sending, down)
			if found && upstream.Echoes {
				return down.route.errorf("topic", "upstream %q is set to MQTT 3, where what layover sends to %q would come back through this "+
					`route's subscription to %q; set its protocol to "5", set try_private if it is a Mosquitto, or use different topics for up and down`, upstream.Name, sent, down.text)
			}
			c.echoes[upstream.Name] = c.echoes[upstream.Name] || found
		}
	}
	return nil
}

type subscription struct {
	route  *route
	text   string
	levels []string
}

// minimalSubscriptions returns the fewest subscriptions that bring down all that the routes want. A broker may send a
// copy for each subscription that matches, so they must not overlap.
func (c *checker) minimalSubscriptions(upstream string) ([]subscription, *Error) {
	var kept []subscription
	for _, r := range c.routes {
		if !slices.Contains(r.from, upstream) {
			continue
		}
		s := subscription{route: r, text: r.subscription()}
		s.levels = strings.Split(s.text, "/")
		if !slices.ContainsFunc(kept, func(other subscription) bool { return covers(other.levels, s.levels) }) {
			kept = append(slices.DeleteFunc(kept, func(other subscription) bool { return covers(s.levels, other.levels) }), s)
		}
	}
	for i, s := range kept {
		for _, earlier := range kept[:i] {
			if overlap(s.levels, earlier.levels) {
				return nil, s.route.errorf("topic", "the subscriptions to %q and %q overlap, so upstream %q could deliver a message twice; "+
					"use filters that share no topic, or one that covers both", earlier.text, s.text, upstream)
			}
		}
	}
	return kept, nil
}

// outgoing is one shape (see route.shapes) of the topics that a route sends up. marked is that shape after the rewrite,
// with marks for its wildcards.
type outgoing struct {
	route         *route
	shape, marked []string
}

func (c *checker) outgoingTo(upstream string) []outgoing {
	var all []outgoing
	for _, r := range c.routes {
		if slices.Contains(r.to, upstream) {
			// Try deeper shapes than usual. A rewrite may cut levels off the front of a topic, and what is left must still
			// be as deep as any subscription.
			for _, shape := range r.shapes(c.depth + r.rewrite.deepest()) {
				all = append(all, outgoing{r, shape, r.rewriteMarked(shape)})
			}
		}
	}
	return all
}

// findEcho looks for a topic that is sent to an upstream and matches a subscription there.
func (c *checker) findEcho(upstream string, all []outgoing, s subscription) (sent string, found bool) {
	for _, out := range all {
		// Ignore one kind of echo: a route for # with no rewrite, against a down route that has a rewrite. It occurs only
		// if a device publishes under the upstream's name for a command. That is not a fault in the routes, and the message
		// comes back only once, under a name that does not go up again.
		byChance := out.route.Topic == "#" && out.route.rewrite == nil && s.route.rewrite != nil && s.route.Direction == Down
		if byChance || literalsDiffer(out.marked, s.levels) {
			continue
		}
		name := c.example(out.shape, solveMarks(out.marked, s.levels))
		sent := out.route.rewrite.expand(Publish{Topic: name})
		if !topic.Match(s.text, sent) || !c.appliesTo(out.route, name) {
			continue
		}
		// An onward route never sends a message back to the upstream that it came from. So there is no echo if the topic
		// can only have come down from this upstream.
		if !out.route.isOnward || leadsElsewhere(c.last(name).from, []string{upstream}) {
			return sent, true
		}
	}
	return "", false
}

func literalsDiffer(marked, filter []string) bool {
	for i, level := range marked[:min(len(marked), len(filter))] {
		if level != filter[i] && !isWildcard(filter[i]) && !strings.Contains(level, "\x00") {
			return true
		}
	}
	return false
}

// solveMarks picks a word for each mark so that the marked levels equal the filter's literal levels, where that is
// possible.
func solveMarks(marked, filter []string) map[int]string {
	chosen := map[int]string{}
	for i, level := range marked[:min(len(marked), len(filter))] {
		if isWildcard(filter[i]) || !strings.Contains(level, "\x00") {
			continue
		}
		if index, ok := markIndex(level); ok {
			chosen[index] = filter[i]
			continue
		}
		pattern := regexp.MustCompile("(?s)^" + markPattern.ReplaceAllString(regexp.QuoteMeta(level), "(.*)") + "$")
		if words := pattern.FindStringSubmatch(filter[i]); words != nil {
			for n, text := range markPattern.FindAllString(level, -1) {
				index, _ := markIndex(text)
				chosen[index] = words[n+1]
			}
		}
	}
	return chosen
}
