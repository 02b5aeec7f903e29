package route

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"layover/mqtt/topic"
	"layover/queue"
)

// Table is a checked set of routes.
type Table struct {
	laneRules     queue.LaneRules
	routes        []*route
	subscriptions map[string][]string
	echoes        map[string]bool
	receivers     map[string]string // from receiversOf
}

type route struct {
	Rule
	index    int // -1 for the default route
	levels   []string
	to, from []string
	lane     template // nil for the topic itself
	rewrite  template
	stamp    []byte
	thinning *queue.Thinning
	remote   []string // for a downlink route: its filter at the upstream, with marks for wildcards (see markPattern)

	measurement template
	tags        []tag    // sorted by name
	tagged      []string // the upstreams that are given the measurement and the tags

	// onward lists the later routes that forward this route's downlink messages to other upstreams. Those routes have
	// isOnward set.
	onward   []*route
	isOnward bool
	// laneByName makes the default lane the upstream's name for the topic, and not the site's.
	laneByName bool
	// namesSparkplug is set if the filter was written for Sparkplug topics. carriesNodes is set if the route sends the
	// messages of Sparkplug edge nodes to an upstream.
	namesSparkplug, carriesNodes bool
}

// Publish is a message to be routed.
type Publish struct {
	ClientID, Topic string
	// Origin is the upstream that a downlink message came from, and otherwise empty.
	Origin string
}

// Downlink is what an upstream's message becomes on the site.
type Downlink struct {
	Topic string
	// TTL, unless zero, is the greatest age at which it may reach a device.
	TTL time.Duration
	// Live is set if it must not come down after waiting out an outage.
	Live bool
	// GoesUp is set if the site sends to the same topic.
	GoesUp bool
}

// Up gives a message's copies for the upstreams, without payload, retain flag, properties and expiry.
func (t *Table) Up(p Publish) (copies []queue.Message) {
	var buffer [usualCopies]*route
	for _, r := range t.applying(buffer[:0], p.Topic, p.Origin) {
		copies = t.appendCopies(copies, r, p)
	}
	t.markExtraCopies(copies)
	return copies
}

// Resend returns the message with which to send a local topic's retained value again, to an upstream that has lost it. name
// is the topic at the upstream. It reports false unless the route's direction is up and the route is not live. On a route
// with direction "both", the upstream may since have been given a newer value.
func (t *Table) Resend(upstream, topic, name string) (queue.Message, bool) {
	r, m := t.copyNamed(upstream, topic, name)
	return m, r != nil && r.Direction == Up && !m.Live
}

// Down maps a topic that an upstream delivered to the site's. It reports false if no route lets the message in.
func (t *Table) Down(upstream, remoteTopic string) (Downlink, bool) {
	if topic.CheckName(remoteTopic) != nil {
		return Downlink{}, false
	}
	for _, r := range t.routes {
		if !slices.Contains(r.from, upstream) {
			continue
		}
		if local, ok := r.localTopic(remoteTopic); ok && slices.Contains(t.applying(nil, local, upstream), r) {
			return Downlink{Topic: local, TTL: r.TTL, Live: r.LiveDown, GoesUp: r.Direction == Both}, true
		}
	}
	return Downlink{}, false
}

// Subscriptions lists the filters to subscribe to at an upstream. No two of them overlap.
func (t *Table) Subscriptions(upstream string) []string {
	return slices.Clone(t.subscriptions[upstream])
}

// CanEcho reports whether something that is sent to an upstream matches a subscription there. It then comes back,
// unless the subscription has MQTT 5's No Local option.
func (t *Table) CanEcho(upstream string) bool { return t.echoes[upstream] }

// Describe lists the routes in the order in which they are tried, the default one last if anything reaches it.
func (t *Table) Describe() []Description {
	var all []Description
	for _, r := range t.routes {
		all = append(all, r.describe())
	}
	return all
}

func (r *route) describe() Description {
	d := Description{
		Topic: r.Topic, Direction: r.Direction, Default: r.index < 0, Onward: r.isOnward, Continue: r.Continue,
		To: slices.Clone(r.to), Priority: r.Priority, LatestOnly: r.LatestOnly, Stamp: r.Stamp, Thinning: r.Thinning,
		Measurement: r.Measurement, Tags: maps.Clone(r.Tags),
		From: slices.Clone(r.from), Rewrite: r.Rewrite, TTL: r.TTL, LiveUp: r.LiveUp, LiveDown: r.LiveDown,
	}
	if len(r.to) > 0 {
		d.Lane, d.Sparkplug = cmp.Or(r.Lane, "{topic}"), r.carriesNodes && !r.setsNodeLane()
	}
	if r.laneByName {
		d.Lane = r.Rewrite
	}
	if len(r.from) > 0 {
		d.Subscription = r.subscription()
	}
	if len(r.to)+len(r.from) == 0 {
		d.Direction = Local
	}
	return d
}

// Match is a route that applies to a message, with the copies that it makes.
type Match struct {
	Route  Description
	Copies []queue.Message
}

// Explain routes a message as Up does, but groups the copies by the route that makes them.
func (t *Table) Explain(p Publish) (matches []Match) {
	var copies []queue.Message
	for _, r := range t.applying(nil, p.Topic, p.Origin) {
		earlier := len(copies)
		copies = t.appendCopies(copies, r, p)
		if r.index >= 0 || len(matches) == 0 || len(copies) > earlier {
			matches = append(matches, Match{r.describe(), slices.Clip(copies[earlier:])})
		}
	}
	return matches
}

// last returns the first matching route without Continue, which ends the search for a topic. If every match has Continue,
// it returns the last match, and if nothing matches, nil.
func (t *Table) last(name string) *route {
	matches := appendMatches(nil, t.routes, name)
	if len(matches) == 0 {
		return nil
	}
	return matches[len(matches)-1]
}

func (r *route) message(p Publish) queue.Message {
	m := queue.Message{Topic: r.rewrite.expand(p), Priority: r.Priority, Source: queue.Source{Client: p.ClientID, Topic: p.Topic}}
	inNamespace := strings.HasPrefix(p.Topic, sparkplugNamespace+"/")
	if inNamespace {
		if group, node, ok := edgeNode(p.Topic); ok {
			m.Lane = sparkplugNamespace + "/" + group + "/" + node
			if r.setsNodeLane() {
				m.Lane = r.lane.expand(p)
			} else if r.laneByName {
				m.Lane = r.Rewrite + " " + m.Lane
			}
			return m
		}
		if strings.HasPrefix(p.Topic, sparkplugState) {
			m.Lane = p.Topic
		}
	}
	if r.laneByName {
		m.Lane = m.Topic
	} else if m.Lane == "" {
		m.Lane, m.Source.PerClient = r.lane.expand(p), r.lane.has(clientPart)
	}
	m.TTL, m.LatestOnly, m.Live, m.Note = r.TTL, r.LatestOnly, r.LiveUp, r.stamp
	if !inNamespace {
		m.Thinning = r.thinning
	}
	return m
}
