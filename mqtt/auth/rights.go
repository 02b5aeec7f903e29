package auth

import (
	"slices"
	"strings"

	"layover/mqtt/topic"
)

// Rights is what one client may do.
//
// As in Mosquitto, the user's own topic lines are checked first, and the patterns only if none of those decides. Within
// either group a denial beats a grant, whatever their order. What nothing grants is denied.
type Rights struct {
	unlimited bool
	readsAll  bool
	groups    [3][]rule // the user's lines, the patterns, and an invited site's prefix
}

var unlimited = &Rights{unlimited: true}

// ReadOnly may receive everything, and publish nothing.
var ReadOnly = &Rights{readsAll: true}

// For gives a client's rights. The user "" is anonymous. A nil ACL allows everything.
func (a *ACL) For(user, clientID string) *Rights {
	if a == nil {
		return unlimited
	}
	return &Rights{groups: [3][]rule{a.byUser[user], a.patternsFor(user, clientID)}}
}

func (a *ACL) patternsFor(user, clientID string) []rule {
	// A wildcard in a name would widen a pattern to other clients' topics.
	if len(a.patterns) == 0 || strings.ContainsAny(user, "+#") || strings.ContainsAny(clientID, "+#") {
		return nil
	}
	names := strings.NewReplacer("%u", user, "%c", clientID)
	var rules []rule
	for _, pattern := range a.patterns {
		if user == "" && strings.Contains(pattern.filter, "%u") {
			continue
		}
		filter, applies := names.Replace(pattern.filter), true
		if a.wholeLevelPatterns {
			filter, applies = replaceLevels(pattern.filter, names)
		}
		if !applies {
			continue
		}
		// A client must not reach the broker's own topics by calling itself $SYS.
		if pattern.access != deny && strings.HasPrefix(filter, "$") && !strings.HasPrefix(pattern.filter, "$") {
			continue
		}
		rules = append(rules, rule{access: pattern.access, filter: filter})
	}
	return rules
}

// replaceLevels substitutes %c and %u only where they are a whole level, so "a-%c" stays as it is. If a substituted name
// contains a slash, the pattern does not apply.
func replaceLevels(pattern string, names *strings.Replacer) (filter string, applies bool) {
	levels := strings.Split(pattern, "/")
	for i, level := range levels {
		if level == "%c" || level == "%u" {
			levels[i] = names.Replace(level)
		}
		if strings.Contains(levels[i], "/") {
			return "", false
		}
	}
	return strings.Join(levels, "/"), true
}

// MayPublish reports whether the client may publish to a topic, or leave a will on it.
func (r *Rights) MayPublish(name string) bool { return r.may(write, name) }

// MayReceive reports whether the client may be sent a message on a topic, live or retained.
func (r *Rights) MayReceive(name string) bool { return r.may(read, name) }

func (r *Rights) may(wanted access, name string) bool {
	for _, group := range r.groups {
		granted := false
		for _, rule := range group {
			if rule.access == deny && topic.Match(rule.filter, name) {
				return false
			}
			granted = granted || rule.access&wanted != 0 && topic.Match(rule.filter, name)
		}
		if granted {
			return true
		}
	}
	return r.unlimited || r.readsAll && wanted == read
}

// MaySubscribe reports whether a filter overlaps any topic that the client has been granted to read. It does not
// replace MayReceive: "#" passes for a client that may read a single topic.
func (r *Rights) MaySubscribe(filter string) bool {
	reaches := func(rule rule) bool { return rule.access&read != 0 && overlap(rule.filter, filter) }
	return r.unlimited || r.readsAll || slices.ContainsFunc(r.groups[:], func(group []rule) bool { return slices.ContainsFunc(group, reaches) })
}

// overlap reports whether some topic matches both filters.
func overlap(a, b string) bool {
	if strings.HasPrefix(a, "$") != strings.HasPrefix(b, "$") {
		return false
	}
	for {
		levelA, restA, moreA := strings.Cut(a, "/")
		levelB, restB, moreB := strings.Cut(b, "/")
		switch {
		case levelA == "#" || levelB == "#":
			return true
		case levelA != levelB && levelA != "+" && levelB != "+":
			return false
		case !moreA || !moreB:
			return moreA == moreB || restA == "#" || restB == "#"
		}
		a, b = restA, restB
	}
}
