package queue

import (
	"crypto/sha256"
	"slices"
)

// A caller's own id is indexed under a hash of the id, topic and payload, for each upstream. The record
// has its place in the order of such ids, and whether the message is still queued. It goes when the
// message has left and Limits.RememberedIDs others have come, whichever is later.

const ownIDHashBytes = 16

func ownIDKey(dest *destination, id string, message *Message) []byte {
	head := newEncoder(len(id) + len(message.Topic) + 8)
	head.string(id)
	head.string(message.Topic)
	hash := sha256.New()
	hash.Write(head[1:]) // without the format version, which may change
	hash.Write(message.Payload)
	return append(dest.key(spaceOwnID, ownIDHashBytes), hash.Sum(nil)[:ownIDHashBytes]...)
}

func (c *core) putOwnID(key []byte, ordinal uint64, queued bool) {
	value := newEncoder(8)
	value.uint(ordinal, flagIf(queued, 1))
	c.view.put(key, value)
}

// ownID reads a record of the index. If that fails the record stays, which is the safe side.
func (c *core) ownID(key []byte) (ordinal uint64, queued, found bool) {
	value, found, err := c.view.get(key)
	if err != nil {
		c.readFailed(err)
	}
	d := newDecoder(value)
	return d.uint(), d.uint() == 1, found
}

// indexOwnIDs enters the copies of one write, and lets the oldest remembered id go.
func (c *core) indexOwnIDs(keys [][]byte) {
	if len(keys) == 0 {
		return
	}
	c.meta.ownIDs++
	list := newEncoder(len(keys) * (4 + ownIDHashBytes))
	list.uint(uint64(len(keys)))
	for _, key := range keys {
		c.putOwnID(key, c.meta.ownIDs, true)
		list.bytes(key)
	}
	c.view.put(numberKey(spaceOwnIDOrder, c.meta.ownIDs), list)

	if span := uint64(c.options.Limits.RememberedIDs) + 1; c.meta.ownIDs > span {
		c.ageOutOwnID(c.meta.ownIDs - span)
	}
}

func (c *core) ageOutOwnID(ordinal uint64) {
	orderKey := numberKey(spaceOwnIDOrder, ordinal)
	list, _, err := c.view.get(orderKey)
	if err != nil {
		c.readFailed(err)
		return
	}
	c.view.delete(orderKey)
	d := newDecoder(list)
	for range d.count() {
		key := slices.Clone(d.bytes())
		if len(key) == 0 {
			return
		}
		if _, queued, found := c.ownID(key); found && !queued {
			c.view.delete(key)
		}
	}
}

func (c *core) releaseOwnID(dest *destination, e *entry) {
	key := ownIDKey(dest, e.fixedID, &e.Message)
	switch ordinal, _, found := c.ownID(key); {
	case !found:
	case c.meta.ownIDs-ordinal > uint64(c.options.Limits.RememberedIDs):
		c.view.delete(key)
	default:
		c.putOwnID(key, ordinal, false)
	}
}
