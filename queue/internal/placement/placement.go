// Package placement keeps a topic in order when the rules that choose lanes change. A topic's new messages must not
// overtake those that wait in another lane, so the topic stays in that lane until they have left
// (TestATopicStaysInItsLaneUntilItsMessagesHaveLeft). That lane is found in two ways:
//
//   - Each upstream stores the rules that placed its backlog. While every message comes with those, nothing else
//     is read or written.
//   - From the first message that comes with other rules until the upstream is empty, each message leaves a pin
//     from its topic to its lane, unless the stored rules already lead there. Pins of messages that have left are
//     swept away (TestPinsAreSweptOnceTheBacklogIsGone).
//
// If an upstream gets a topic under several names, each name is kept in order separately.
//
// The cost is the same after any number of changes. And since a message brings its rules along, it does not
// matter when they changed, or whether a message of the old rules arrives after one of the new.
package placement

import (
	"errors"
	"slices"

	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/lanes"
	"layover/queue/internal/overlay"
	"layover/queue/internal/turn"
)

// minPinsPerSweep keeps a few busy topics from being swept again and again.
const minPinsPerSweep = 4096

// LaneRules are rules that choose lanes.
type LaneRules interface {
	// Text is their stored form. Rules with the same text give the same lanes.
	Text() string
	// Parse reads the Text of any rules, such as those of an earlier run.
	Parse(text string) LaneFunc
}

// LaneFunc returns the lane for an upstream's copy of a publish, or false if the upstream gets no such copy. topic is the
// publisher's topic, and name is the topic that the copy is sent under.
type LaneFunc func(upstream, client, topic, name string) (lane string, ok bool)

// Source is the publish that a message was made from, with the rules that chose its lane.
type Source struct {
	// Rules may be nil. Then the message goes to the lane that it names.
	Rules         LaneRules
	Client, Topic string
	// PerClient says that the lane depends on the client, so the topic is kept in order for each client separately.
	PerClient bool
}

// Placer chooses the lanes of all destinations.
type Placer struct {
	env       *turn.Env
	table     *lanes.Table
	histories []*history // by Destination.Index
}

// history is how one upstream's backlog came to be in its lanes.
type history struct {
	// periods are the rules that chose the lanes of the messages with no pin, oldest first. Only Adopt makes more than one.
	periods []format.RulePeriod
	parsed  []LaneFunc // for the first periods; each is parsed when it is first needed

	sweepFrom   []byte // the next pin to look at; nil between sweeps
	added, kept int    // pins written since the last sweep began, and those that it found in use
}

