package broker

import (
	"cmp"
	"strings"

	"layover/mqtt/wire"
)

// subscription is one of a session's filters.
type subscription struct {
	wire.Subscription
	id      uint32
	session *session
	// group and pattern are Filter taken apart. group is empty unless the subscription is shared.
	group, pattern string

	// replay is nil once it has been given all its retained messages.
	replay *replay

	node  *node
	index int // its position in members.list
	grown int // how many nodes the tree gained for it
}

// tree indexes subscriptions by the levels of their patterns.
type tree struct {
	root          node
	nodes         int
	subscriptions int
	shared        int // how many of the subscriptions are shared
}

type node struct {
	parent   *node
	level    string
	children map[string]*node
	plain    members
	groups   map[string]*members
}

type members struct {
	list []*subscription
	next int // whose turn it is, in a shared group
}

func (t *tree) add(sub *subscription) {
	at := &t.root
	for level := range strings.SplitSeq(sub.pattern, "/") {
		child := at.children[level]
		if child == nil {
			if at.children == nil {
				at.children = map[string]*node{}
			}
			child = &node{parent: at, level: strings.Clone(level)}
			at.children[child.level] = child
			sub.grown++
		}
		at = child
	}
	among := &at.plain
	if sub.group != "" {
		if at.groups == nil {
			at.groups = map[string]*members{}
		}
		among = at.groups[sub.group]
		if among == nil {
			among = &members{}
			at.groups[sub.group] = among
		}
		t.shared++
	}
	sub.node, sub.index = at, len(among.list)
	among.list = append(among.list, sub)
	t.nodes += sub.grown
	t.subscriptions++
}

func (t *tree) remove(sub *subscription) {
	at := sub.node
	among := &at.plain
	if sub.group != "" {
		among = at.groups[sub.group]
		t.shared--
	}
	last := len(among.list) - 1
	among.list[sub.index] = among.list[last]
	among.list[sub.index].index = sub.index
	among.list[last], among.list = nil, among.list[:last]
	if last == 0 {
		delete(at.groups, sub.group)
	}
	t.subscriptions--
	for ; at.parent != nil && len(at.children)+len(at.plain.list)+len(at.groups) == 0; at = at.parent {
		delete(at.parent.children, at.level)
		t.nodes--
	}
}

// group returns the members of a shared subscription, which may be none.
func (t *tree) group(filter string) *members {
	name, pattern, _ := splitShared(filter)
	at := &t.root
	for level := range strings.SplitSeq(pattern, "/") {
		at = at.children[level]
		if at == nil {
			return &members{}
		}
	}
	return cmp.Or(at.groups[name], &members{})
}

func splitShared(filter string) (group, pattern string, shared bool) {
	rest, shared := strings.CutPrefix(filter, "$share/")
	if !shared {
		return "", filter, false
	}
	group, pattern, _ = strings.Cut(rest, "/")
	return group, pattern, true
}

// match appends the nodes whose patterns match a topic.
func (t *tree) match(name string, found []*node) []*node {
	return t.root.match(name, !strings.HasPrefix(name, "$"), found)
}

func (n *node) match(rest string, wildcards bool, found []*node) []*node {
	if len(n.children) == 0 {
		return found
	}
	level, rest, more := strings.Cut(rest, "/")
	candidates := [2]*node{n.children[level]}
	if wildcards {
		found, candidates[1] = n.appendCatchAll(found), n.children["+"]
	}
	for _, child := range candidates {
		switch {
		case child == nil:
		case more:
			found = child.match(rest, true, found)
		default:
			found = child.appendCatchAll(append(found, child))
		}
	}
	return found
}

func (n *node) appendCatchAll(found []*node) []*node {
	if all := n.children["#"]; all != nil {
		return append(found, all)
	}
	return found
}
