package route

import (
	"cmp"
	"slices"
	"strings"

	"layover/queue"
)

// A Sparkplug topic is NAMESPACE/GROUP/TYPE/NODE, with /DEVICE for the types that start with D. One counter runs through
// all that a node and its devices send, so a host that sees a gap or a swap throws away what follows.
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

// checkSparkplug checks that no edge node's messages are split up. It tries each group and node that a route names, and
// one that none does.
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
		model      []way
		modelTopic string
	)
	for _, name := range topics {
		routes := t.applying(nil, name, origin)
		if len(routes) == 0 {
			continue
		}
		ways := waysOf(routes, name)
		// Commands come from the host and have no sequence number, so they need not go up with the node's other
		// messages.
		if command := strings.Split(name, "/")[2][1:] == "CMD"; command && (ways[0].upstream == "" || model == nil || model[0].upstream == "") {
			continue
		}
		for _, r := range routes {
			if err := r.markCarriesNodes(); err != nil {
				return err
			}
		}
		if model == nil {
			model, modelTopic = ways, name
		}
		if !slices.EqualFunc(model, ways, way.same) {
			return splitError(model, modelTopic, ways, name)
		}
	}
	return nil
}

// way is where one copy goes. For a message that stays on the site, it has only the route.
type way struct {
	route          *route
	upstream, lane string
	priority       int
}

func (w way) same(other way) bool {
	return w.upstream == other.upstream && w.lane == other.lane && w.priority == other.priority
}

// waysOf lists the ways of a topic by its routes, sorted. There is at least one.
func waysOf(routes []*route, name string) (ways []way) {
	var copies []queue.Message
	for _, r := range routes {
		earlier := len(copies)
		copies = new(Table).appendCopies(copies, r, Publish{Topic: name})
		for _, m := range copies[earlier:] {
			ways = append(ways, way{r, m.Upstream, m.Lane, m.Priority})
		}
	}
	if len(ways) == 0 {
		return []way{{route: routes[len(routes)-1]}}
	}
	slices.SortFunc(ways, func(a, b way) int { return cmp.Or(cmp.Compare(a.upstream, b.upstream), cmp.Compare(a.lane, b.lane)) })
	return ways
}

// splitError blames the narrower of two routes that send a node's topics different ways.
func splitError(a []way, topicA string, b []way, topicB string) *Error {
	differing := func(ways, others []way) *route {
		at := slices.IndexFunc(ways, func(w way) bool { return !slices.ContainsFunc(others, w.same) })
		return ways[max(at, 0)].route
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
