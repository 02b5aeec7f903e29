package route

import (
	"slices"
	"strconv"
	"strings"
)

// checker tests the routes against each other by running examples through the table itself.
//
// A few examples are enough to stand for all topics. Routes tell levels apart only by their literal words, so a word
// that none of them uses is the least likely to match an earlier route. And beyond the deepest level that any route
// looks at, all depths behave alike.
type checker struct {
	*Table
	upstreams []Upstream
	// word and client are a topic level and a client id for use in examples. Neither occurs in any route.
	word, client string
	depth        int

	plainExamples map[*route][]laneExample
}

func newChecker(t *Table, upstreams []Upstream) *checker {
	c := &checker{Table: t, upstreams: upstreams, depth: 1, plainExamples: map[*route][]laneExample{}}
	var text strings.Builder
	for _, r := range t.routes {
		text.WriteString(r.Topic + " " + r.Lane + " " + r.Rewrite + " ")
		c.depth = max(c.depth, len(r.levels)+1, len(r.remote)+r.rewrite.deepest()+1, r.lane.deepest()+1, r.rewrite.deepest()+1)
	}
	unused := func(stem string) string {
		for n := 1; ; n++ {
			if word := stem + strconv.Itoa(n); !strings.Contains(text.String(), word) {
				return word
			}
		}
	}
	c.word, c.client = unused("x"), unused("client")
	return c
}

// shapes expands a filter that ends in # into one of each depth that it matches, up to maxDepth, with + for every
// wildcard level. Any other filter has only its own shape.
func (r *route) shapes(maxDepth int) [][]string {
	if !r.endsInHash() {
		return [][]string{r.levels}
	}
	var shapes [][]string
	for shape := r.levels[:len(r.levels)-1]; len(shape) <= maxDepth; shape = append(slices.Clip(shape), "+") {
		if strings.Join(shape, "/") != "" {
			shapes = append(shapes, shape)
		}
	}
	return shapes
}

// example makes a topic from a shape. A wildcard level takes the word that chosen has for its index, or else one that
// no route uses.
func (c *checker) example(shape []string, chosen map[int]string) string {
	levels := slices.Clone(shape)
	for i, level := range levels {
		if word, ok := chosen[i]; level == "+" && ok {
			levels[i] = word
		} else if level == "+" {
			levels[i] = c.word
		}
	}
	return strings.Join(levels, "/")
}

// appliesTo reports whether r applies to a topic, either when a device publishes it or when a downlink message is forwarded
// to another upstream.
func (c *checker) appliesTo(r *route, name string) bool {
	var buffer [usualCopies]*route
	return slices.Contains(c.appendReached(buffer[:0], name), r)
}

func (c *checker) reachable(r *route) bool {
	return slices.ContainsFunc(r.shapes(c.depth), func(shape []string) bool { return c.appliesTo(r, c.example(shape, nil)) })
}

// checkReachable refuses a route that can never apply because earlier routes take all its topics. There is one exception:
// an up route whose filter lies within an earlier down route's, and which sends to another upstream. It is recorded as an
// onward route, which forwards those downlink messages.
func (c *checker) checkReachable() *Error {
	for i, r := range c.routes {
		if c.reachable(r) {
			continue
		}
		for _, earlier := range c.routes[:i] {
			if earlier.Direction == Down && !earlier.Continue && r.Direction == Up && covers(earlier.levels, r.levels) && leadsElsewhere(earlier.from, r.to) {
				earlier.onward, r.isOnward = append(earlier.onward, r), true
			}
		}
		if c.reachable(r) {
			continue
		}
		earlier := c.last(c.example(r.shapes(c.depth)[0], nil))
		fix := "move it above that one"
		switch {
		case earlier.Topic != r.Topic:
		case earlier.Direction.up() && r.Direction.up():
			fix = "make them one route, which can list several upstreams, or add continue = true to that one"
		case earlier.Direction == Local || r.Direction == Local || earlier.Direction == r.Direction:
			fix = "remove one of them"
		case r.Direction != Down || !leadsElsewhere(r.from, earlier.to):
			fix = `make them one route with direction = "both"`
		}
		return r.errorf("topic", "the route for %q never applies, because the first match wins and %v comes before it; %s", r.Topic, earlier, fix)
	}
	return nil
}

