package thinning

import (
	"math"
	"slices"

	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/lanes"
	"layover/queue/internal/ledger"
	"layover/queue/internal/overlay"
)

const (
	// The idle topics' records may take maxIdleBytes, or one part in idleShare of the upstream's room if that is less.
	maxIdleBytes = 64 << 20
	idleShare    = 16
)

// RuleFunc returns the present rule for an upstream's copy of a topic, or nil if it has none. topic is the publisher's topic,
// and name is the topic that the copy is sent under.
type RuleFunc func(upstream, topic, name string) *Rule

// review is a pass that gives every topic its present rule.
type review struct {
	ruleOf RuleFunc // nil between passes
	from   []byte
}

// Review has the next sweeps apply new rules to the topics. Otherwise a topic keeps its rule until its next message.
func (t *Thinner) Review(ruleOf RuleFunc) {
	if len(t.upstreams) > 0 {
		t.review = review{ruleOf, format.SpaceStart(format.SpaceThinned)}
	}
}

// Sweep releases the messages that are due, and forgets idle topics that there is no room for, as far as the read budget
// goes. It asks for a turn when the next are due.
func (t *Thinner) Sweep() {
	if err := t.sweep(); err != nil {
		t.Env.ReadFailed(err)
	}
}

func (t *Thinner) sweep() (err error) {
	for _, u := range t.upstreams {
		if u == nil {
			continue
		}
		for err == nil && u.next <= t.Env.Time.Now().Run && !t.Env.ReadBudgetSpent() {
			err = t.firePage(u)
		}
		for err == nil && t.overLimit(u) && !t.Env.ReadBudgetSpent() {
			err = t.evictPage(u)
		}
		if err != nil {
			return err
		}
		t.Env.WakeBy(u.next)
	}
	if t.review.ruleOf != nil {
		t.review.from, err = t.eachTopic(t.review.from, format.SpaceEnd(format.SpaceThinned), t.reviewTopic)
		if err == nil {
			t.Env.WakeNow()
		}
		if t.review.from == nil {
			t.review = review{}
		}
	}
	return err
}

func (t *Thinner) firePage(u *upstream) error {
	id, now := u.dest.ID, t.Env.Time.Now().Run
	page, err := t.Env.View.Scan(id.TimerKey(u.swept, format.TopicHash{}), id.TimerKey(format.IdleTimers, format.TopicHash{}), overlay.PageRecords)
	if err != nil {
		return err
	}
	u.next = math.MaxUint64
	for _, record := range page.Records {
		timer := format.TimerOf(record.Key)
		if timer <= now && !t.Env.ReadBudgetSpent() {
			u.swept = timer
			err = t.fire(u, record.Key)
			if err == nil {
				continue
			}
		}
		u.next = min(u.next, timer)
		return err
	}
	if page.More {
		u.next = now
	}
	return nil
}

// fire deals with a topic whose timer has come.
func (t *Thinner) fire(u *upstream, timerKey []byte) error {
	topic, err := t.load(u, format.TopicHashOf(timerKey))
	if err == nil {
		err = topic.releaseWhile(func() bool { return topic.due() <= t.Env.Time.Now().Run })
	}
	if err != nil {
		return err
	}
	t.Env.View.Delete(timerKey)
	topic.clearTimer()
	topic.store()
	return nil
}

func (t *Thinner) overLimit(u *upstream) bool {
	limit := int64(maxIdleBytes)
	if share := t.Room.Limit(u.dest); share > 0 {
		limit = min(limit, share/idleShare)
	}
	return u.IdleBytes > uint64(limit)
}

// evictPage forgets the topics that have been idle longest. The next message of each is then sent, whatever it holds.
func (t *Thinner) evictPage(u *upstream) error {
	id := u.dest.ID
	page, err := t.Env.View.Scan(id.TimerKey(u.evicted, format.TopicHash{}), kv.PrefixEnd(id.Prefix(format.SpaceTimer)), overlay.PageRecords)
	if len(page.Records) == 0 && err == nil {
		u.IdleBytes = 0 // no idle topic is left, so the count included records lost to damage
		u.touch()
	}
	for _, record := range page.Records {
		if !t.overLimit(u) || t.Env.ReadBudgetSpent() {
			break
		}
		topic, err := t.load(u, format.TopicHashOf(record.Key))
		if err != nil {
			return err
		}
		u.evicted = format.TimerOf(record.Key)
		t.Env.View.Delete(record.Key)
		if topic.Timer == u.evicted {
			topic.forget()
		}
	}
	return err
}

func (t *Thinner) reviewTopic(topic *Topic) error {
	rule := t.review.ruleOf(topic.upstream.dest.Name, topic.Topic, topic.Name)
	if rule == nil {
		rule = new(Rule)
	}
	// Even if the rule is unchanged, a held message may be due before its timer, because timers do not count time powered off.
	if topic.Sample == rule.Sample && topic.Recall == rule.recall() && (len(topic.Held) == 0 || topic.Timer <= topic.due()) {
		return nil
	}
	topic.Changed = topic.Changed || rule.recall() < topic.Recall
	topic.Sample, topic.Recall = rule.Sample, rule.recall()
	topic.store()
	return nil
}

// eachTopic visits the topics in a span of keys, as far as one page goes. It returns where to go on, which is nil
// after the last.
func (t *Thinner) eachTopic(from, to []byte, visit func(*Topic) error) (next []byte, err error) {
	page, err := t.Env.View.Scan(from, to, overlay.PageRecords)
	if err != nil {
		return from, err
	}
	for _, record := range page.Records {
		at := slices.IndexFunc(t.upstreams, func(u *upstream) bool { return u != nil && u.dest.ID == format.DestOf(record.Key) })
		if at >= 0 {
			var topic *Topic
			topic, err = t.load(t.upstreams[at], format.TopicHashOf(record.Key))
			if err == nil {
				err = visit(topic)
			}
		}
		if err != nil {
			return from, err
		}
		from = kv.Successor(record.Key)
	}
	if !page.More {
		return nil, nil
	}
	return from, nil
}

// EachHeld visits a page of the messages that an upstream holds back, and purges those for which visit returns true. Start
// with a nil key, and go on with the one that it returns until that is nil.
func (t *Thinner) EachHeld(dest *lanes.Destination, from []byte, visit func(*format.Held) (purge bool, err error)) (next []byte, err error) {
	prefix := dest.ID.Prefix(format.SpaceThinned)
	if dest.Book.HeldBack() == 0 {
		return nil, nil
	} else if from == nil {
		from = prefix
	}
	return t.eachTopic(from, kv.PrefixEnd(prefix), func(topic *Topic) error {
		for i := 0; i < len(topic.Held); {
			purge, err := visit(&topic.Held[i])
			if err != nil {
				return err
			}
			if !purge {
				i++
				continue
			}
			topic.drop(i, ledger.DroppedPurged)
			topic.store()
		}
		return nil
	})
}
