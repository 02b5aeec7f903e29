package route

import (
	"cmp"
	"slices"
	"strings"

	"layover/queue"
)

// A Sparkplug topic is NAMESPACE/GROUP/TYPE/NODE, with /DEVICE for the types that start with D. A node and its devices
// number all their messages in one sequence. A host that sees a gap in it, or two messages out of order, throws away what
// follows.
const (
	sparkplugNamespace = "spBv1.0"
	sparkplugState     = sparkplugNamespace + "/STATE/"
)

const leavesGaps = "would leave gaps in a Sparkplug edge node's sequence, and its host would discard what follows; remove it"

var sparkplugTypes = []string{"NBIRTH", "NDATA", "NDEATH", "DBIRTH", "DDATA", "DDEATH", "NCMD", "DCMD"}

// edgeNode finds the node that a topic in the Sparkplug namespace belongs to.
func edgeNode(name string) (group, node string, ok bool) {
	group, rest, _ := strings.Cut(name[len(sparkplugNamespace)+1:], "/")
	kind, rest, ok := strings.Cut(rest, "/")
	node, _, _ = strings.Cut(rest, "/")
	return group, node, ok && group != "STATE" && slices.Contains(sparkplugTypes, kind)
}

func namesSparkplug(filter []string) bool {
	return filter[0] == sparkplugNamespace || filter[0] == "+" && len(filter) > 2 && slices.Contains(sparkplugTypes, filter[2])
}

// setsNodeLane reports whether the route's own lane applies to edge nodes. The lane of a general route, such as one for
// #, does not, because it was not chosen with them in mind.
func (r *route) setsNodeLane() bool { return r.namesSparkplug && r.lane != nil }