// Open reads the rules of the table's destinations.
func Open(env *turn.Env, table *lanes.Table) (*Placer, error) {
	p := &Placer{env: env, table: table}
	for _, dest := range table.Destinations() {
		value, found, err := env.View.Get(dest.ID.RulesKey())
		if found {
			p.history(dest).periods, err = format.DecodeRulePeriods(value)
		}
		if errors.Is(err, format.ErrMalformed) {
			p.history(dest).periods = nil // the next message's rules are the best guess
		} else if err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *Placer) history(dest *lanes.Destination) *history {
	for len(p.histories) <= dest.Index {
		p.histories = append(p.histories, &history{})
	}
	return p.histories[dest.Index]
}

// Choice is the lane that a message joins. Pass it to Pin if the message is queued.
type Choice struct {
	Lane   *lanes.Lane
	pinKey []byte // nil if the message needs no pin
}

// Choose returns the lane that a message joins. That is lane, which the message's own rules chose, unless earlier messages of
// its topic may still wait in another. name is the topic that the message is sent under.
func (p *Placer) Choose(dest *lanes.Destination, lane string, source *Source, name string) (choice Choice, err error) {
	if source.Rules != nil && p.noteRules(dest, source.Rules.Text()) {
		choice, err = p.findEarlierLane(dest, source, name)
	}
	if choice.Lane == nil && err == nil {
		choice.Lane, err = dest.Lane(lane)
	}
	return choice, err
}

// Rejoin is Choose for a message that has been held back, and whose Rules are no longer at hand. earlier is the lane that
// Choose returned when the message came, or empty if that was lane itself. No later message of its topic may have joined a
// lane.
func (p *Placer) Rejoin(dest *lanes.Destination, lane, earlier string, source *Source, name string) (choice Choice, err error) {
	periods := p.history(dest).periods
	if len(periods) > 0 && periods[0].Until != 0 {
		choice.pinKey = dest.ID.PinKey(source.Topic, name)
		if source.PerClient {
			choice.pinKey = dest.ID.PinKey(source.Topic, name, source.Client)
		}
	}
	if choice.pinKey != nil && earlier != "" {
		choice.Lane, err = dest.Lane(earlier)
		if err != nil || choice.Lane.Record.Count > 0 {
			return choice, err
		}
	}
	choice.Lane, err = dest.Lane(lane)
	return choice, err
}

// noteRules records a message's rules, and reports whether other rules may have placed some of the backlog.
func (p *Placer) noteRules(dest *lanes.Destination, text string) (mixed bool) {
	h, only := p.history(dest), format.RulePeriod{Text: text}
	switch {
	case len(h.periods) == 1 && h.periods[0] == only:
		// Keep the caller's copy of the text. Strings that share their bytes compare at once, however long they are.
		h.periods[0] = only
	case len(h.periods) == 0:
		p.setPeriods(dest, []format.RulePeriod{only})
	case dest.Book.InLanes() == 0 && !dest.HoldsFromOtherRules:
		p.setPeriods(dest, []format.RulePeriod{only})
		h.startSweep(dest)
	default:
		if last := &h.periods[len(h.periods)-1]; last.Until == 0 {
			last.Until = p.env.Meta.NextChunk
			p.setPeriods(dest, h.periods)
		}
		return true
	}
	return false
}

// findEarlierLane returns the lane in which earlier messages of the topic may still wait, or no lane if there is none. The
// Choice also has the key to pin the new message under, unless the stored rules already lead to that lane.
func (p *Placer) findEarlierLane(dest *lanes.Destination, source *Source, name string) (Choice, error) {
	h := p.history(dest)
	for i, period := range h.periods {
		if i == len(h.parsed) {
			h.parsed = append(h.parsed, source.Rules.Parse(period.Text))
		}
		lane, ok := h.parsed[i](dest.Name, source.Client, source.Topic, name)
		if !ok {
			continue
		}
		l, err := dest.Lane(lane)
		if err != nil || l.Record.Count > 0 && l.Record.ID < period.Until {
			return Choice{Lane: l}, err
		}
	}
	byClient, byTopic := dest.ID.PinKey(source.Topic, name, source.Client), dest.ID.PinKey(source.Topic, name)
	for _, key := range [...][]byte{byClient, byTopic} {
		value, found, err := p.env.View.Get(key)
		var l *lanes.Lane
		if found {
			l, err = pinnedLane(dest, value)
		}
		if l != nil || err != nil {
			return Choice{Lane: l, pinKey: key}, err
		}
	}
	if source.PerClient {
		return Choice{pinKey: byClient}, nil
	}
	return Choice{pinKey: byTopic}, nil
}

// pinnedLane returns the lane of a pin, or nil if the message has left it.
func pinnedLane(dest *lanes.Destination, value []byte) (*lanes.Lane, error) {
	pin := format.DecodePin(value)
	l, err := dest.Lane(pin.Lane)
	if err != nil || !l.MayHold(pin.Seq) {
		return nil, err
	}
	return l, nil
}

// Pin records which lane the message seq has joined, so that the topic's next message can follow it there. It does nothing if
// the choice needs no pin.
func (p *Placer) Pin(choice Choice, seq uint64) {
	if choice.pinKey == nil {
		return
	}
	p.env.View.Put(choice.pinKey, format.Pin{Seq: seq, Lane: choice.Lane.Name}.Encode())
	h := p.history(choice.Lane.Dest)
	h.added++
	if h.sweepFrom == nil && h.added > max(h.kept, minPinsPerSweep) {
		h.startSweep(choice.Lane.Dest)
	}
}

// Adopt is queue.AdoptRules.
func (p *Placer) Adopt(periods []format.RulePeriod) {
	for _, dest := range p.table.Destinations() {
		if !dest.Local && len(p.history(dest).periods) == 0 {
			p.setPeriods(dest, slices.Clone(periods))
		}
	}
}

func (p *Placer) setPeriods(dest *lanes.Destination, periods []format.RulePeriod) {
	h := p.history(dest)
	h.periods, h.parsed = periods, nil
	p.env.View.Put(dest.ID.RulesKey(), format.EncodeRulePeriods(periods))
	dest.Touch()
}

func (h *history) startSweep(dest *lanes.Destination) {
	h.sweepFrom, h.added, h.kept = dest.ID.Prefix(format.SpacePin), 0, 0
}

// Sweep deletes the pins of messages that have left, a page for each upstream in each turn.
func (p *Placer) Sweep() {
	for _, dest := range p.table.Destinations() {
		h := p.history(dest)
		if h.sweepFrom == nil {
			continue
		}
		if err := p.sweepPage(dest, h); err != nil {
			p.env.ReadFailed(err)
		}
	}
}

func (p *Placer) sweepPage(dest *lanes.Destination, h *history) error {
	page, err := p.env.View.Scan(h.sweepFrom, kv.PrefixEnd(dest.ID.Prefix(format.SpacePin)), 4*overlay.PageRecords)
	if err != nil {
		return err
	}
	for _, record := range page.Records {
		l, err := pinnedLane(dest, record.Value)
		if err != nil {
			return err
		}
		if l == nil {
			p.env.View.Delete(record.Key)
		} else {
			h.kept++
		}
		h.sweepFrom = kv.Successor(record.Key)
	}
	if page.More {
		p.env.WakeNow()
	} else {
		h.sweepFrom = nil
	}
	return nil
}
