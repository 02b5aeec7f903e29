package codec

import "hash/maphash"

// The planner looks up a stream's series by the stream's owner, which for payloads is the topic's name. These are the owners
// of the two other streams. A topic that happens to have one of these names merely shares that stream's series.
const (
	topicNamesOwner = "\x00topics"
	ownIDsOwner     = "\x00ids"
)

const (
	maxSightings = 8192
	// admitEvery makes a full table admit only one candidate in this many. If it admitted all, a cycle of more topics than
	// fit would evict each topic just before its next use.
	admitEvery = 8
)

// planner makes an encoder's choices: which entry to use, and what to add to the tables. These choices are not part of the
// format.
type planner struct {
	seed       maphash.Seed
	topics     slotIndex // by name
	owned      slotIndex // series, by owner and template
	templates  slotIndex // one series for each template
	sightings  map[uint64]struct{}
	candidates uint
	admitAll   bool // for tests of a decoder's bounds

	// The keys of the value that was planned last.
	ownedKey, templateKey uint64
}

func newPlanner() *planner {
	return &planner{seed: maphash.MakeSeed(), sightings: map[uint64]struct{}{}}
}

// planTopic returns a topic's slot, or else whether to add it.
func (p *planner) planTopic(m *model, name string) (s slot, add bool) {
	key := maphash.String(p.seed, name)
	s = p.topics.slots[key]
	t := m.topics.get(s)
	if t != nil && t.name == name {
		return s, false
	}
	return noSlot, len(name) <= maxRemembered && p.admit(key, m.topics.size, topicBudget)
}

func (p *planner) addedTopic(s slot, name string) {
	p.topics.set(maphash.String(p.seed, name), s)
}

// planValue chooses how to code a value. It prefers the owner's own series, then another owner's series with the same
// template, then text. It leaves the value's numbers in the model's parser.
func (p *planner) planValue(m *model, owner string, data []byte) valuePlan {
	ok := m.parser.parse(data)
	if !ok || owner == topicNamesOwner && len(m.parser.tokens) == 0 {
		return valuePlan{}
	}
	p.templateKey = maphash.Bytes(p.seed, m.parser.template)
	p.ownedKey = p.templateKey*31 + maphash.String(p.seed, owner)
	own := m.ifTemplateMatches(p.owned.slots[p.ownedKey])
	if own != noSlot {
		return valuePlan{series: own}
	}
	other := m.ifTemplateMatches(p.templates.slots[p.templateKey])
	add := p.admit(p.ownedKey, m.series.size, seriesBudget)
	if other == noSlot && !add {
		// A template is worth a series even if none of its topics is ever seen again.
		add = p.admit(p.templateKey, m.series.size, seriesBudget)
	}
	return valuePlan{series: other, add: add}
}

// ifTemplateMatches returns s if its series has the template that was parsed last, and else noSlot.
func (m *model) ifTemplateMatches(s slot) slot {
	found := m.series.get(s)
	if found == nil || found.template != string(m.parser.template) {
		return noSlot
	}
	return s
}

func (p *planner) addedSeries(s slot) {
	p.owned.set(p.ownedKey, s)
	p.templates.set(p.templateKey, s)
}

// admit decides whether to add a new entry to a table. Below half the budget, everything is added. Above that, the key must
// have been seen before. When the table is nearly full, only one such key in admitEvery is added.
func (p *planner) admit(key uint64, size, budget int) bool {
	if size < budget/2 || p.admitAll {
		return true
	}
	_, seen := p.sightings[key]
	if !seen {
		if len(p.sightings) == maxSightings {
			clear(p.sightings)
		}
		p.sightings[key] = struct{}{}
		return false
	}
	p.candidates++
	return size < budget-budget/16 || p.candidates%admitEvery == 0
}

// slotIndex finds a slot by a hash. It holds at most one key for each slot, so it is bounded as the table is. The
// caller checks what the slot holds.
type slotIndex struct {
	slots map[uint64]slot
	keys  map[slot]uint64
}

func (x *slotIndex) set(key uint64, s slot) {
	if x.slots == nil {
		x.slots, x.keys = map[uint64]slot{}, map[slot]uint64{}
	}
	old := x.keys[s]
	if x.slots[old] == s {
		delete(x.slots, old)
	}
	x.slots[key], x.keys[s] = s, key
}
