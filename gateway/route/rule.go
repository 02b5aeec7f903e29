// Package route decides where a message goes: to which upstreams, in which lane and under which topic, and
// what comes down from each upstream.
//
// Its promises:
//
//   - The first route whose filter matches decides. With Continue, later ones are tried too, and each match makes a copy.
//     If no route matches a topic, or all that match have Continue, the topic also goes up by the default route, unless it
//     starts with $.
//   - An upstream never gets two copies of a message under one name.
//   - A message never goes back to the upstream that it came from, and goes on to another only by a route that
//     names it.
//   - All that a Sparkplug edge node sends stays whole, in one lane.
//   - New refuses routes that can never apply, that give one lane two priorities, or that would make a message
//     cross a link twice.
//
// A Table never changes, and is safe for concurrent use.
package route

import (
	"fmt"
	"time"
)

// Direction is which way a route's messages travel.
type Direction string

// The directions. The zero value means Up.
const (
	Up    Direction = "up"
	Down  Direction = "down"
	Both  Direction = "both"
	Local Direction = "local"
)

func (d Direction) up() bool   { return d == Up || d == Both }
func (d Direction) down() bool { return d == Down || d == Both }

// Rule is a route as the operator wrote it. Only Topic is required.
type Rule struct {
	// Topic is a filter on the site's own topics, whichever way they travel.
	Topic     string
	Direction Direction
	// Upstreams may be left out when there is only one.
	Upstreams []string
	// Lane is text with {topic}, {client} and levels such as {2}. Empty means the topic, or Sparkplug's edge node.
	Lane     string
	Priority int
	// TTL limits a message's wait in the queue, and a downlink message's age.
	TTL        time.Duration
	LatestOnly bool
	// LiveUp and LiveDown carry messages in that direction only while the upstream is connected.
	LiveUp, LiveDown bool
	// Rewrite gives the upstream's name for a topic: text with {topic}, levels such as {2}, and tails such as {2..}.
	Rewrite string
	// Stamp is the payload field for the receive time.
	Stamp string
	// Measurement and the values of Tags are text with {topic}, {client}, levels and tails, for upstreams that take them.
	Measurement string
	Tags        map[string]string
	// Continue means that later routes are also tried after this one has matched.
	Continue bool
	Thinning
}

// Upstream is what routing needs to know of an upstream.
type Upstream struct {
	Name string
	// StandbyFor, if set, names another upstream with the same receiver. This one is used only while that is down.
	StandbyFor string
	// SendOnly is set for an upstream that cannot be subscribed to.
	SendOnly bool
	// Echoes is set for one that is sure to return our own messages to our subscriptions, as MQTT 3.x does.
	Echoes bool
	// Tags and Measurement are set if the upstream accepts a route's tags or its measurement. ReservedTags are the names
	// that a route's tags must not have, compared without regard to case.
	Tags, Measurement bool
	ReservedTags      []string
}

// Error is a fault in the rules.
type Error struct {
	// Rule is the index of the rule at fault, or -1 if the fault is that a rule is missing.
	Rule int
	// Key is the part at fault, by its name in the configuration.
	Key string
	// Message gives the cause and the fix.
	Message string
}

func (e *Error) Error() string { return e.Message }

func (r *route) errorf(key, format string, args ...any) *Error {
	return &Error{Rule: r.index, Key: key, Message: fmt.Sprintf(format, args...)}
}

// Description says what a route does, with its defaults filled in.
type Description struct {
	Topic     string    `json:"topic"`
	Direction Direction `json:"direction"`
	// Default marks the route that takes what no other matches.
	Default bool `json:"default,omitempty"`
	// Onward marks a route that applies only to messages that came down by an earlier one.
	Onward bool `json:"onward,omitempty"`
	// Continue says that later routes are tried too.
	Continue bool `json:"continue,omitempty"`

	// To lists the upstreams that messages are queued for. The fields down to Sparkplug concern those copies.
	To         []string `json:"to,omitempty"`
	Lane       string   `json:"lane,omitempty"`
	Priority   int      `json:"priority"`
	LatestOnly bool     `json:"latest_only,omitempty"`
	LiveUp     bool     `json:"live_up,omitempty"`
	Stamp      string   `json:"stamp,omitempty"`
	Thinning
	// Measurement and Tags are as written.
	Measurement string            `json:"measurement,omitempty"`
	Tags        map[string]string `json:"tags,omitempty"`
	// Sparkplug is set if the route carries the topics of Sparkplug edge nodes. Those get one lane per node in place of
	// Lane, and are exempt from TTL, LatestOnly, LiveUp, Stamp and Thinning.
	Sparkplug bool `json:"sparkplug,omitempty"`

	// From lists the upstreams that messages come down from, and Subscription is the filter there.
	From         []string `json:"from,omitempty"`
	Subscription string   `json:"subscription,omitempty"`
	LiveDown     bool     `json:"live_down,omitempty"`

	Rewrite string        `json:"rewrite,omitempty"`
	TTL     time.Duration `json:"ttl_ns,omitempty"`
}
