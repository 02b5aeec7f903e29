package broker

import (
	"container/list"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"layover/mqtt/wire"
	"layover/queue"
)

// A site's messages may arrive out of order, over two links or from an import, but the retained value of a topic must still
// be the site's newest. Each message carries its id and time in its properties, so a new message can be compared with the
// retained one. When a site clears a topic, the id and time of the clearing message are kept for the same comparison.

// withStamp adds a write's id and time to a message's properties, as an MQTT upstream does, except where the publisher
// gave its own. If the publisher's time is one that StatedTime ignores, the true time goes before it, where it is found first.
func withStamp(properties []byte, write *queue.Write) []byte {
	var before, after []wire.UserProperty
	_, hasID := wire.FindUserProperty(properties, wire.IDProperty)
	_, hasAnyTime := wire.FindUserProperty(properties, wire.TimeProperty)
	_, _, hasTime := wire.StatedTime(properties)
	received := wire.UserProperty{Key: wire.TimeProperty, Value: strconv.FormatInt(write.Received.UnixMilli(), 10)}
	if !hasID {
		after = append(after, wire.UserProperty{Key: wire.IDProperty, Value: write.ID})
	}
	if !hasAnyTime {
		after = append(after, received)
	} else if !hasTime {
		before = append(before, received)
	}
	if !hasTime && write.ReceivedUncertain {
		after = append(after, wire.UserProperty{Key: wire.UncertainProperty, Value: "true"})
	}
	return slices.Concat(wire.MessageProperties{User: before}.Encode(), properties, wire.MessageProperties{User: after}.Encode())
}

// stamp is how new a message is, as far as its properties say.
type stamp struct {
	// nonce and seq are the parts of the message's id. They are zero unless a layover made the id.
	nonce, seq uint64
	// time is in Unix milliseconds, and is zero unless it can be trusted.
	time int64
}

func stampOf(properties []byte) (s stamp) {
	id, _ := wire.FindUserProperty(properties, wire.IDProperty)
	nonce, seq, ours := queue.SplitID(id)
	if ours {
		s.nonce, s.seq = nonce, seq
	}
	if at, uncertain, found := wire.StatedTime(properties); found && !uncertain {
		s.time = at.UnixMilli()
	}
	return s
}

// before reports whether a message is known to be older than another.
func (s stamp) before(other stamp) bool {
	if s.nonce != 0 && s.nonce == other.nonce {
		return s.seq < other.seq
	}
	return s.time != 0 && other.time != 0 && s.time < other.time
}

// isOutdated reports whether a newer message has set or cleared the retained value of a message's topic.
func (b *Broker) isOutdated(m *message) bool {
	current, cleared := b.retained.get(m.topic), b.clears.byTopic[m.topic]
	switch {
	case current != nil:
		return stampOf(m.properties).before(stampOf(current.properties))
	case cleared != nil:
		return stampOf(m.properties).before(cleared.Value.(clearing).stamp)
	}
	return false
}

// retainIfNewest sets or clears a retained value from a site's export, as the link would.
func (b *Broker) retainIfNewest(m message, from *FromSite) {
	p := publication{message: m, clientID: SiteSession(from.Name)}
	stamped := queue.Write{ID: from.ID, Received: from.Received, ReceivedUncertain: from.ReceivedUncertain}
	if from.Received.IsZero() {
		stamped.Received, stamped.ReceivedUncertain = time.Now(), true
	}
	p.site, p.properties = from.Name, withStamp(p.properties, &stamped)
	if b.isOutdated(&p.message) {
		return
	}
	b.retain(new(p.message), &p)
	if len(p.payload) == 0 {
		b.rememberClear(&p)
	}
	b.queue.Submit(p.write, nil)
}

// clears are the topics whose retained values sites have cleared. Each is also a record in the queue.
type clears struct {
	byTopic map[string]*list.Element
	order   list.List // of clearing, oldest first
	bytes   int
}

type clearing struct {
	topic string
	stamp stamp
}

func (c *clears) add(name string, s stamp) {
	if c.byTopic == nil {
		c.byTopic = map[string]*list.Element{}
	}
	c.byTopic[name] = c.order.PushBack(clearing{name, s})
	c.bytes += messageOverhead + len(name)
}

// forget drops the remembered clear of a topic, if there is one, and adds the deletion of its record to a write.
func (c *clears) forget(name string, write *queue.Write) {
	element := c.byTopic[name]
	if element == nil {
		return
	}
	c.order.Remove(element)
	delete(c.byTopic, name)
	c.bytes -= messageOverhead + len(name)
	write.Records = append(write.Records, deletion(clearKey(name)))
}

// rememberClear records that a site has cleared a retained value. Call it after distributing the clearing message. The
// clears may take an eighth of max_retained_bytes, and beyond that the oldest are forgotten.
func (b *Broker) rememberClear(p *publication) {
	c, s := &b.clears, stampOf(p.properties)
	c.add(p.topic, s)
	p.write.Records = append(p.write.Records, jsonRecord(clearKey(p.topic), clearRecord{Nonce: s.nonce, Seq: s.seq, Time: s.time}))
	for c.bytes > b.limits().MaxRetainedBytes/8 {
		c.forget(c.order.Front().Value.(clearing).topic, &p.write)
	}
}

func (r *recovery) restoreClear(_ context.Context, name, value []byte) error {
	var record clearRecord
	if json.Unmarshal(value, &record) != nil {
		return errDamaged
	}
	r.clears.add(string(name), stamp{record.Nonce, record.Seq, record.Time})
	return nil
}