// checkSparkplug checks that no edge node's messages are split up. It tries every group and node that appears in a route's
// filter, and also a made-up name that appears in none.
func (c *checker) checkSparkplug() *Error {
	const groupLevel, nodeLevel, deviceLevel = 1, 3, 4
	all := routesMatchingLevel(c.routes, 0, sparkplugNamespace)
	for _, group := range c.wordsAt(all, groupLevel) {
		if group == "STATE" {
			continue
		}
		ofGroup := routesMatchingLevel(all, groupLevel, group)
		for _, node := range c.wordsAt(ofGroup, nodeLevel) {
			ofNode := routesMatchingLevel(ofGroup, nodeLevel, node)
			topics := nodeTopics(group, node, c.wordsAt(ofNode, deviceLevel))
			origins := []string{""}
			for _, r := range ofNode {
				origins = append(origins, r.from...)
			}
			slices.Sort(origins)
			for _, origin := range slices.Compact(origins) {
				if err := checkNode(&Table{routes: ofNode}, topics, origin); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func routesMatchingLevel(routes []*route, level int, word string) []*route {
	return slices.DeleteFunc(slices.Clone(routes), func(r *route) bool {
		return level < len(r.levels) && !isWildcard(r.levels[level]) && r.levels[level] != word
	})
}

func (c *checker) wordsAt(routes []*route, level int) []string {
	words := []string{c.word}
	for _, r := range routes {
		if level < len(r.levels) && !isWildcard(r.levels[level]) && !slices.Contains(words, r.levels[level]) {
			words = append(words, r.levels[level])
		}
	}
	return words
}

func nodeTopics(group, node string, devices []string) []string {
	var topics []string
	for _, kind := range sparkplugTypes {
		name := strings.Join([]string{sparkplugNamespace, group, kind, node}, "/")
		if kind[0] == 'N' {
			topics = append(topics, name)
			continue
		}
		for _, device := range devices {
			topics = append(topics, name+"/"+device)
		}
	}
	return topics
}

// checkNode checks that all of a node's topics from one origin get the same upstreams, lanes and priorities.
func checkNode(t *Table, topics []string, origin string) *Error {
	var (
		first      []destination
		firstTopic string
	)
	for _, name := range topics {
		routes := t.applying(nil, name, origin)
		if len(routes) == 0 {
			continue
		}
		destinations := destinationsOf(routes, name)
		// Commands come from the host and have no sequence number, so they need not go up with the node's other
		// messages.
		command := strings.Split(name, "/")[2][1:] == "CMD"
		if command && (destinations[0].upstream == "" || first == nil || first[0].upstream == "") {
			continue
		}
		for _, r := range routes {
			if err := r.markCarriesNodes(); err != nil {
				return err
			}
		}
		if first == nil {
			first, firstTopic = destinations, name
		}
		if !slices.EqualFunc(first, destinations, destination.same) {
			return splitError(first, firstTopic, destinations, name)
		}
	}
	return nil
}

// destination is where one copy goes. For a message that stays on the site, only route is set.
type destination struct {
	route          *route
	upstream, lane string
	priority       int
}

func (d destination) same(other destination) bool {
	return d.upstream == other.upstream && d.lane == other.lane && d.priority == other.priority
}

// destinationsOf returns the sorted destinations that the given routes send a topic to. There is always at least one.
func destinationsOf(routes []*route, name string) (destinations []destination) {
	var copies []queue.Message
	for _, r := range routes {
		earlier := len(copies)
		copies = new(Table).appendCopies(copies, r, Publish{Topic: name})
		for _, m := range copies[earlier:] {
			destinations = append(destinations, destination{r, m.Upstream, m.Lane, m.Priority})
		}
	}
	if len(destinations) == 0 {
		return []destination{{route: routes[len(routes)-1]}}
	}
	slices.SortFunc(destinations, func(a, b destination) int {
		return cmp.Or(cmp.Compare(a.upstream, b.upstream), cmp.Compare(a.lane, b.lane))
	})
	return destinations
}

// splitError returns the error for two topics of one node that have different destinations. Of the two routes involved, it
// reports the one with the narrower filter.
func splitError(a []destination, topicA string, b []destination, topicB string) *Error {
	differing := func(destinations, others []destination) *route {
		at := slices.IndexFunc(destinations, func(d destination) bool { return !slices.ContainsFunc(others, d.same) })
		return destinations[max(at, 0)].route
	}
	narrow, wide := differing(a, b), differing(b, a)
	if narrow.index < 0 || wide.index >= 0 && covers(narrow.levels, wide.levels) {
		narrow, wide = wide, narrow
	}
	return narrow.errorf("topic", "this route and %v would send %q and %q different ways, but a Sparkplug edge node's messages must "+
		`stay together in one lane; route whole nodes, as "spBv1.0/GROUP/+/NODE/#" does, or put a route for "spBv1.0/#" first`, wide, topicA, topicB)
}

// markCarriesNodes records that edge nodes go up by r. If r was written for Sparkplug, it refuses settings that would break a
// node's sequence or payloads.
func (r *route) markCarriesNodes() *Error {
	r.carriesNodes = len(r.to) > 0
	switch {
	case !r.namesSparkplug || !r.carriesNodes:
	case r.Lane == "{topic}" || r.lane.has(topicPart) || r.lane.has(clientPart) || r.lane.usesLevel(3) || r.lane.deepest() > 4:
		return r.errorf("lane", "this lane would split a Sparkplug edge node's messages, which must stay in order; "+
			"remove it to get a lane for each node, or build it from the group {2} and the node {4}")
	case r.LatestOnly:
		return r.errorf("keep", `keep = "latest" %s`, leavesGaps)
	case r.LiveUp:
		return r.errorf("keep", `keep = "live" on the way up %s`, leavesGaps)
	case r.TTL > 0:
		return r.errorf("ttl", "ttl %s", leavesGaps)
	case r.Stamp != "":
		return r.errorf("stamp", "stamp would spoil Sparkplug's binary payloads, which carry their own time; remove it")
	}
	return nil
}