func leadsElsewhere(from, to []string) bool {
	return len(from) > 0 && slices.ContainsFunc(to, func(name string) bool { return len(from) > 1 || from[0] != name })
}

// addDefault appends the default route, which sends up the topics whose search no other route ends. It is left out if it
// would send nothing. With several upstreams there can be no default route, so every topic must match some route.
func (c *checker) addDefault() *Error {
	r := &route{Rule: Rule{Topic: "#", Direction: Up}, index: -1, levels: []string{"#"}, to: upstreamNames(c.upstreams)}
	c.routes = append(c.routes, r)
	takes := func(shape []string) bool {
		matches := c.Explain(Publish{Topic: c.example(shape, nil)})
		return len(matches) > 0 && matches[len(matches)-1].Route.Default && (len(r.to) <= 1 || len(matches) == 1)
	}
	switch {
	case !slices.ContainsFunc(r.shapes(c.depth), takes):
		c.routes = c.routes[:len(c.routes)-1]
	case len(r.to) > 1:
		return r.errorf("", `with several upstreams, every topic needs a route that says where it goes; end the file with a [[route]] `+
			`that has topic = "#" and either upstream = %s (or some of them) or direction = "local"`, tomlList(r.to))
	}
	return nil
}

// checkLanes refuses two routes that would put messages in the same lane at different priorities. It allows lane names that
// could be equal only by chance, such as a client id that spells a topic. The queue keeps order even then.
func (c *checker) checkLanes() *Error {
	var named []*route
	for _, r := range c.routes {
		if r.lane == nil || r.lane.has(topicPart) {
			continue // each topic has a lane of its own, and checkCopies sees to its copies
		}
		for _, earlier := range named {
			if earlier.Priority == r.Priority || !slices.ContainsFunc(r.to, func(name string) bool { return slices.Contains(earlier.to, name) }) {
				continue
			}
			if lane, ours, theirs, ok := c.sharedLane(r, earlier); ok {
				return r.errorf("lane", "%q would be in lane %q at priority %d, and %q by %v at priority %d, but a lane has one priority; "+
					"give both routes the same priority, or different lanes, such as lane = %q",
					ours, lane, r.Priority, theirs, earlier, earlier.Priority, "other/"+r.Lane)
			}
		}
		named = append(named, r)
	}
	return nil
}

func (c *checker) sharedLane(a, b *route) (lane, topicA, topicB string, ok bool) {
	examplesB := c.laneExamples(b, a)
	for _, exampleA := range c.laneExamples(a, b) {
		for _, exampleB := range examplesB {
			if exampleA.lane == exampleB.lane && c.appliesTo(a, exampleA.topic) && c.appliesTo(b, exampleB.topic) {
				return exampleA.lane, exampleA.topic, exampleB.topic, true
			}
		}
	}
	return "", "", "", false
}

type laneExample struct{ topic, lane string }

// laneExamples returns example topics of r, with their lanes. Where r takes its lane from a wildcard level at which
// other has a literal word, some examples use that word, since the two lanes could then be the same.
func (c *checker) laneExamples(r, other *route) []laneExample {
	borrowed := map[int]string{}
	for i, level := range other.levels {
		if !isWildcard(level) && r.lane.usesLevel(i+1) && (i >= len(r.levels) || isWildcard(r.levels[i])) {
			borrowed[i] = level
		}
	}
	if c.plainExamples[r] == nil {
		c.plainExamples[r] = c.laneExamplesWith(r, nil)
	}
	if len(borrowed) == 0 {
		return c.plainExamples[r]
	}
	return append(c.laneExamplesWith(r, borrowed), c.plainExamples[r]...)
}

func (c *checker) laneExamplesWith(r *route, chosen map[int]string) []laneExample {
	var examples []laneExample
	for _, shape := range r.shapes(c.depth) {
		name := c.example(shape, chosen)
		examples = append(examples, laneExample{name, r.message(Publish{ClientID: c.client, Topic: name}).Lane})
	}
	return examples
}
