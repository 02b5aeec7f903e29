package migrate

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"layover/gateway/route"
	"layover/mqtt/topic"
)

// maxFlows keeps planning quick.
const maxFlows = 400

// flow is one direction of a bridge's topic line.
type flow struct {
	line     *line
	upstream *upstream
	down     bool
	qos      int
	// live is set if it is to be carried only while connected.
	live bool
	// local and remote are the prefixes followed by the pattern.
	local, remote             filter
	localPrefix, remotePrefix string
}

// readTopic reads "PATTERN [DIRECTION [QOS [LOCAL-PREFIX [REMOTE-PREFIX]]]]".
func readTopic(l *line, u *upstream, version Version) ([]*flow, error) {
	l.carried = true
	words := l.words()
	switch pattern, rest, quoted := cutQuoted(l.value); {
	case quoted && version >= Version21:
		words = splitWords("PATTERN " + rest)
		words[0] = pattern
	case quoted:
		l.warn("carried over as Mosquitto %v reads it, which is with the quotes as part of the topic", version)
	}
	var fields [5]string
	for i, word := range words[:min(len(words), len(fields))] {
		if word != `""` {
			fields[i] = word
		}
	}
	pattern, direction, qos := fields[0], strings.ToLower(fields[1]), fields[2]
	up := flow{line: l, upstream: u, localPrefix: fields[3], remotePrefix: fields[4]}
	if !slices.Contains([]string{"", "out", "in", "both"}, direction) {
		return nil, l.fault("the direction must be out, in or both")
	}
	level, err := strconv.Atoi(qos)
	up.qos = level
	switch {
	case len(words) > 2 && err != nil:
		l.warn("carried over as Mosquitto reads it, which is with %s in the place of the QoS", words[2])
	case level < 0 || level > 2:
		return nil, l.fault("the QoS must be 0, 1 or 2")
	case level == 2:
		l.warn("carried over at QoS 1, so a message may be repeated after a cut")
	}
	for _, prefix := range []string{up.localPrefix, up.remotePrefix} {
		if strings.ContainsAny(prefix, "+#") {
			return nil, l.fault("a prefix cannot have a wildcard")
		}
		if err := topic.CheckFilter(prefix + pattern); err != nil {
			return nil, l.fault("%q is not a topic filter: %v", prefix+pattern, err)
		}
	}
	up.local, up.remote = parseFilter(up.localPrefix+pattern), parseFilter(up.remotePrefix+pattern)
	down := up
	down.down = true
	switch direction {
	case "in":
		return []*flow{&down}, nil
	case "both":
		return []*flow{&up, &down}, nil
	}
	return []*flow{&up}, nil
}

// cutQuoted splits a value that starts with text in quotes. The empty quotes that stand for no pattern do not count.
func cutQuoted(value string) (text, rest string, found bool) {
	inside, opened := strings.CutPrefix(value, `"`)
	text, rest, closed := strings.Cut(inside, `"`)
	return text, rest, opened && closed && text != ""
}

// renames reports whether the line has a prefix. For a topic that several lines match, Mosquitto takes the name
// from the first of those that have one, even if a line with none comes before it.
func (f *flow) renames() bool { return f.localPrefix != "" || f.remotePrefix != "" }

// remoteName is the filter at the upstream for part, which is a subset of the flow's local topics.
func (f *flow) remoteName(part filter) string {
	return f.remotePrefix + strings.TrimPrefix(part.String(), f.localPrefix)
}

// rewrite returns the route's rewrite template that produces remoteName, or "" if the name does not change.
func (f *flow) rewrite(part filter) string {
	local, remote := part.String(), f.remoteName(part)
	switch {
	case local == remote:
		return ""
	case !slices.ContainsFunc(part, isWildcard):
		return remote
	case strings.HasSuffix(remote, local):
		return strings.TrimSuffix(remote, local) + "{topic}"
	}
	return remote[:strings.IndexAny(remote, "+#")] + fmt.Sprintf("{%d..}", slices.IndexFunc(part, isWildcard)+1)
}

func (f *flow) verb() string {
	if f.down {
		return "brought down"
	}
	return "sent up"
}

func (f *flow) drop(format string, args ...any) {
	f.line.warn("not %s: %s", f.verb(), fmt.Sprintf(format, args...))
}

// usable drops the flows that no route can express. It returns the rest with those that have a prefix first, since
// Mosquitto prefers those when it names a topic.
func usable(flows []*flow) (kept []*flow) {
	plain := slices.DeleteFunc(slices.Clone(flows), (*flow).renames)
	flows = append(slices.DeleteFunc(flows, func(f *flow) bool { return !f.renames() }), plain...)
	for i, f := range flows {
		switch conflict := slices.IndexFunc(flows[:i], f.conflictsWith); {
		case strings.ContainsAny(f.local.String()+f.remotePrefix, "{}"):
			f.drop("braces mark placeholders in a route")
		case len(f.local) > route.MaxLevels:
			f.drop("a route has at most %d levels", route.MaxLevels)
		case f.local[0] == "$SYS" && !f.down && f.remote[0] == "$SYS":
			f.drop("an upstream takes nothing under its own $SYS; give the line a remote prefix")
		case f.local[0] == "$SYS" && !f.down && !strings.HasPrefix(f.local.String(), "$SYS/broker/"):
			f.drop("layover has more under $SYS than Mosquitto; write $SYS/broker/#")
		case conflict >= 0:
			f.drop("%s brings some of the same topics down under other names", flows[conflict].line.place())
		default:
			kept = append(kept, f)
		}
	}
	return kept
}

// conflictsWith reports whether two incoming flows of one bridge give the same remote topic different local names.
func (f *flow) conflictsWith(other *flow) bool {
	if !f.down || !other.down || f.upstream != other.upstream {
		return false
	}
	common := intersect(f.remote, other.remote)
	localName := func(f *flow) string { return f.localPrefix + strings.TrimPrefix(common.String(), f.remotePrefix) }
	return common != nil && localName(f) != localName(other)
}
