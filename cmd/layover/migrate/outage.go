package migrate

import (
	"slices"

	"layover/gateway/route"
)

// A Mosquitto bridge drops what is published during an outage if its session is clean, or the topic line's QoS is 0.
// On MQTT 5 its session at the upstream also ends with the connection, unless it asks for an expiry.
// Incoming messages of that kind may be commands that must not run late, so they become keep = "live". Outgoing ones
// are readings at one site and commands at another, so the operator has to choose.

// Outage is what becomes of outgoing messages that are published during an outage.
type Outage string

// The choices.
const (
	Keep Outage = "keep"
	Drop Outage = "drop"
)

// Decide returns an Outage for each of the given topic lines, whose outgoing messages Mosquitto dropped during an
// outage. Each Note's Reason says why it dropped them.
type Decide func(lines []Note) ([]Outage, error)

// Always makes the same choice for every line.
func Always(outage Outage) Decide {
	return func(lines []Note) ([]Outage, error) { return slices.Repeat([]Outage{outage}, len(lines)), nil }
}

// whyDroppedInOutage gives the setting under which Mosquitto drops the flow's messages during an outage, if there is one.
func (f *flow) whyDroppedInOutage(queuesQoS0 bool) string {
	// The upstream's session holds what comes in, and the site's what goes out.
	session := f.upstream.get("cleansession")
	if local := f.upstream.get("local_cleansession"); local != nil && !f.down {
		session = local
	}
	switch {
	case session.flag(false):
		return session.key + " true"
	case f.down && f.upstream.protocol == "5" && f.upstream.get("bridge_session_expiry_interval").is("", "0"):
		return "MQTT 5 with no session expiry"
	case f.qos == 0 && (f.down || !queuesQoS0):
		return "QoS 0"
	}
	return ""
}

// markLive sets live on the flows that are to be carried only while connected.
func markLive(flows []*flow, queuesQoS0 bool, decide Decide) error {
	var undecided []*flow
	var lines []Note
	for _, f := range flows {
		switch why := f.whyDroppedInOutage(queuesQoS0); {
		case why == "":
		case f.down:
			f.live = true
		default:
			undecided = append(undecided, f)
			lines = append(lines, Note{File: f.line.file, Line: f.line.number, Text: f.line.shown(), Reason: why})
		}
	}
	if len(undecided) == 0 {
		return nil
	}
	choices, err := decide(lines)
	if err != nil {
		return err
	}
	for i, f := range undecided {
		f.live = choices[i] == Drop
	}
	return nil
}

// isLive reports whether, within this part, the flow is carried only while connected. It is not if another line of the
// same bridge and direction keeps the same messages through an outage.
func (p *part) isLive(f *flow) bool {
	return !slices.ContainsFunc(p.covering, func(other *flow) bool {
		return !other.live && other.down == f.down && other.sameBridge(f) && (!f.down || other.remoteName(p.filter) == f.remoteName(p.filter))
	})
}

// setKeep sets a rule's keep. A route has one keep for all its upstreams, so where their bridges differ it takes the
// safer setting: no reading is dropped, and no old command runs.
func (p *part) setKeep(rule *route.Rule, flows []*flow) {
	rule.LiveUp = rule.Direction != route.Down
	for _, f := range flows {
		if f.down {
			rule.LiveDown = rule.LiveDown || p.isLive(f)
		} else {
			rule.LiveUp = rule.LiveUp && p.isLive(f)
		}
	}
}

// noteKeep warns of each flow that setKeep gave a different keep from its own.
func (p *part) noteKeep() {
	liveUp := slices.ContainsFunc(p.rules, func(r route.Rule) bool { return r.LiveUp })
	liveDown := slices.ContainsFunc(p.rules, func(r route.Rule) bool { return r.LiveDown })
	const why = "because another bridge has those topics too, and a route has one keep"
	for _, f := range slices.Concat(p.whole, p.onward) {
		switch {
		case len(f.line.remarks) >= maxRemarks:
		case f.down && liveDown && !p.isLive(f):
			f.line.warn("%q comes down only while connected, %s", p.filter, why)
		case !f.down && !liveUp && p.isLive(f):
			f.line.warn("%q is kept through an outage, %s", p.filter, why)
		}
	}
}

// keepSparkplug clears live on the part's outgoing flows, since a Sparkplug sequence must have no gaps. It reports
// whether any changed.
func (p *part) keepSparkplug() (changed bool) {
	for _, f := range p.covering {
		if f.live && !f.down {
			f.live, changed = false, true
			f.line.warn("kept through an outage, because a Sparkplug edge node's sequence must have no gaps")
		}
	}
	return changed
}
